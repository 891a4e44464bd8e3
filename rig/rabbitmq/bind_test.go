package rabbitmq_test

import (
	"net/http"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// bind runs a member just long enough to declare its queue.
func bind(t *testing.T, q *queue, args ...string) {
	p := harness.Weir(t, append(append([]string{"run", "--queue", q.name, "--admin", "127.0.0.1:0"}, args...), "--", "true")...)
	p.AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
	p.Stop(t)
}

func TestBindWaitsForItsExchangeAndRoutes(t *testing.T) {
	t.Parallel()
	q := nameQueue(t)
	p := harness.Weir(t, "run", "--queue", q.name, "--bind", q.name+":order.*", "--key", "routing-key", "--",
		"sh", "-c", `echo "got $WEIR_MESSAGE_KEY from $WEIR_MESSAGE_EXCHANGE"`)
	p.Await(t, "exchange .* does not exist")
	onChannel(t, func(ch *amqp.Channel) error {
		return ch.ExchangeDeclare(q.name, "topic", false, true, false, false, nil)
	})
	p.Await(t, "this member has the queue")
	onChannel(t, func(ch *amqp.Channel) error {
		testkit.Must(t, ch.Publish(q.name, "user.new", false, false, amqp.Publishing{}))
		return ch.Publish(q.name, "order.paid", false, false, amqp.Publishing{})
	})
	p.Await(t, "got order.paid from "+q.name)
	p.Stop(t)
	testkit.Equal(t, "another routing key got through", p.Log.Has("user.new"), false)
}

func TestExpiredMessagesBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	q := nameQueue(t)
	bind(t, q, "--bind", "amq.topic:"+q.name, "--queue-ttl", "50ms")
	q.publish(testkit.Event("a", 0))
	var inbox testkit.Inbox
	cfg := q.config(inbox.Handle)
	cfg.Topics = []string{q.name + ".dlq"}
	testkit.Start(t, cfg)
	testkit.Equal(t, "the broker's reason", testkit.Header(inbox.Await(t, 1)[0], "x-first-death-reason"), "expired")
}

func TestCommandsQueuePushesBack(t *testing.T) {
	t.Parallel()
	q := nameQueue(t)
	bind(t, q, "--bind", "amq.topic:"+q.name, "--queue-max-length", "3")
	accepted := 0
	testkit.Wait(t, "a refusal", func() bool {
		err := q.broker.Publish(t.Context(), q.name, []broker.Message{testkit.Event("a", accepted)})
		if err == nil {
			accepted++
		}
		return err != nil
	})
	var inbox testkit.Inbox
	testkit.Start(t, q.config(inbox.Handle))
	testkit.Equal(t, "the oldest message", testkit.Names(inbox.Await(t, accepted)[:1]), "a#0")
}

func TestLimitsThatCannotHoldAreRefused(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["classic"])
	bind(t, q, "--bind", "amq.topic:"+q.name)
	p := harness.Weir(t, "run", "--queue", q.name, "--bind", "amq.topic:x", "--queue-ttl", time.Hour.String(), "--", "true")
	testkit.Equal(t, "exit code", p.Wait(t), 1)
	testkit.Contains(t, p.Log.String(), "exists with other settings")
}
