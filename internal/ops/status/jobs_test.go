package status_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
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
