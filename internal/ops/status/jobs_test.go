package status_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/ops/skip"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestJobsThatOutlastTheTimeoutAreReported(t *testing.T) {
	onLogAndQueue(t, "and later forgotten", func(t *testing.T, b *faultyBroker) {
		b.publish(2)
		b.start(weir.Config{Handler: func(context.Context, *weir.Message) error {
			time.Sleep(45 * time.Second)
			return nil
		}})
		time.Sleep(2 * time.Minute)
		s := b.lookOnce()
		expect(t, s, "healthy/timeouts", "jobs outlast the timeout: 2 jobs ran past --timeout 30s, and the longest that succeeded took 45s")
		testkit.Contains(t, s.Text(), "set --timeout 1m31s")
		time.Sleep(10 * time.Minute)
		expect(t, b.lookOnce(), "healthy/", "nothing is waiting")
	})
}

func TestSkipAndKeysTellOfARunningRetry(t *testing.T) {
	for name, backoff := range map[string]time.Duration{"in memory": time.Second, "parked": 2 * time.Minute} {
		onLogAndQueue(t, name, func(t *testing.T, b *faultyBroker) {
			b.publishEach(1, func(int) string { return "j1" })
			b.start(weir.Config{Timeout: time.Hour, Backoff: backoff, Handler: changesAfter(time.Millisecond, answers(errRefused), takes(10*time.Minute))})
			time.Sleep(backoff + 15*time.Second)
			m := b.monitor()

			message, description, err := skip.Find(t.Context(), m.Look, skip.Selector{Key: new("j1"), Partition: skip.Any, Offset: skip.Any})
			testkit.Must(t, err)
			testkit.Contains(t, description, "attempt 2 of key j1 on ", "has run for")
			testkit.Contains(t, skip.Consequence(&message), "An attempt is running, and will be cancelled", "attempt 2 has run for")

			client, err := keys.Open(t.Context(), m)
			testkit.Must(t, err)
			listing, err := client.List(t.Context(), keys.Filter{}, 10)
			testkit.Must(t, err)
			testkit.Equal(t, "keys", len(listing.Keys), 1)
			k := listing.Keys[0]
			testkit.Equal(t, "parked", k.Parked, name == "parked")
			testkit.Equal(t, "its state and the attempts used", fmt.Sprint(k.State, " ", k.Attempts), "running 1")
			testkit.Equal(t, "it has a start and no due time", k.Started != nil && k.Due == nil, true)
		})
	}
}

// This runs on the real clock, since on a fake one no time passes between two readings.
func TestTheLastMessageToFailBeforeARecoveryIsNotStuck(t *testing.T) {
	t.Parallel()
	b := newFaultyBroker(t)
	b.publishEach(2, func(i int) string { return []string{"first", "last"}[i] })
	b.start(weir.Config{Concurrency: 1, Timeout: time.Hour, DrainTimeout: time.Second, Handler: func(ctx context.Context, m *weir.Message) error {
		if string(m.Key) == "first" && m.Attempt > 1 {
			return testkit.Hang(ctx, m)
		}
		if string(m.Key) == "last" {
			time.Sleep(400 * time.Millisecond) // so that the other's retry is due first
		}
		return errRefused
	}})
	m := b.monitor()
	var s status.Status
	testkit.Wait(t, "the retry to be a long job", func() bool {
		var err error
		s, err = m.Look(t.Context())
		return err == nil && len(s.LongJobs) > 0
	})
	testkit.Equal(t, "stuck messages", len(s.Stuck), 0)
}

func TestMessageThatIsAlwaysPostponedIsNamed(t *testing.T) {
	for name, othersSucceed := range map[string]bool{"while others succeed": true, "but not while the service is away": false} {
		onLogAndQueue(t, name, func(t *testing.T, b *faultyBroker) {
			m := b.start(weir.Config{Handler: func(_ context.Context, m *weir.Message) error {
				switch {
				case string(m.Value) == "later":
					return weir.Postpone(time.Hour)
				case string(m.Key) == "killer" || !othersSucceed:
					return weir.Postpone(0)
				}
				return nil
			}})
			b.trickle()
			// Older messages, which are put off on purpose, fill every list.
			for i := range 40 {
				testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{{Key: fmt.Append(nil, "later", i), Value: []byte("later")}}))
				time.Sleep(time.Second)
			}
			testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{{Key: []byte("killer")}}))
			time.Sleep(time.Minute)

			postponed := 0
			for _, c := range m.Stats().Claims {
				postponed += c.Postponed
			}
			if !othersSucceed {
				testkit.Equal(t, "in the Stats and the log", postponed+m.Log.Count("again and again"), 0)
				return
			}
			testkit.Equal(t, "in the Stats", postponed, 1)
			testkit.Equal(t, "lines in the log", m.Log.Count("again and again"), 1)
			testkit.Contains(t, m.Log.String(), "key=killer postponements=")
			s := b.lookOnce()
			expect(t, s, "stuck/stuck-key", "postponed again and again while others succeed")
			testkit.Contains(t, s.Summary, "killer")
		})
	}
}
