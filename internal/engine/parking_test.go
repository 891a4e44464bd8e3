package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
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

var errNoRule = errors.New("no rule for it")

// A badKeys is a topic on which the keys that start with "bad" fail until the handler is mended.
type badKeys struct {
	*memory.Broker
	cfg       weir.Config
	recorder  *history.Recorder
	published map[string]int
	healthy   int
	mended    atomic.Bool
}

// newBadKeys publishes n messages, with the key that keyOf gives each.
func newBadKeys(t *testing.T, n int, keyOf func(i int) string) *badKeys {
	s := &badKeys{recorder: history.NewRecorder(), published: map[string]int{}}
	s.Broker, s.cfg = setup(t)
	s.publish(t, n, keyOf)
	s.cfg.MaxBufferedMessages = 500
	s.cfg.Handler = testkit.Record(s.recorder, func(_ context.Context, m *weir.Message) error {
		time.Sleep(time.Millisecond)
		if strings.HasPrefix(string(m.Key), "bad") && !s.mended.Load() {
			return errNoRule
		}
		return nil
	})
	return s
}

func (s *badKeys) publish(t *testing.T, n int, keyOf func(i int) string) {
	msgs := make([]broker.Message, n)
	for i := range msgs {
		key := keyOf(i)
		msgs[i] = testkit.Event(key, s.published[key])
		s.published[key]++
		if !strings.HasPrefix(key, "bad") {
			s.healthy++
		}
	}
	testkit.Must(t, s.Publish(t.Context(), "t", msgs))
}

// failParking has each write to the parking log return what fault does.
func (s *badKeys) failParking(fault func() error) {
	s.FailPublishes(func(topic string) error {
		if strings.HasSuffix(topic, ".parked") {
			return fault()
		}
		return nil
	})
}

// checkAllRanOnceInOrder judges the history, once a mended handler has had time for the rest.
func (s *badKeys) checkAllRanOnceInOrder(t *testing.T, m *testkit.Member) {
	t.Helper()
	s.mended.Store(true)
	pass(3 * time.Minute)
	h := history.History{Published: s.published, Attempts: s.recorder.Attempts()}
	for _, letter := range s.Messages(dlq) {
		h.DeadLetters = append(h.DeadLetters, testkit.Parse(letter.Value))
	}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
	testkit.Equal(t, "left at the end", m.Sum(), weir.ClaimStats{})
}

func oneBadKey(i int) string {
	if i%11 == 0 {
		return fmt.Sprint("k", i/11%50)
	}
	return "bad"
}

func aFifthOfKeys(i int) string {
	if i%5 == 0 {
		return fmt.Sprint("bad", i%1000)
	}
	return fmt.Sprint("k", i%1000)
}

func TestBadKeysDelayNoOther(t *testing.T) {
	for name, keyOf := range map[string]func(int) string{"one key": oneBadKey, "a fifth of the keys": aFifthOfKeys} {
		for _, exhausted := range []weir.Exhausted{weir.ExhaustedDeadLetter, weir.ExhaustedHold} {
			t.Run(fmt.Sprint(name, " ", exhausted), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					s := newBadKeys(t, 11_000, keyOf)
					s.cfg.OnExhausted = exhausted
					m := testkit.Start(t, s.cfg)
					for range 50 {
						pass(100 * time.Millisecond)
						if buffered := m.Sum().Buffered; buffered > 500+500/8 {
							t.Fatalf("%d messages are buffered", buffered)
						}
					}
					testkit.Equal(t, "healthy messages done in 5 s", s.recorder.Done(), s.healthy)
					testkit.Equal(t, "backlog", m.Sum().Backlog, int64(11_000-s.healthy))
					pass(2 * time.Minute)
					testkit.Equal(t, "an outage", m.Stats().Topics[0].Outage, false)
					m.Stop()
					s.checkAllRanOnceInOrder(t, testkit.Start(t, s.cfg))
				})
			})
		}
	}
}

func TestWithoutParkingABadKeyFillsTheBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBadKeys(t, 2200, oneBadKey)
		s.failParking(func() error { return broker.ErrDenied })
		m := testkit.Start(t, s.cfg)
		pass(20 * time.Second)
		testkit.Equal(t, "some healthy messages wait", s.recorder.Done() < s.healthy, true)
		testkit.Equal(t, "parking is denied", m.Stats().Topics[0].ParkingDenied, true)
		testkit.Contains(t, m.Log.String(), "permission", "park")

		s.FailPublishes(nil)
		pass(time.Minute)
		testkit.Equal(t, "healthy messages done once it may park", s.recorder.Done(), s.healthy)
		s.checkAllRanOnceInOrder(t, m)
	})
}

func TestAParkingLogThatRefusesWritesLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBadKeys(t, 2200, oneBadKey)
		m := testkit.Start(t, s.cfg)
		pass(5 * time.Second)
		s.failParking(func() error { return errors.New("the disk is full") })
		s.publish(t, 2200, oneBadKey)
		pass(5 * time.Second)
		testkit.Contains(t, m.Log.String(), "cannot write to the parking log", "the disk is full")
		m.Stop()

		s.FailPublishes(nil)
		s.checkAllRanOnceInOrder(t, testkit.Start(t, s.cfg))
	})
}

func TestADeletedParkingLogHoldsItsKeysAndIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBadKeys(t, 2200, oneBadKey)
		m := testkit.Start(t, s.cfg)
		pass(5 * time.Second)
		s.DeleteParked("g", "t")
		s.publish(t, 2200, oneBadKey)
		pass(5 * time.Second)
		s.mended.Store(true)
		pass(2 * time.Minute)
		testkit.Contains(t, m.Log.String(), "the parking log has been deleted", "a parked message cannot be read, so its key is held")
		testkit.Equal(t, "held keys", m.Stats().Claims[0].Held, 1)
		h := history.History{Published: s.published, Attempts: s.recorder.Attempts()}
		testkit.Must(t, h.KeyOrder())
		testkit.Equal(t, "backlog, with all that the key has not run", m.Sum().Backlog, int64(4400-s.recorder.Done()))
		testkit.Equal(t, "the healthy messages are done", s.recorder.Done() >= s.healthy, true)
	})
}

func TestAnOutageAndAShortRetryParkNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newBadKeys(t, 3000, func(i int) string { return fmt.Sprint("bad", i%100) })
		var writes atomic.Int64
		s.failParking(func() error {
			writes.Add(1)
			return nil
		})
		m := testkit.Start(t, s.cfg)
		pass(10 * time.Minute)
		s.checkAllRanOnceInOrder(t, m)

		s.mended.Store(false)
		s.publish(t, 22, oneBadKey)
		pass(5 * time.Second)
		s.checkAllRanOnceInOrder(t, m)
		testkit.Equal(t, "writes", writes.Load(), 0)
	})
}

// trickle publishes a message at each interval, until the test ends.
func trickle(t *testing.T, b *memory.Broker, interval time.Duration, next func(i int) broker.Message) {
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		for i := 0; t.Context().Err() == nil; i++ {
			_ = b.Publish(t.Context(), "t", []broker.Message{next(i)})
			time.Sleep(interval)
		}
	})
}

func TestHangingKeysLeaveWorkersForTheHealthy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t)
		var mu sync.Mutex
		var waits []time.Duration
		cfg.Handler = func(ctx context.Context, m *weir.Message) error {
			if strings.HasPrefix(string(m.Key), "hangs") {
				return testkit.Hang(ctx, m)
			}
			mu.Lock()
			defer mu.Unlock()
			waits = append(waits, time.Since(m.Time))
			return nil
		}
		testkit.Start(t, cfg)
		trickle(t, b, 50*time.Millisecond, func(i int) broker.Message {
			if i%20 == 19 {
				return testkit.Event(fmt.Sprint("hangs", i), 0)
			}
			return testkit.Event(fmt.Sprint("k", i), 0)
		})
		pass(10 * time.Minute)
		mu.Lock()
		defer mu.Unlock()
		if longest := slices.Max(waits); longest >= time.Second || len(waits) < 19*599 {
			t.Errorf("%d healthy messages ran, and one waited for %v", len(waits), longest)
		}
	})
}

// An attemptLog keeps the attempts at the key "a".
type attemptLog struct {
	mu      sync.Mutex
	numbers []int
	times   []time.Time
}

