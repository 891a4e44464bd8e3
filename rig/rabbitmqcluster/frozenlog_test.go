package rabbitmqcluster_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// The frozen node leads the parking log, and has no member and no queue's leader. It stays frozen until the
// healthy messages are done. A bare client shows how long the broker takes.
func TestANewOwnerGoesOnWhenAFrozenLogHasALeaderAgain(t *testing.T) {
	if harness.Scaled(1, 0) == 0 {
		t.Skip("takes several minutes; set RIG_FULL=1")
	}
	const frozenNode = 1
	flags := []string{"--broker", urlOf(2, steadyNode, frozenNode), "--key", "json:key", "--buffer", "200KB"}
	flood := newFlood(t, scenario.Workload{Name: "ordered", Flags: flags}, 100)
	log := flood.Topic + ".weir.parked"
	_, err := openChannel(t, frozenNode).QueueDeclare(log, true, false, false, false, amqp.Table{"x-queue-type": "stream"})
	testkit.Must(t, err)
	floods := scenario.StartFloods(t, flood)
	floods.Strike("no fault", func() {})
	lead(t, steadyNode)

	appending, reading := openChannel(t, steadyNode), openChannel(t, steadyNode)
	testkit.Must(t, appending.Confirm(false))
	// It is not thawed, since on 3.13 a node that the others have given up can stay apart from them.
	restart := sync.OnceFunc(func() {
		scenario.Node(t, "kill", frozenNode)
		scenario.Node(t, "start", frozenNode)
	})
	defer restart() // also when the test fails, for those that follow
	var probing errgroup.Group
	floods.Strike("the log's leader was frozen, and the owner killed", func() {
		frozen := time.Now()
		scenario.Node(t, "freeze", frozenNode)
		probing.Go(func() error {
			if err := appendEmpty(t.Context(), appending, log); err != nil {
				return err
			}
			t.Logf("a bare client's append was confirmed after %.1f s", time.Since(frozen).Seconds())
			confirmed := time.Now()
			err := readFirst(reading, log)
			t.Logf("it then took %.1f s to read a message on another channel", time.Since(confirmed).Seconds())
			return err
		})
		floods.ReplaceOwners()
	})
	testkit.Must(t, probing.Wait())
	restart()
	floods.MendAndJudge()
}

func openChannel(t *testing.T, node int) *amqp.Channel {
	conn, err := amqp.Dial(urlOf(node))
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.CloseDeadline(time.Now().Add(time.Second)) }) // its node may have been frozen
	ch, err := conn.Channel()
	testkit.Must(t, err)
	return ch
}

// appendEmpty returns when the broker has answered the publish of an empty message, which a parking log's readers pass over.
func appendEmpty(ctx context.Context, ch *amqp.Channel, stream string) error {
	confirm, err := ch.PublishWithDeferredConfirm("", stream, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
	if err != nil {
		return err
	}
	stored, err := confirm.WaitContext(ctx)
	if err == nil && !stored {
		return errors.New("the broker refused the message")
	}
	return err
}

// readFirst returns when the broker has delivered a stream's first message.
func readFirst(ch *amqp.Channel, stream string) error {
	if err := ch.Qos(1, 0, false); err != nil {
		return err
	}
	deliveries, err := ch.Consume(stream, "", false, false, false, false, amqp.Table{"x-stream-offset": "first"})
	if err != nil {
		return err
	}
	if _, ok := <-deliveries; !ok {
		return amqp.ErrClosed
	}
	return ch.Close()
}
