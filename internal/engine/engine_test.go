package engine_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// These tests run on a fake clock, which also fails a test that leaks a goroutine.

const dlq = "t.g.dlq"

func setup(t *testing.T, msgs ...broker.Message) (*memory.Broker, weir.Config) {
	b := memory.New("t")
	testkit.Must(t, b.Publish(t.Context(), "t", msgs))
	return b, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g"}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestHowAttemptsEnd(t *testing.T) {
	for name, c := range map[string]struct {
		handler                 weir.Handler
		reason, attempts, cause string
	}{
		"error":   {func(context.Context, *weir.Message) error { return errors.New("boom") }, "exhausted", "8", "boom"},
		"panic":   {func(context.Context, *weir.Message) error { panic("boom") }, "exhausted", "8", "panic: boom\ngoroutine"},
		"Goexit":  {func(context.Context, *weir.Message) error { runtime.Goexit(); return nil }, "exhausted", "8", "Goexit"},
		"timeout": {testkit.Hang, "exhausted", "8", "timed out after 30s"},
		"wrapped Permanent": {func(context.Context, *weir.Message) error {
			return fmt.Errorf("charging: %w", weir.Permanent(errors.New("no card")))
		}, "permanent", "1", "charging: no card"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, cfg := setup(t, testkit.Event("a", 0))
				cfg.Handler, cfg.Concurrency = c.handler, 1
				testkit.Start(t, cfg)
				pass(10 * time.Minute)
				letters := b.Messages(dlq)
				if len(letters) != 1 {
					t.Fatalf("%d dead letters", len(letters))
				}
				testkit.Equal(t, "reason", testkit.Header(&letters[0], "weir-reason"), c.reason)
				testkit.Equal(t, "attempts", testkit.Header(&letters[0], "weir-attempts"), c.attempts)
				testkit.Contains(t, testkit.Header(&letters[0], "weir-error"), c.cause)
			})
		})
	}
}

type contextKey struct{}

func TestHandlerContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := setup(t, testkit.Event("quick", 0), testkit.Event("slow", 0))
		var kept context.Context
		var endedAfter time.Duration
		start := time.Now()
		cfg.DrainTimeout = time.Minute
		cfg.Timeout, cfg.Handler = time.Hour, func(ctx context.Context, m *weir.Message) error {
			if string(m.Key) == "quick" {
				kept = ctx
				return nil
			}
			deadline, _ := ctx.Deadline()
			testkit.Equal(t, "deadline", time.Until(deadline), time.Hour)
			testkit.Equal(t, "a value of Run's context", fmt.Sprint(ctx.Value(contextKey{})), "kept")
			<-ctx.Done()
			endedAfter = time.Since(start)
			return ctx.Err()
		}
		cfg.Logger = slog.New(slog.DiscardHandler)
		c, err := weir.New(cfg)
		testkit.Must(t, err)
		ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), contextKey{}, "kept"), time.Second)
		defer cancel()
		time.AfterFunc(time.Second/2, func() { testkit.Equal(t, "a context kept past its attempt", kept.Err(), context.Canceled) })
		testkit.Must(t, c.Run(ctx))
		testkit.Equal(t, "cancelled after", endedAfter, time.Second+cfg.DrainTimeout)
		testkit.Contains(t, fmt.Sprint(c.Run(ctx)), "called twice")
	})
}

func TestConcurrencyAndRate(t *testing.T) {
	for want, change := range map[int]func(*weir.Config){
		640:  func(*weir.Config) {},
		1000: func(c *weir.Config) { c.Concurrency, c.Order = 100, weir.OrderNone },
		10:   func(c *weir.Config) { c.Order = weir.OrderPartition },
		46:   func(c *weir.Config) { c.Rate = 5 },
	} {
		synctest.Test(t, func(t *testing.T) {
			msgs, _ := testkit.Events(80, 50)
			_, cfg := setup(t, msgs...)
			cfg.Handler = func(context.Context, *weir.Message) error {
				time.Sleep(time.Second)
				return nil
			}
			change(&cfg)
			m := testkit.Start(t, cfg)
			m.WaitReady(t)
			pass(10*time.Second + time.Millisecond)
			testkit.Equal(t, "done in 10 s", m.Count(weir.OutcomeDone), want)
		})
	}
}

func TestBadKeysAndIDsBecomeDeadLetters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, broker.Message{Key: []byte("own"), Value: []byte(`{"id":1}`)}, broker.Message{Value: []byte(`{"k":"panic","id":2}`)},
			broker.Message{Value: []byte(`{"k":"x"}`)}, broker.Message{Key: []byte("own"), Value: []byte(`{"k":"x","id":4}`)})
		var inbox testkit.Inbox
		cfg.Handler, cfg.ID = inbox.Handle, weir.JSONField("id")
		cfg.Key = func(m *weir.Message) ([]byte, error) {
			if strings.Contains(string(m.Value), "panic") {
				panic("in the key function")
			}
			return weir.JSONField("k")(m)
		}
		testkit.Start(t, cfg)
		pass(time.Second)

		good := inbox.Await(t, 1)[0]
		testkit.Equal(t, "id, key and the broker's key", fmt.Sprintf("%s %s %s", good.ID, good.Key, good.BrokerKey), "4 x own")
		var causes string
		for _, letter := range b.Messages(dlq) {
			causes += fmt.Sprintf("[%s] %s\n", letter.Key, testkit.Header(&letter, "weir-error"))
		}
		testkit.Contains(t, causes, `[own] no key: the body has no JSON field "k"`, "no key: panic: in the key function", "no id:")
	})
}

