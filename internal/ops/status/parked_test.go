package status_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// onLog runs a test on a fake clock.
func onLog(t *testing.T, name string, test func(*testing.T, *faultyBroker)) {
	t.Run(name, func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, newFaultyBroker(t)) })
	})
}

// publishEach publishes n messages, with the keys that keyOf gives them. A key's tenant is its part before a dash.
func (b *faultyBroker) publishEach(n int, keyOf func(i int) string) {
	msgs := make([]broker.Message, n)
	for i := range msgs {
		key := keyOf(i)
		tenant, _, _ := strings.Cut(key, "-")
		msgs[i] = broker.Message{Key: []byte(key), Value: []byte(`{"card":"4111"}`), Headers: []broker.Header{{Name: "tenant", Value: []byte(tenant)}}}
	}
	testkit.Must(b.t, b.Publish(b.t.Context(), "t", msgs))
}

// badKeysGet returns a handler that takes 5 ms, and answers the keys that start with "bad" with err.
func badKeysGet(err error) weir.Handler {
	return func(ctx context.Context, m *weir.Message) error {
		_ = takes(5*time.Millisecond)(ctx, m) // it never fails
		if strings.HasPrefix(string(m.Key), "bad") {
			return err
		}
		return nil
	}
}

var errRefused = errors.New("HTTP 500: card 4111 is refused")

// holdBadKey has a member park the key "bad" with 7 messages, and finish 30 others.
func (b *faultyBroker) holdBadKey() *testkit.Member {
	b.publishEach(7, func(int) string { return "bad" })
	b.publish(30)
	m := b.start(weir.Config{Handler: badKeysGet(errRefused), Backoff: time.Hour})
	time.Sleep(time.Minute)
	return m
}

func TestFailingKeysAreNamedAsTheCause(t *testing.T) {
	for name, c := range map[string]struct {
		messages, bad int
		keyOf         func(i int) string
	}{
		"one key with most messages": {22_000, 20_000, func(i int) string {
			if i%11 == 0 {
				return fmt.Sprint("good-", i%300)
			}
			return "bad"
		}},
		"a fifth of the keys": {75_000, 15_000, func(i int) string {
			if i%5 == 0 {
				return fmt.Sprint("bad-", i%1000)
			}
			return fmt.Sprint("good-", i%1000)
		}},
	} {
		onLog(t, name, func(t *testing.T, b *faultyBroker) {
			b.publishEach(c.messages, c.keyOf)
			m := b.start(weir.Config{Handler: badKeysGet(errRefused)})
			watch(t, b.monitor(), 3*time.Minute, func(s *status.Status) {
				if s.Verdict == status.Outage || strings.Contains(s.Text(), "handler faster") {
					t.Fatalf("it blames the handler:\n%s", s.Text())
				}
			})
			s := b.lookOnce()
			expect(t, s, "degraded/failing-key", "weir keys list")
			testkit.Contains(t, s.Summary, "key bad", "HTTP 500")
			testkit.Contains(t, s.Findings[0].Advice, "weir keys show bad")
			testkit.Equal(t, "successes", m.Count(weir.OutcomeDone), c.messages-c.bad)
			testkit.Equal(t, "would help", s.WouldHelp, status.Remedies{})

			demand := m.Stats().Fleet.Summary.Topics["t"].Demand
			testkit.Equal(t, "the backlog to scale on, and members wanted", fmt.Sprint(demand.Runnable(), demand.Wanted), "0 1")
			m.Stop()
			testkit.Equal(t, "lag", b.lookOnce().Lag, int64(c.bad-m.DeadLetters()))
		})
	}
}

func TestParkedMessagesCountOnce(t *testing.T) {
	onLogAndQueue(t, "", func(t *testing.T, b *faultyBroker) {
		counts := func(s status.Status) string {
			var lag, parked int64
			for _, p := range s.Partitions {
				lag += p.Lag
				parked += p.Parked
			}
			return fmt.Sprint(s.Lag, s.Topics[0].Lag, lag, s.Parked.Messages, s.Topics[0].Parked, parked, s.Parked.Keys)
		}
		const want = "7 7 7 7 7 7 1"
		first := b.holdBadKey()
		s := b.lookOnce()
		expect(t, s, "degraded/failing-key", "1 key with 7 messages is parked, and the next retry is due in ")
		testkit.Equal(t, "with a member", counts(s), want)
		testkit.Equal(t, "the member's backlog", first.Sum().Backlog, 7)
		testkit.Equal(t, "the group's", first.Stats().Fleet.Summary.Topics["t"].Demand.Backlog, 7)
		due := s.Parked.NextDue.Sub(s.At)
		testkit.Equal(t, "it is due within the backoff", due > 40*time.Minute && due < time.Hour, true)
		for _, c := range first.Stats().Claims {
			testkit.Equal(t, "stalled", c.Stalled, 0)
		}

		first.Stop()
		s = b.lookOnce()
		expect(t, s, "no members/no-members", "7 messages wait, of which 7 are parked")
		testkit.Equal(t, "with no member", counts(s), want)

		b.start(weir.Config{Handler: badKeysGet(errRefused)})
		b.start(weir.Config{Handler: badKeysGet(errRefused)})
		watch(t, b.monitor(), 20*time.Second, func(s *status.Status) { testkit.Equal(t, "as members start", counts(*s), want) })
		s = b.lookOnce()
		expect(t, s, "degraded/failing-key", "attempt 1, HTTP 500: card 4111 is refused")
		testkit.Equal(t, "findings", len(s.Findings), 1)

		masked := b.monitor()
		masked.Masked = true
		s, err := masked.LookTwice(t.Context())
		encoded, _ := json.Marshal(s.Parked)
		testkit.Must(t, err)
		testkit.Equal(t, "a masked status has a part of the body", strings.Contains(s.Summary+string(encoded), "card 4111"), false)
	})
}

