package engine_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestOutageCostsAtMostOneDeadLetter(t *testing.T) {
	faults := map[string]weir.Handler{
		"fails":   func(context.Context, *weir.Message) error { return errDown },
		"hangs":   testkit.Hang,
		"crashes": func(context.Context, *weir.Message) error { return weir.Crashed(errDown) },
	}
	traffic := map[string]struct {
		keys, perKey int
		gap          time.Duration
	}{
		"a quiet topic":      {12, 1, 2500 * time.Millisecond},
		"a very quiet topic": {5, 1, time.Minute},
		"8 busy keys":        {8, 50, 0},
	}
	for how, fail := range faults {
		for where, c := range traffic {
			for _, attempts := range []int{1, weir.DefaultAttempts} {
				t.Run(fmt.Sprint(how, " on ", where, " with ", attempts), func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						b, cfg := setup(t, testkit.Event("before", 0))
						var down atomic.Bool
						cfg.Attempts, cfg.Timeout = attempts, 10*time.Second
						cfg.Handler = func(ctx context.Context, m *weir.Message) error {
							if down.Load() {
								return fail(ctx, m)
							}
							return nil
						}
						m := testkit.Start(t, cfg)
						pass(time.Second)

						down.Store(true)
						msgs, _ := testkit.Events(c.keys, c.perKey)
						for _, one := range msgs {
							testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{one}))
							pass(c.gap)
						}
						pass(3 * time.Minute)
						testkit.Equal(t, "some are held", m.Stats().Claims[0].Held > 0, true)

						down.Store(false)
						pass(time.Minute)
						if dead, done := m.DeadLetters(), m.Count(weir.OutcomeDone)-1; dead > 1 || dead+done != len(msgs) {
							t.Errorf("%d dead letters and %d done, of %d", dead, done, len(msgs))
						}
					})
				})
			}
		}
	}
}

// Calls that began before the outage may succeed after the first failures.
func TestSuccessesFromBeforeAnOutageProveNothing(t *testing.T) {
	for name, c := range map[string]struct {
		perKey int
		gap    time.Duration // between the first messages of two keys
	}{
		"an older call": {1, time.Millisecond},
		"in one wave":   {5, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, cfg := setup(t)
				cfg.Handler = func(_ context.Context, m *weir.Message) error {
					if e := testkit.Parse(m.Value); e.Key == "k0" && e.Seq == 0 {
						time.Sleep(time.Second)
						return nil
					}
					return errDown
				}
				m := testkit.Start(t, cfg)
				pass(time.Second)
				msgs, _ := testkit.Events(8, c.perKey)
				for _, one := range msgs {
					testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{one}))
					pass(c.gap)
				}
				pass(5 * time.Minute)
				if n := m.DeadLetters(); n > 1 {
					t.Errorf("%d dead letters", n)
				}
			})
		})
	}
}

func failBadKeys(_ context.Context, m *weir.Message) error {
	if m.Key[0] == 'x' {
		return errDown
	}
	time.Sleep(10 * time.Millisecond)
	return nil
}

func TestPoisonEndsAsDeadLettersWhenOthersSucceed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t)
		cfg.Handler = failBadKeys
		m := testkit.Start(t, cfg)
		publish := func(keys ...string) {
			for _, key := range keys {
				testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event(key, 0)}))
			}
			pass(2 * schedule)
		}
		publish("a", "x1", "b", "x2", "x3", "c")
		testkit.Equal(t, "dead letters of a burst", m.DeadLetters(), 3)
		publish("x4")
		testkit.Equal(t, "and of a message alone", m.DeadLetters(), 4)
		publish("x5", "x6")
		testkit.Equal(t, "while nothing succeeds", m.DeadLetters(), 4)
		testkit.Contains(t, m.Log.String(), "may be an outage", "key=x5", "key=x6")
		publish("d")
		testkit.Equal(t, "after one success", m.DeadLetters(), 6)
	})
}

func TestRedeliveredPoisonIsStillOneMessage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, testkit.Event("x", 0))
		cfg.Handler = failBadKeys
		m := testkit.Start(t, cfg)
		pass(5 * time.Second)
		b.LoseClaims()
		pass(2 * schedule)
		testkit.Equal(t, "dead letters", m.DeadLetters(), 1)
	})
}

func TestMaxWaitStandsStillInAnOutageOnAQuietTopic(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, testkit.Event("a", 1))
		var down atomic.Bool
		ordered := inSequence()
		cfg.MaxWait = 2 * time.Minute
		cfg.Handler = func(ctx context.Context, m *weir.Message) error {
			if down.Load() {
				return errDown
			}
			return ordered(ctx, m)
		}
		m := testkit.Start(t, cfg)
		pass(time.Second)
		down.Store(true)
		testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("b", 0)}))
		pass(5 * time.Minute)
		down.Store(false)
		pass(time.Minute)
		testkit.Equal(t, "dead letters", m.DeadLetters(), 0)
	})
}

func TestHungServiceIsAnOutageAtTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, testkit.Event("quick", 0))
		cfg.Handler = func(ctx context.Context, m *weir.Message) error {
			if string(m.Key) == "quick" {
				return nil
			}
			return awaitReply(ctx, time.Hour)
		}
		m := testkit.Start(t, cfg)
		pass(time.Second)
		msgs, _ := testkit.Events(100, 1)
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		pass(weir.DefaultTimeout + time.Second)
		testkit.Equal(t, "outage", m.Stats().Topics[0].Outage, true)
	})
}

// A service behind a load balancer comes back one instance at a time.
func TestUnevenRecoveryCostsNoDeadLetters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, _ := testkit.Events(8, 1)
		_, cfg := setup(t, msgs...)
		recovery := time.Now().Add(2 * schedule)
		var callsAfter [8]atomic.Int64
		cfg.Handler = func(_ context.Context, m *weir.Message) error {
			if time.Now().Before(recovery) || number(m) > 0 && callsAfter[number(m)].Add(1) <= 3 {
				return errDown
			}
			return nil
		}
		m := testkit.Start(t, cfg)
		pass(4 * schedule)
		testkit.Equal(t, "done", m.Count(weir.OutcomeDone), len(msgs))
	})
}

func TestPoisonWhoseDeadLetterWasNotStoredIsJudgedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, testkit.Event("x", 0))
		cfg.Handler = failBadKeys
		b.FailPublishes(func(string) error { return errDown })
		m := testkit.Start(t, cfg)
		pass(2 * schedule)
		b.LoseClaims()
		b.FailPublishes(func(string) error { return nil })
		pass(2 * schedule)
		testkit.Equal(t, "dead letters", m.DeadLetters(), 1)
	})
}

func TestPoisonThatChangesHandsAddsUpToNoOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, testkit.Event("x", 0))
		cfg.Handler = failBadKeys
		m := testkit.Start(t, cfg)
		for range 20 {
			pass(5 * time.Second)
			b.LoseClaims()
		}
		pass(2 * schedule)
		testkit.Equal(t, "dead letters", m.DeadLetters(), 1)
	})
}