func TestBatchErrorOutOfRangeFailsTheBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, testkit.Event("a", 0))
		cfg.BatchHandler = func(context.Context, []*weir.Message) error { return weir.BatchError{1: errors.New("off by one")} }
		testkit.Start(t, cfg)
		pass(time.Minute)
		testkit.Contains(t, testkit.Header(&b.Messages(dlq)[0], "weir-error"), "names message 1 of a batch of 1")
	})
}

func TestFailuresDoNotFloodTheLogOrShowBodies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := setup(t, broker.Message{Key: []byte("a\nlevel=ERROR\x1b[2J"), Value: []byte("card number")})
		cfg.Handler = func(context.Context, *weir.Message) error {
			return fmt.Errorf("busy: %w", weir.Postpone(time.Millisecond))
		}
		m := testkit.Start(t, cfg)
		pass(5 * time.Second)
		log := m.Log.String()
		if n := strings.Count(log, "\n"); n > 70 || strings.ContainsAny(log, "\x1b") || strings.Contains(log, "card number") {
			t.Errorf("%d lines of log: %.300s", n, log)
		}
		testkit.Contains(t, log, "similar_omitted=")
	})
}

// Members come, go and lose their claims, while the handler and the dead-letter
// topic fail at random.
func TestPromisesHoldUnderRandomFaults(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			r := rand.New(rand.NewPCG(seed, 1))
			b := memory.New()
			msgs, published := testkit.Events(1+r.IntN(30), 25)
			testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "t", Partitions: 1 + r.IntN(4)}), b.Publish(t.Context(), "t", msgs))
			var draws atomic.Uint64
			draw := func(n int) int { return rand.New(rand.NewPCG(seed, draws.Add(1))).IntN(n) }
			b.FailPublishes(func(string) error { return []error{nil, errors.New("full")}[draw(2)] })

			recorder := history.NewRecorder()
			handle := testkit.Record(recorder, func(ctx context.Context, _ *weir.Message) error {
				if ctx.Err() != nil {
					return ctx.Err()
				}
				return []error{errors.New("flaky"), weir.Postpone(0), weir.Permanent(errors.New("bad")), nil}[min(3, draw(40))]
			})
			work := func(ctx context.Context) {
				select {
				case <-time.After(time.Duration(1+draw(200)) * time.Millisecond):
				case <-ctx.Done():
				}
			}
			cfg := weir.Config{
				Broker: b, Topics: []string{"t"}, Group: "g", Concurrency: 1 + r.IntN(8), MaxBufferedMessages: 1 + r.IntN(100),
				Order: []weir.Order{weir.OrderKey, weir.OrderPartition}[r.IntN(2)],
			}
			if r.IntN(2) == 0 {
				cfg.Handler = func(ctx context.Context, m *weir.Message) error { work(ctx); return handle(ctx, m) }
			} else {
				cfg.BatchSize, cfg.BatchHandler = 5, func(ctx context.Context, batch []*weir.Message) error {
					work(ctx)
					errs := weir.BatchError{}
					for i, m := range batch {
						if errs[i] = handle(ctx, m); errs[i] != nil && cfg.Order == weir.OrderPartition {
							break
						}
					}
					return errs
				}
			}

			members := []*testkit.Member{testkit.Start(t, cfg)}
			for range 10 {
				pass(time.Duration(r.IntN(2000)) * time.Millisecond)
				if fault := r.IntN(3); fault == 0 {
					b.LoseClaims()
				} else if fault == 1 || len(members) == 1 {
					members = append(members, testkit.Start(t, cfg))
				} else {
					members[0].Stop()
					members = members[1:]
				}
			}
			pass(10 * time.Minute)

			h := history.History{Published: published, Attempts: recorder.Attempts()}
			for _, letter := range b.Messages(dlq) {
				h.DeadLetters = append(h.DeadLetters, testkit.Parse(letter.Value))
			}
			if err := errors.Join(h.NoLoss(), h.KeyOrder()); err != nil {
				t.Fatalf("seed %d: %v", seed, err)
			}
			for _, m := range members {
				testkit.Equal(t, "left at the end", m.Sum(), weir.ClaimStats{})
			}
		})
	}
}

func TestIdleWorkersRetireAndComeBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t)
		cfg.Concurrency = 200
		cfg.Handler = func(context.Context, *weir.Message) error { time.Sleep(time.Second); return nil }
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		before := runtime.NumGoroutine()
		for burst := range 2 {
			msgs, _ := testkit.Events(200, 1)
			testkit.Must(t, b.Publish(t.Context(), "t", msgs))
			pass(1500 * time.Millisecond)
			testkit.Equal(t, "done", m.Count(weir.OutcomeDone), 200*(burst+1))
			pass(10 * time.Second)
			testkit.Equal(t, "most workers have ended", runtime.NumGoroutine() < before+100, true)
		}
	})
}
