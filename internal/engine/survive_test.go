package engine_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

var errDown = errors.New("the database is down")

// schedule is the whole of the default retries: 250 ms, doubled six times.
const schedule = 32 * time.Second

func number(m *weir.Message) int {
	n, _ := strconv.Atoi(string(m.Key[1:]))
	return n
}

func TestOutageIsWaitedOut(t *testing.T) {
	for name, c := range map[string]struct {
		keys, batch, letters int
		err                  error
	}{
		"many keys":     {keys: 2000, err: errDown},
		"in batches":    {keys: 2000, batch: 10, err: errDown},
		"few keys":      {keys: 5, err: errDown},
		"one key":       {keys: 1, letters: 1, err: errDown},
		"no connection": {keys: 2000, err: weir.Postpone(0)},
		"422 for all":   {keys: 2000, letters: 100, err: weir.Permanent(errDown)},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				msgs, _ := testkit.Events(c.keys, 100_000/max(c.keys, 20))
				_, cfg := setup(t, msgs...)
				var down atomic.Bool
				var calls atomic.Int64
				work := func() error {
					calls.Add(1)
					if time.Sleep(100 * time.Millisecond); down.Load() {
						return c.err
					}
					return nil
				}
				if cfg.BatchSize = c.batch; c.batch > 0 {
					cfg.BatchHandler = func(context.Context, []*weir.Message) error { return work() }
				} else {
					cfg.Handler = func(context.Context, *weir.Message) error { return work() }
				}
				m := testkit.Start(t, cfg)
				callsIn := func(d time.Duration) int64 {
					before := calls.Load()
					pass(d)
					return calls.Load() - before
				}
				pass(time.Second + time.Millisecond)
				usual := callsIn(time.Second)

				down.Store(true)
				pass(10 * schedule)
				if probes := callsIn(10 * schedule); probes > 200 || probes < 50 {
					t.Errorf("%d probes in %v", probes, 10*schedule)
				}
				testkit.Equal(t, "dead letters", m.DeadLetters(), c.letters)
				testkit.Equal(t, "Stats tell of it", m.Stats().Topics[0].Outage || m.Stats().Claims[0].Held > 0, true)

				down.Store(false)
				pass(5 * time.Second)
				testkit.Equal(t, "calls in a second, 5 s after", callsIn(time.Second), usual)
				testkit.Equal(t, "dead letters in the end", m.DeadLetters(), c.letters)
			})
		})
	}
}

func TestRecoveryRamps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, _ := testkit.Events(1000, 1)
		_, cfg := setup(t, msgs...)
		recovery := time.Now().Add(time.Minute)
		var mu sync.Mutex
		var rounds []int
		var last time.Time
		cfg.Handler = func(context.Context, *weir.Message) error {
			if time.Now().Before(recovery) {
				return errDown
			}
			mu.Lock()
			if !last.Equal(time.Now()) {
				last, rounds = time.Now(), append(rounds, 0)
			}
			rounds[len(rounds)-1]++
			mu.Unlock()
			time.Sleep(50 * time.Millisecond)
			return nil
		}
		testkit.Start(t, cfg)
		pass(2 * time.Minute)
		testkit.Equal(t, "calls in each round", fmt.Sprint(rounds[:9]), "[1 1 2 4 8 16 32 64 64]")
	})
}

func TestConcurrencySettlesWhereTheHandlerHasRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, _ := testkit.Events(5000, 1)
		_, cfg := setup(t, msgs...)
		var inside atomic.Int32
		cfg.Handler = func(_ context.Context, m *weir.Message) error {
			if inside.Add(1) > 10 {
				inside.Add(-1)
				time.Sleep(time.Millisecond)
				return weir.Postpone(0)
			}
			defer inside.Add(-1)
			time.Sleep(time.Duration(80+number(m)%40) * time.Millisecond)
			return nil
		}
		m := testkit.Start(t, cfg)
		pass(30 * time.Second)
		if done, refused := m.Count(weir.OutcomeDone), m.Count(weir.OutcomePostponed); done < 2700 || refused > done/5 {
			t.Errorf("%d of a possible 3000 done, and %d refused", done, refused)
		}
	})
}

func TestPostponingSomeKeysSlowsNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, _ := testkit.Events(20_000, 1)
		_, cfg := setup(t, msgs...)
		cfg.Handler = func(_ context.Context, m *weir.Message) error {
			if time.Sleep(time.Duration(80+number(m)%41) * time.Millisecond); number(m)%4 == 0 {
				return weir.Postpone(time.Hour)
			}
			return nil
		}
		m := testkit.Start(t, cfg)
		pass(20 * time.Second)
		if done := m.Count(weir.OutcomeDone); done < 8000 {
			t.Errorf("%d of a possible 9600 done", done)
		}
	})
}

