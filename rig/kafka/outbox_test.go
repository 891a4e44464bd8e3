package kafka_test

import (
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestOutbox(t *testing.T) {
	t.Parallel()
	target.Relay(t, scenario.Refusals{Oversize: scenario.Noise(2 << 20)})
}

func TestOutboxWithoutPermission(t *testing.T) {
	t.Parallel()
	locked.RelayWithoutPermission(t)
}

// The broker refuses whole batches here, which have the events of several keys, and several of each.
func TestOutboxLeavesNoGapInAKey(t *testing.T) {
	t.Parallel()
	const keys, perKey, refusedAt = 4, 200, 50
	tp := newTopic(t, 1, "max.message.bytes=5000")
	events := storetest.Numbered(tp.name, "k", keys, 0, perKey)
	events[keys*refusedAt].Body = scenario.Noise(6000)
	o := scenario.NewOutbox(t)
	o.Insert(events...)
	harness.Weir(t, "relay", "--outbox", o.URL)
	testkit.Equal(t, "the held key", o.AwaitHeld(1, perKey-refusedAt).Held[0].Key, "k0")

	var msgs []broker.Message
	for _, m := range testkit.Remaining(t, tp.broker, tp.name, tp.name) {
		msgs = append(msgs, *m)
	}
	testkit.Must(t, storetest.CheckNumbered(msgs)) // with no repeat
	testkit.Equal(t, "events", len(msgs), (keys-1)*perKey+refusedAt)
}