func TestParkedKeyHidesNoStandstill(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		b.holdBadKey().Stop()
		b.unconfirmed = everyPartition
		b.publishEach(1, func(int) string { return "bad" })
		b.publish(30)
		b.start(weir.Config{})
		time.Sleep(time.Minute)
		expect(t, b.lookOnce(), "stuck/stalled", "not confirmed")
	})
}

func TestFailingTenantIsNamed(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		b.trickle()
		b.publishEach(24, func(i int) string { return fmt.Sprint("badco-", i%12) })
		b.publishEach(1, func(int) string { return "badger-1" })
		tenant, err := weir.ParseField("header:tenant")
		testkit.Must(t, err)
		cfg := weir.Config{Handler: badKeysGet(errRefused), Tenant: tenant, Backoff: time.Hour}
		b.start(cfg)
		b.start(cfg)
		time.Sleep(time.Minute)
		s := b.lookOnce()
		expect(t, s, "degraded/failing-tenant", "12 keys of tenant badco fail, and key badco-")
		testkit.Equal(t, "tenants", fmt.Sprint(s.Parked.Tenants), "[{badco 12 12 12 24} {badger 1 1 1 1}]")
	})
}

func TestPostponedKeySaysWhenItIsDue(t *testing.T) {
	for noParking, want := range map[bool][]string{
		false: {"degraded/postponed-key", "the next retry is due in 118 minutes"},
		true:  {"stuck/stuck-key", "its next attempt is due in 118 minutes", "runs with --no-parking"},
	} {
		onLog(t, fmt.Sprint("no parking ", noParking), func(t *testing.T, b *faultyBroker) {
			b.publishEach(1, func(int) string { return "bad; rm x" })
			b.start(weir.Config{Handler: badKeysGet(weir.Throttled(2 * time.Hour)), NoParking: noParking})
			time.Sleep(time.Minute)
			s := b.lookOnce()
			for _, text := range want[1:] {
				expect(t, s, want[0], text)
			}
			testkit.Equal(t, "a command has the key unquoted", strings.Contains(s.Findings[0].Advice, "rm x"), false)
		})
	}
}

func TestThrottledIsNoOutage(t *testing.T) {
	for _, delay := range []time.Duration{0, 5 * time.Second, 2 * time.Hour} {
		for _, keys := range []int{6, 300} {
			onLog(t, fmt.Sprint(delay, ", ", keys, " keys"), func(t *testing.T, b *faultyBroker) {
				var answer atomic.Pointer[error]
				answer.Store(new(weir.Throttled(delay)))
				cfg := weir.Config{Handler: func(context.Context, *weir.Message) error { return *answer.Load() }}
				b.start(cfg)
				b.start(cfg)
				time.Sleep(5 * time.Second)
				b.publish(keys)
				time.Sleep(3 * time.Second)
				watch(t, b.monitor(), time.Minute, func(s *status.Status) { expect(t, *s, "throttled/throttled", fmt.Sprint(keys, " messages wait")) })
				if keys > 100 {
					answer.Store(&errRefused)
					time.Sleep(time.Minute)
					expect(t, b.lookOnce(), "outage/outage", "fails everything")
				}
			})
		}
	}
}

func TestGroupRateIsNamedAsTheLimit(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		b.publish(3000)
		b.start(weir.Config{GroupRate: 10, Handler: takes(5 * time.Millisecond)})
		time.Sleep(30 * time.Second)
		s := b.lookOnce()
		expect(t, s, "falling behind/group-rate", "limited to 10/s")
		testkit.Equal(t, "would help", s.WouldHelp, status.Remedies{})
	})
}