func TestThousandBadMessagesInARow(t *testing.T) {
	for _, took := range []time.Duration{0, 20 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			msgs, _ := testkit.Events(21_000, 1)
			_, cfg := setup(t, msgs...)
			cfg.Handler = func(_ context.Context, m *weir.Message) error {
				if time.Sleep(took); number(m) < 1000 {
					return errDown
				}
				return nil
			}
			m := testkit.Start(t, cfg)
			pass(90 * time.Second)
			testkit.Equal(t, "done", m.Count(weir.OutcomeDone), 20_000)
			testkit.Equal(t, "dead letters", m.DeadLetters(), 1000)
		})
	}
}

func TestPartialOutageDoesNotDrainTheTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, _ := testkit.Events(30_000, 1)
		_, cfg := setup(t, msgs...)
		cfg.MaxBufferedMessages, cfg.Handler = 3000, func(_ context.Context, m *weir.Message) error {
			return []error{nil, errDown}[number(m)%2]
		}
		m := testkit.Start(t, cfg)
		pass(10 * time.Minute)
		testkit.Equal(t, "done", m.Count(weir.OutcomeDone), len(msgs)/2)
		if n := m.DeadLetters(); n > 10+m.Count(weir.OutcomeDone)/10 {
			t.Errorf("%d dead letters", n)
		}
		// Which alert it is depends on whether the last 16 results happened to be failures.
		if !m.Stats().Topics[0].Outage {
			testkit.Contains(t, m.Log.String(), "it is held with its key")
		}
	})
}

func TestHoldKeepsAKeyUntilItsMessageSucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, published := testkit.Events(3, 2)
		_, cfg := setup(t, msgs...)
		fixed := time.Now().Add(time.Hour)
		recorder := history.NewRecorder()
		cfg.OnExhausted, cfg.Handler = weir.ExhaustedHold, testkit.Record(recorder, func(_ context.Context, m *weir.Message) error {
			if time.Now().After(fixed) {
				return nil
			}
			return []error{nil, errDown, weir.Permanent(errDown)}[number(m)]
		})
		m := testkit.Start(t, cfg)
		pass(59 * time.Minute)
		testkit.Equal(t, "done", recorder.Done(), 2)
		testkit.Equal(t, "held", m.Stats().Claims[0].Held, 2)
		testkit.Contains(t, m.Log.String(), "level=ERROR", "its key is held", "key=k1", "key=k2")
		pass(2 * time.Minute)
		testkit.Equal(t, "done, but for the key that has failed permanently", recorder.Done(), 4)
		m.Stop()
		m = testkit.Start(t, cfg)
		pass(time.Second)
		h := history.History{Published: published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoRepeats())
		testkit.Equal(t, "dead letters", m.DeadLetters(), 0)
	})
}

func deafHandler(release chan struct{}) { <-release }

func TestWatchdog(t *testing.T) {
	for name, c := range map[string]struct {
		change  func(*weir.Config)
		healthy bool
	}{
		"other keys can go on":    {func(*weir.Config) {}, true},
		"every worker is stuck":   {func(c *weir.Config) { c.Concurrency = 1 }, false},
		"the partition is behind": {func(c *weir.Config) { c.Order = weir.OrderPartition }, false},
		"the buffer is full":      {func(c *weir.Config) { c.MaxBufferedMessages, c.NoParking = 5, true }, false},
		"the key is parked":       {func(c *weir.Config) { c.MaxBufferedMessages = 5 }, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				msgs, _ := testkit.Events(1, 10)
				_, cfg := setup(t, msgs...)
				release := make(chan struct{})
				cfg.Handler = func(context.Context, *weir.Message) error {
					deafHandler(release)
					return nil
				}
				c.change(&cfg)
				m := testkit.Start(t, cfg)
				pass(weir.DefaultTimeout)
				testkit.Must(t, m.Healthy())
				pass(time.Minute)
				testkit.Equal(t, "healthy", m.Healthy() == nil, c.healthy)
				testkit.Equal(t, "reports", strings.Count(m.Log.String(), "ignores its timeout"), 1)
				testkit.Contains(t, m.Log.String(), "key=k0", "deafHandler")
				close(release)
				pass(time.Second)
				testkit.Must(t, m.Healthy())
			})
		})
	}
}

// inSequence takes a key's events only in the order of their numbers.
func inSequence() weir.Handler {
	var mu sync.Mutex
	next := map[string]int{}
	return func(_ context.Context, m *weir.Message) error {
		mu.Lock()
		defer mu.Unlock()
		e := testkit.Parse(m.Value)
		if e.Seq > next[e.Key] {
			return weir.NotYet
		}
		next[e.Key]++
		return nil
	}
}

