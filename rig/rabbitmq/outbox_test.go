package rabbitmq_test

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/outbox"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestOutbox(t *testing.T) {
	t.Parallel()
	targetOf(kinds["quorum"]).Relay(t, scenario.Refusals{Headers: scenario.LongHeader(200 << 10)})
}

// The broker confirms an event that reaches no queue, and a full queue refuses some events and takes others.
func TestOutboxThroughAnExchange(t *testing.T) {
	t.Parallel()
	queue := newQueue(t, amqp.Table{"x-max-length": 30, "x-overflow": "reject-publish"}).name
	bind := func(key string) {
		onChannel(t, func(ch *amqp.Channel) error { return ch.QueueBind(queue, key, "amq.direct", false, nil) })
	}
	bind(queue + "0")
	bind(queue + ".paid")
	o := scenario.NewOutbox(t)
	o.Insert(storetest.Numbered("exchange:amq.direct", queue, 2, 0, 5)...)
	o.Insert(storetest.Numbered("exchange:amq.direct/"+queue+".paid", "paid", 4, 0, 5)...)
	o.Insert(outbox.Event{Topic: "exchange:" + queue, Key: "lost0", Body: []byte("0"), Headers: map[string]string{"Content-Type": "text/plain"}})
	harness.Weir(t, "relay", "--outbox", o.URL)
	testkit.Contains(t, fmt.Sprint(o.AwaitHeld(2, 6).Held), "leads to no queue", "no exchange")

	o.Insert(storetest.Numbered(queue, "full", 5, 0, 4)...)
	testkit.Contains(t, fmt.Sprint(o.AwaitHeld(7, 21).Held), "may be full")

	bind(queue + "1")
	o.Run("UPDATE weir_outbox SET topic = ? WHERE CAST(msg_key AS TEXT) = 'lost0'", queue)
	var received testkit.Inbox
	testkit.Start(t, weir.Config{Broker: open(t), Topics: []string{queue}, Key: weir.HeaderField("weir-key"), Handler: received.Handle})
	o.AwaitHeld(0, 0)
	var msgs []broker.Message
	for _, m := range received.Await(t, 51) {
		msgs = append(msgs, *m)
		if contentType, _ := m.Property(broker.ContentType); string(m.Key) == "lost0" {
			testkit.Equal(t, "the content type", string(contentType), "text/plain")
		}
	}
	testkit.Must(t, storetest.CheckNumbered(msgs)) // with no repeat
}

func TestOutboxWithoutPermission(t *testing.T) {
	t.Parallel()
	lockedTarget().RelayWithoutPermission(t)
}