func TestParkingThatIsRefused(t *testing.T) {
	for want, c := range map[string]struct {
		refusal error
		text    string
	}{
		"stuck/parking-log": {errors.New("the disk is full"), "cannot read or write the parking log t.g.parked"},
		"stuck/stuck-key":   {broker.ErrDenied, "lacks the permission to park"},
	} {
		onLog(t, want, func(t *testing.T, b *faultyBroker) {
			b.FailPublishes(func(topic string) error {
				if strings.HasSuffix(topic, ".parked") {
					return c.refusal
				}
				return nil
			})
			b.holdBadKey()
			watch(t, b.monitor(), time.Minute, func(s *status.Status) {
				expect(t, *s, want, c.text)
				testkit.Equal(t, "lag", s.Lag, 7)
			})
			b.FailPublishes(nil)
			time.Sleep(2 * time.Minute)
			s := b.lookOnce()
			expect(t, s, "degraded/failing-key", "key bad")
			testkit.Equal(t, "findings", len(s.Findings), 1)
		})
	}
}

func TestParkedMessagesThatAreGone(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		b.publishEach(7, func(int) string { return "bad" })
		b.trickle()
		b.start(weir.Config{Handler: badKeysGet(errRefused), Backoff: time.Minute, Attempts: 2})
		time.Sleep(10 * time.Second)
		b.DeleteParked("g", "t")
		time.Sleep(4 * time.Minute)
		s := b.lookOnce()
		expect(t, s, "stuck/damaged-key", "its next parked message cannot be read")
		testkit.Contains(t, s.Findings[0].Advice, "weir keys show bad", "weir keys dead-letter")
		testkit.Equal(t, "damaged keys", s.Parked.DamagedKeys, 1)
	})
}

func TestParkingLogThatStatusCannotRead(t *testing.T) {
	for fault, isGap := range map[error]bool{errors.New("no leader"): true, broker.ErrDenied: false} {
		onLog(t, fault.Error(), func(t *testing.T, b *faultyBroker) {
			m := b.holdBadKey()
			b.fault.Store(new(func(_ context.Context, source string) error {
				if source == "parking logs" {
					return fault
				}
				return nil
			}))
			testkit.Equal(t, "unknown while a member tells", len(b.lookOnce().Unknown), 0)
			m.Stop()
			s := b.lookOnce()
			expect(t, s, "no members/no-members", "Cannot read the number of parked messages")
			testkit.Equal(t, "it is a finding", len(s.Findings) > 1, isGap)
		})
	}
}

func TestReportStaysSmallWithManyParkedKeys(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		const keys = 3000
		b.publishEach(2*keys, func(i int) string {
			return []string{"bad", "good"}[i%2] + strconv.Itoa(i) + "-" + strings.Repeat("x", 300)
		})
		tenant, err := weir.ParseField("header:tenant")
		testkit.Must(t, err)
		b.start(weir.Config{Handler: badKeysGet(weir.Postpone(time.Hour)), Tenant: tenant})
		time.Sleep(time.Minute)
		s := b.lookOnce()
		testkit.Equal(t, "keys, those that wait, and lag", fmt.Sprint(s.Parked.Keys, s.Parked.WaitingKeys, s.Lag), fmt.Sprint(keys, keys, keys))

		peers, err := b.monitor().Peers(t.Context())
		testkit.Must(t, err)
		report, err := json.Marshal(peers[0].Report)
		testkit.Must(t, err)
		if len(report) > broker.MaxNote/4 {
			t.Errorf("the report has %d bytes", len(report))
		}
	})
}

// A member sees one short outage after another when a flood of failing keys buries a trickle of healthy ones.
func TestFloodOfFailingKeysIsNoOutage(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		var isDown atomic.Bool
		handler := func(ctx context.Context, m *weir.Message) error {
			if isDown.Load() {
				return errRefused
			}
			return badKeysGet(errRefused)(ctx, m)
		}
		b.trickle()
		b.publishEach(8000, func(i int) string { return fmt.Sprint("bad-", i) })
		m := b.start(weir.Config{Handler: handler})
		testkit.WaitUpTo(t, 5*time.Minute, "the probes to reach the trickle", func() bool { return m.Stats().Topics[0].Attempts["done"] > 20 })
		for range 8 {
			s := b.lookOnce()
			testkit.Equal(t, "is healthy", s.Verdict == status.Healthy, false)
			for _, f := range s.Findings {
				if f.Cause == status.CauseOutage || f.Cause == status.CauseOverload {
					t.Errorf("the handler is blamed: %s", f.Text)
				}
			}
		}

		watch(t, b.monitor(), time.Minute, func(s *status.Status) {
			if s.Verdict != status.Degraded {
				t.Fatalf("want a steady verdict, got\n%s", s.Text())
			}
		})

		const outageLine = "outage: nothing succeeds"
		logged := m.Log.Count(outageLine)
		if logged > 3 || !m.Log.Has("most messages fail while a few succeed") {
			t.Errorf("want the flood in the log, and not each of its relapses; got %d outages", logged)
		}

		isDown.Store(true)
		time.Sleep(10 * time.Second)
		expect(t, b.lookOnce(), "outage/outage", "the handler fails everything")
		testkit.Equal(t, "outages logged since the handler is down", m.Log.Count(outageLine)-logged, 1)
	})
}