func TestEarlyMessageStaysUnfinishedAndExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, testkit.Event("a", 2), testkit.Event("a", 1), testkit.Event("orphan", 1))
		cfg.Handler = inSequence()
		m := testkit.Start(t, cfg)
		pass(time.Minute)
		testkit.Equal(t, "early", m.Stats().Claims[0].Early, 3)
		m.Stop()

		m = testkit.Start(t, cfg)
		pass(time.Minute)
		testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", 0)}))
		synctest.Wait()
		testkit.Equal(t, "done, with no wait", m.Count(weir.OutcomeDone), 3)
		pass(9*time.Minute - time.Second)
		testkit.Equal(t, "dead letters before MaxWait", m.DeadLetters(), 0)
		pass(2 * time.Second)
		testkit.Equal(t, "reason", testkit.Header(&b.Messages(dlq)[0], "weir-reason"), "too-early")
	})
}

func TestMaxWaitStandsStillInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		others, _ := testkit.Events(100, 1)
		_, cfg := setup(t, append([]broker.Message{testkit.Event("orphan", 1)}, others...)...)
		recovery := time.Now().Add(time.Hour)
		cfg.Handler = func(_ context.Context, m *weir.Message) error {
			if string(m.Key) == "orphan" {
				return weir.NotYet
			}
			if time.Now().Before(recovery) {
				return errDown
			}
			return nil
		}
		m := testkit.Start(t, cfg)
		pass(69 * time.Minute)
		testkit.Equal(t, "dead letters 9 minutes after", m.DeadLetters(), 0)
		pass(2 * time.Minute)
		testkit.Equal(t, "dead letters 11 minutes after", m.DeadLetters(), 1)
	})
}

func TestEarlyMessagesNeverShutOutLaterOnes(t *testing.T) {
	for _, order := range []weir.Order{weir.OrderKey, weir.OrderPartition, weir.OrderNone} {
		for buffer, atLeast := range map[int]int{1000: 600, 100: 300, 1: 300} {
			synctest.Test(t, func(t *testing.T) {
				msgs, _ := testkit.Events(300, 2)
				_, cfg := setup(t, append(msgs[300:], msgs[:300]...)...)
				cfg.Handler, cfg.MaxBufferedMessages, cfg.Order = inSequence(), buffer, order
				m := testkit.Start(t, cfg)
				pass(5 * time.Second)
				if done := m.Count(weir.OutcomeDone); done < atLeast || done+m.DeadLetters() != len(msgs) {
					t.Errorf("order %s, buffer of %d: %d done and %d dead letters", order, buffer, done, m.DeadLetters())
				}
			})
		}
	}
}

func TestHeldMessageIsNotHammeredByOthersSuccesses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, _ := testkit.Events(2000, 1)
		_, cfg := setup(t, msgs...)
		cfg.Attempts = 1
		cfg.OnExhausted, cfg.Concurrency, cfg.Handler = weir.ExhaustedHold, 4, func(_ context.Context, m *weir.Message) error {
			time.Sleep(10 * time.Millisecond)
			switch number(m) {
			case 0:
				return errDown
			case 1:
				return weir.Permanent(errDown)
			}
			return nil
		}
		m := testkit.Start(t, cfg)
		pass(9 * time.Second)
		testkit.Equal(t, "attempts at the held message", m.Count(weir.OutcomeFailed), 5)
		testkit.Equal(t, "attempts at the one that has failed permanently", m.Count(weir.OutcomePermanent), 1)
	})
}

func TestMistypedFieldDoesNotDrainTheTopic(t *testing.T) {
	for _, order := range []weir.Order{weir.OrderKey, weir.OrderPartition} {
		synctest.Test(t, func(t *testing.T) {
			msgs, _ := testkit.Events(1000, 1)
			b, cfg := setup(t, msgs...)
			cfg.Order, cfg.Key, cfg.Handler = order, weir.JSONField("KEY"), testkit.Succeed
			m := testkit.Start(t, cfg)
			time.Sleep(time.Hour)
			testkit.Equal(t, "dead letters", m.DeadLetters(), 100)
			testkit.Contains(t, m.Log.String(), "check its spelling")

			// One message with the field shows that the others are bad indeed.
			testkit.Must(t, b.Publish(t.Context(), cfg.Topics[0], []broker.Message{{Value: []byte(`{"KEY": 1}`)}}))
			time.Sleep(time.Minute)
			testkit.Equal(t, "dead letters and done", [2]int{m.DeadLetters(), m.Count(weir.OutcomeDone)}, [2]int{1000, 1})
		})
	}
}

func TestOneDeathOfTheServiceSlowsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, _ := testkit.Events(64, 1)
		_, cfg := setup(t, msgs...)
		var calls atomic.Int64
		cfg.Handler = func(context.Context, *weir.Message) error {
			first := calls.Add(1) <= 64
			if time.Sleep(time.Second); first {
				return weir.Crashed(errors.New("restarted"))
			}
			return nil
		}
		m := testkit.Start(t, cfg)
		pass(15 * time.Second) // one at a time they would take 64
		testkit.Equal(t, "done", m.Count(weir.OutcomeDone), 64)
	})
}
