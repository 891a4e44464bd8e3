package scenario

import (
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// BrokenConnections checks that b counts the connections that cut ends, and none that it opens and closes in good order.
func (g Target) BrokenConnections(t *testing.T, b broker.Broker, cut func()) {
	topic := g.Create(t)
	var inbox testkit.Inbox
	cfg := weir.Config{Broker: b, Topics: []string{topic}, Group: topic, Handler: inbox.Handle}
	first := testkit.Start(t, cfg)
	testkit.Must(t, b.Publish(t.Context(), topic, []broker.Message{testkit.Event("a", 0)}))
	inbox.Await(t, 1)
	first.Stop()
	testkit.Equal(t, "claims lost in good order", first.Stats().Topics[0].LostClaims, 0)

	m := testkit.Start(t, cfg)
	testkit.Wait(t, "a claim", func() bool { return m.Ready() == nil && len(m.Stats().Claims) > 0 })
	testkit.Equal(t, "connections broken in good order", m.Stats().BrokenConnections, 0)

	cut()
	testkit.Wait(t, "a broken connection", func() bool { return m.Stats().BrokenConnections > 0 })
	if !b.Traits().Log { // A claim on a queue lasts only as long as its channel.
		testkit.Wait(t, "a lost claim", func() bool { return m.Stats().Topics[0].LostClaims > 0 })
	}
}
