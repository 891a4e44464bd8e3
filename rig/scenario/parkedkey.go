package scenario

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/verify/testkit"
)

// A tappedBroker is a driver whose parking logs go to a test, and not to its Consumer.
type tappedBroker struct {
	broker.Broker
	broker.Sink
	logs chan broker.ParkingLog
}

func (b *tappedBroker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	b.Sink = sink
	return b.Broker.Consume(ctx, sub, b)
}

func (b *tappedBroker) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	select {
	case b.logs <- info.Parking:
	default:
	}
	info.Parking = nil
	return b.Sink.Open(info, source)
}

// ParkingLog starts a member on a topic of one partition, and returns its claim's log. release stops the member.
func (tp *Topic) ParkingLog() (log broker.ParkingLog, release func()) {
	tap := &tappedBroker{Broker: tp.Broker, logs: make(chan broker.ParkingLog, 1)}
	cfg := tp.Config(testkit.Succeed)
	cfg.Broker = tap
	m := testkit.Start(tp.T, cfg)
	testkit.Wait(tp.T, "a claim", func() bool { return len(tap.logs) > 0 })
	return <-tap.logs, m.Stop
}

// Parked returns how many messages the topic's parking logs have, as a tool sees them.
func (tp *Topic) Parked() (messages int64) {
	tp.T.Helper()
	logs, err := tp.Broker.(ops.ParkingStore).ParkingLogs(tp.T.Context(), tp.Name, tp.Name)
	testkit.Must(tp.T, err)
	for _, log := range logs {
		count, err := parking.Totals(tp.T.Context(), log.ParkingLog)
		testkit.Must(tp.T, err)
		messages += count.Messages
	}
	return messages
}

// Failing returns the Config of a member that fails the messages of some keys, and retries them soon and without end.
func (tp *Topic) Failing(keys ...string) weir.Config {
	cfg := tp.Config(func(_ context.Context, m *weir.Message) error {
		if slices.Contains(keys, string(m.Key)) {
			return errors.New("not this key")
		}
		return nil
	})
	cfg.Attempts = 1_000_000
	cfg.Backoff = 20 * time.Millisecond
	cfg.MaxBackoff = 100 * time.Millisecond
	return cfg
}

// Blame has a member succeed with other keys between its failures, so that it takes those for no outage. It then
// parks the failing keys when its claim ends.
func (tp *Topic) Blame(m *testkit.Member) {
	for round := range 3 {
		failed := m.Count(weir.OutcomeFailed)
		testkit.Wait(tp.T, "a failure", func() bool { return m.Count(weir.OutcomeFailed) > failed })
		done := m.Count(weir.OutcomeDone)
		tp.Publish(testkit.Event("healthy", round))
		testkit.Wait(tp.T, "a success", func() bool { return m.Count(weir.OutcomeDone) > done })
	}
}

// Park runs a member that fails the topic's n messages, and stops it, which leaves them parked.
func (tp *Topic) Park(cfg weir.Config, n int) {
	t := tp.T
	t.Helper()
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the failing messages", func() bool { return m.Sum().Buffered == n })
	tp.Blame(m)
	m.Stop()
	testkit.Equal(t, "parked messages", tp.Parked(), int64(n))
}