// answering returns a handler that gives the key "a" this result, and lets all others succeed.
func (l *attemptLog) answering(result error) weir.Handler {
	return func(_ context.Context, m *weir.Message) error {
		if string(m.Key) != "a" {
			return nil
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.numbers = append(l.numbers, m.Attempt)
		l.times = append(l.times, time.Now())
		return result
	}
}

func (l *attemptLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return fmt.Sprint(l.numbers)
}

// waitBefore returns the time between call i, counted from zero, and the one before it.
func (l *attemptLog) waitBefore(i int) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.times[i].Sub(l.times[i-1])
}

func healthyEvent(i int) broker.Message { return testkit.Event(fmt.Sprint("k", i), 0) }

func TestPoisonUsesItsAttemptsAcrossRestarts(t *testing.T) {
	for _, life := range []time.Duration{3 * time.Second, 20 * time.Second} {
		for _, isQuiet := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				b, cfg := setup(t, testkit.Event("a", 0))
				var attempts attemptLog
				cfg.Handler = attempts.answering(errNoRule)
				if !isQuiet {
					trickle(t, b, 200*time.Millisecond, healthyEvent)
				}
				for range 2 * time.Minute / life {
					m := testkit.Start(t, cfg)
					pass(life)
					m.Stop()
				}
				what := fmt.Sprintf("with a restart every %v, on a quiet topic (%v): ", life, isQuiet)
				testkit.Equal(t, what+"attempts", attempts.String(), "[1 2 3 4 5 6 7 8]")
				testkit.Equal(t, what+"dead letters", len(b.Messages(dlq)), 1)
			})
		}
	}
}

func TestALongDelayOutlastsItsOwner(t *testing.T) {
	for name, result := range map[string]error{"Postpone": weir.Postpone(2 * time.Hour), "Throttled": weir.Throttled(2 * time.Hour)} {
		synctest.Test(t, func(t *testing.T) {
			b, cfg := setup(t, testkit.Event("a", 0))
			var attempts attemptLog
			cfg.Handler = attempts.answering(result)
			m := testkit.Start(t, cfg)
			pass(time.Minute)
			testkit.Contains(t, m.Log.String(), "a retry is due later", "due=2000-01-01T02:00:")
			b.LoseClaims()
			pass(time.Minute)
			m.Stop()
			testkit.Start(t, cfg)
			pass(3 * time.Hour)
			testkit.Equal(t, name+": attempts", attempts.String(), "[1 1]")
			testkit.Equal(t, name+": the wait", attempts.waitBefore(1).Truncate(time.Second), 2*time.Hour)
		})
	}
}

func TestMaxBackoffCapsTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, cfg := setup(t, testkit.Event("a", 0))
		var attempts attemptLog
		cfg.Handler = attempts.answering(errNoRule)
		cfg.Backoff = time.Minute
		cfg.MaxBackoff = 10 * time.Minute
		testkit.Start(t, cfg)
		pass(time.Hour)
		testkit.Equal(t, "attempts", attempts.String(), "[1 2 3 4 5 6 7 8]")
		for i, minutes := range []time.Duration{1, 2, 4, 8, 10, 10, 10} {
			if wait, most := attempts.waitBefore(i+1), minutes*time.Minute; wait > most+time.Second || wait < most*3/4 {
				t.Errorf("the wait after attempt %d is %v, want up to a quarter under %v", i+1, wait, most)
			}
		}
	})
}

func TestAHeldPermanentFailureWaitsForANewMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, testkit.Event("a", 0), testkit.Event("a", 1))
		var attempts attemptLog
		cfg.Handler = attempts.answering(weir.Permanent(errNoRule))
		cfg.OnExhausted = weir.ExhaustedHold
		trickle(t, b, time.Second, healthyEvent)
		for _, want := range []string{"[1]", "[1 1]"} {
			m := testkit.Start(t, cfg)
			pass(10 * time.Minute)
			testkit.Equal(t, "attempts", attempts.String(), want)
			testkit.Equal(t, "parked messages", m.Stats().Claims[0].ParkedMessages, 2)
			m.Stop()
		}
	})
}
