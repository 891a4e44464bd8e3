package rabbitmq_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// theirs gives a queue an exchange that feeds it, and a dead-letter exchange with a queue, NAME.dlq, that is not bound yet.
func theirs(t *testing.T, args amqp.Table) (q *queue, bind func(key string), send func(n int, expiration string)) {
	q = nameQueue(t)
	declare(t, q.name, args)
	declare(t, q.name+".dlq", args)
	onChannel(t, func(ch *amqp.Channel) error {
		return cmp.Or(
			ch.ExchangeDeclare(q.name+".in", "topic", false, true, false, false, nil), ch.QueueBind(q.name, "#", q.name+".in", false, nil),
			ch.ExchangeDeclare(q.name+".dlx", "topic", false, true, false, false, nil),
		)
	})
	bind = func(key string) {
		onChannel(t, func(ch *amqp.Channel) error { return ch.QueueBind(q.name+".dlq", key, q.name+".dlx", false, nil) })
	}
	return q, bind, func(n int, expiration string) {
		onChannel(t, func(ch *amqp.Channel) error {
			return cmp.Or(ch.Tx(), ch.Publish(q.name+".in", "order.paid", true, false, amqp.Publishing{Body: testkit.Event("a", n).Value, Expiration: expiration, Headers: amqp.Table{"n": int32(n)}}), ch.TxCommit())
		})
	}
}

func TestDeadLettersGoToTheirExchange(t *testing.T) {
	t.Parallel()
	for suffix, key := range map[string]string{"": "order.paid", "/failed/orders": "failed/orders"} {
		q, bind, send := theirs(t, kinds["quorum"])
		send(0, "")
		var inbox testkit.Inbox
		cfg := q.config(func(ctx context.Context, m *weir.Message) error {
			if testkit.Header(m, "weir-replays") == "" {
				return weir.Permanent(errors.New("no"))
			}
			return inbox.Handle(ctx, m)
		})
		cfg.DeadLetter = "exchange:" + q.name + ".dlx" + suffix
		m := testkit.Start(t, cfg)
		testkit.Wait(t, "it to be held", func() bool { return m.Log.Has("leads to no queue") })
		bind(key)
		testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == 1 })

		flags := []string{"--queue", q.name, "--dead-letter", cfg.DeadLetter}
		harness.Weir(t, append([]string{"dlq", "list"}, flags...)...).Await(t, "--rename collector=QUEUE")
		testkit.Contains(t, harness.Run(t, "", harness.Binary(), append([]string{"doctor", "--management", harness.Own(t, "RIG_MANAGEMENT")}, flags...)...), "takes dead letters")
		harness.Run(t, "", harness.Binary(), append([]string{"dlq", "replay", "--yes", "--rename", "collector=" + q.name + ".dlq"}, flags...)...)
		route, _ := inbox.Await(t, 1)[0].Property("routing-key")
		testkit.Equal(t, "the replay's routing key", string(route), "order.paid")
		m.Stop()
		testkit.Equal(t, "what a probe has left", len(q.remaining(".dlq")), 0)
	}
}

func TestWhatRabbitMQHasDeadLetteredIsReplayed(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		q, bind, send := theirs(t, args)
		bind("#")
		harness.Control(t, "ctl", "set_policy", "--apply-to", "queues", q.name, "^"+q.name+"$", fmt.Sprintf(`{"dead-letter-exchange":"%s.dlx","max-length":2}`, q.name))
		letters := func(n int) {
			testkit.Wait(t, "the broker's dead letters", func() (there bool) {
				onChannel(t, func(ch *amqp.Channel) error {
					state, err := ch.QueueDeclarePassive(q.name+".dlq", true, false, false, false, nil)
					there = state.Messages == n
					return err
				})
				return there
			})
		}
		send(0, "1")
		letters(1)
		for n := 1; n <= 3; n++ {
			send(n, "")
		}
		letters(2)
		onChannel(t, func(ch *amqp.Channel) error {
			for range 2 {
				if d, _, err := ch.Get(q.name, false); cmp.Or(err, d.Reject(false)) != nil {
					return errors.New("cannot reject")
				}
			}
			letters(4)
			return nil
		})
		testkit.Contains(t, harness.Run(t, "", harness.Binary(), "dlq", "list", "--queue", q.name), "4 dead letters", "1      expired", "1      maxlen", "2      rejected")

		harness.Control(t, "ctl", "clear_policy", q.name)
		harness.Run(t, "", harness.Binary(), "dlq", "replay", "--yes", "--queue", q.name)
		var got []string
		for _, m := range q.remaining("") {
			route, _ := m.Property("routing-key")
			exchange, _ := m.Property("exchange")
			got = append(got, fmt.Sprint(testkit.Parse(m.Value), testkit.Header(m, "n"), " ", string(route), strings.TrimPrefix(string(exchange), q.name)))
		}
		testkit.Equal(t, "replayed", fmt.Sprint(got), "[a#00 order.paid.in a#11 order.paid.in a#22 order.paid.in a#33 order.paid.in]")
		letters(0)
	})
}

func TestPoliciesAreKeptOffWeirsQueues(t *testing.T) {
	t.Parallel()
	q, bind, send := theirs(t, kinds["classic"])
	bind("#")
	harness.Control(t, "ctl", "set_policy", "--apply-to", "queues", q.name, "^"+q.name+`\.(weir|dead)`, fmt.Sprintf(`{"dead-letter-exchange":"%s.dlx","message-ttl":3600000}`, q.name))
	t.Cleanup(func() { deleteQueues(t, q.name+".dead") })

	cfg := q.config(testkit.Succeed)
	cfg.DeadLetter = q.name + ".dead"
	plan, err := cfg.Plan(1)
	testkit.Must(t, err, plan.Provide(t.Context(), func(*ops.Resource, error) {}))
	for n := range 2 {
		send(n, "")
		m := testkit.Start(t, cfg)
		testkit.Wait(t, "the message", func() bool { return m.Count(weir.OutcomeDone) == 1 })
		m.Stop()
	}
	testkit.Equal(t, "tokens among their dead letters", len(q.remaining(".dlq")), 0)

	doctor := func(text string) {
		testkit.Wait(t, text, func() bool {
			p := harness.Weir(t, "doctor", "--queue", q.name, "--dead-letter", cfg.DeadLetter, "--management", harness.Own(t, "RIG_MANAGEMENT"))
			return p.Wait(t) == 0 && p.Log.Has(text)
		})
	}
	doctor("passes a dead letter on")
	harness.Control(t, append([]string{"ctl"}, plan.Shield(plan.Resources)[0][1:]...)...)
	doctor("takes dead letters, and keeps them")
}

func TestAQueueThatReadingWouldEmptyIsRefused(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["classic"])
	declare(t, q.name+".dlq", amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 0})
	letters, _ := testkit.Events(1, 5)
	testkit.Must(t, q.broker.Publish(t.Context(), q.name+".dlq", letters))
	for range 3 {
		harness.Weir(t, "dlq", "list", "--queue", q.name).Await(t, "raise its delivery limit")
	}
	left := map[history.Message]int{}
	onChannel(t, func(ch *amqp.Channel) error {
		for {
			d, got, err := ch.Get(q.name+".dlq", true)
			if !got {
				return err
			}
			left[testkit.Parse(d.Body)]++
		}
	})
	for _, letter := range letters {
		testkit.Equal(t, "copies of "+string(letter.Value), left[testkit.Parse(letter.Value)], 1)
	}
}
