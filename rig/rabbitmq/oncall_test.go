package rabbitmq_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/oncall"
)

func TestOnCall(t *testing.T) { oncall.Run(t, targetOf(kinds["quorum"])) }

func TestManyDeadLetters(t *testing.T) { oncall.Open(t, targetOf(kinds["classic"])).ManyDeadLetters() }

func shopOn(q *queue) *oncall.Shop {
	on := targetOf(nil)
	on.Create = func(*testing.T) string { return q.name }
	return oncall.Open(q.t, on)
}

func TestListingOutlastsADeliveryLimit(t *testing.T) {
	t.Parallel()
	for name, args := range map[string]amqp.Table{
		"the default": kinds["quorum"], "classic": kinds["classic"],
		"3": with(kinds["quorum"], "x-delivery-limit", 3), "2": with(kinds["quorum"], "x-delivery-limit", 2), "1": with(kinds["quorum"], "x-delivery-limit", 1),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := newQueue(t, kinds["classic"])
			declare(t, q.name+".dlq", args)
			s := shopOn(q)
			s.Publish(oncall.Orders(100, 10, oncall.Order{Status: 422})...)
			s.Member("one")
			s.AwaitDeadLetters(100)
			s.CheckListingKeeps(100)
			s.CheckReplay(100)
		})
	}
}

func TestReplayKeepsItsRouteAndReachesNoOtherQueue(t *testing.T) {
	t.Parallel()
	for name, shards := range map[string]int{"a queue": 0, "shards": 4} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q, other := nameQueue(t), newQueue(t, kinds["classic"])
			onChannel(t, func(ch *amqp.Channel) error { return ch.QueueBind(other.name, q.name+".*", "amq.topic", false, nil) })
			var inbox testkit.Inbox
			cfg := laidOut(t, q.name, rabbitmq.Declaration{Shards: shards}, func(ctx context.Context, m *weir.Message) error {
				if _ = inbox.Handle(ctx, m); testkit.Header(m, broker.HeaderReplays) == "" {
					return reject(ctx, m)
				}
				return nil
			})
			cfg.Key = weir.RoutingKeyField
			m := testkit.Start(t, cfg)
			testkit.Wait(t, "its claims", func() bool { return len(m.Stats().Claims) == max(1, shards) })
			onChannel(t, func(ch *amqp.Channel) error {
				for i := range 20 {
					testkit.Must(t, ch.Publish("amq.topic", fmt.Sprint(q.name, ".", i%8), false, false, amqp.Publishing{
						Body: fmt.Append(nil, i), Expiration: "600000", UserId: "guest", Priority: 3, DeliveryMode: amqp.Transient, Headers: amqp.Table{"n": int16(i), "CC": []any{"nobody"}, "t": amqp.Table{"none": nil}},
					}))
				}
				return nil
			})
			s := shopOn(q)
			s.AwaitDeadLetters(20)
			s.CheckListingKeeps(20)
			s.Expect(0, "dlq replay --yes", "replayed 20")

			texts := map[string]int{}
			for _, m := range inbox.Await(t, 40) {
				m.Headers = slices.DeleteFunc(m.Headers, func(h broker.Header) bool {
					return h.Name == broker.HeaderReplays || h.Name == broker.HeaderFirstFailedAt || h.Name == broker.HeaderReplayID
				})
				texts[fmt.Sprintf("%d %s %s %#v %q", m.Partition, m.Key, m.Value, m.Headers, m.Properties)]++
			}
			testkit.Equal(t, "different messages", len(texts), 20)
			testkit.Equal(t, "messages in the other queue", len(other.remaining("")), 20)
		})
	}
}

func TestReplayIntoAFullQueueLosesAndDoublesNothing(t *testing.T) {
	t.Parallel()
	q := newQueue(t, amqp.Table{"x-queue-type": "classic", "x-max-length": 40, "x-overflow": "reject-publish"})
	s := shopOn(q)
	member := s.Member("one")
	for orders := range slices.Chunk(oncall.Orders(60, 10, oncall.Order{Status: 422}), 30) {
		s.Publish(orders...)
		s.AwaitStatus("room", func(now *status.Status) bool { return now.Lag == 0 })
	}
	s.AwaitDeadLetters(60)
	member.Stop(t)
	deleteQueues(t, q.name+".weir.retry") // so that replays go to the queue itself
	s.Expect(1, "dlq replay --yes", "replayed 40", "may be full", "20 are left")
	s.Member("two")
	testkit.Wait(t, "the first part", func() bool { return s.Record.Done() == 40 })
	s.Expect(0, "dlq replay --yes", "replayed 20")
	testkit.Wait(t, "the rest", func() bool { return s.Record.Done() == 60 })
	s.AwaitDeadLetters(0)
	testkit.Equal(t, "attempts", len(s.Record.Attempts()), 60)
}

func TestExpiredMessagesAreDeadLettersToo(t *testing.T) {
	t.Parallel()
	q := nameQueue(t)
	declare(t, q.name+".dlq", kinds["quorum"])
	declare(t, q.name, amqp.Table{"x-queue-type": "classic", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": q.name + ".dlq"})
	onChannel(t, func(ch *amqp.Channel) error {
		return ch.Publish("", q.name, false, false, amqp.Publishing{Expiration: "1", Body: []byte(`{"key":"late"}`)})
	})
	s := shopOn(q)
	s.AwaitDeadLetters(1)
	letter := oncall.JSON[dlq.Listing](s, "dlq", "list").Latest[0]
	testkit.Equal(t, "its story", fmt.Sprint(letter.Reason, " ", letter.Topic, " ", time.Since(letter.FailedAt) < time.Hour), "expired "+q.name+" true")
	s.CheckListingKeeps(1)
	s.Expect(0, "dlq replay --yes", "replayed 1")
	testkit.Equal(t, "in the queue", testkit.Names(q.remaining("")), "late#0")
}

func TestStatusOfAQueueThatWeirDoesNotRun(t *testing.T) {
	t.Parallel()
	msgs, _ := testkit.Events(100, 1)
	q := newQueue(t, kinds["classic"], msgs...)
	s := shopOn(q)
	onChannel(t, func(ch *amqp.Channel) error {
		testkit.Must(t, ch.Qos(30, 0, false))
		_, err := ch.Consume(q.name, "", false, false, false, false, nil)
		now := s.AwaitStatus("its backlog", func(now *status.Status) bool { return now.Lag == 70 && now.Verdict == status.FallingBehind })
		testkit.Equal(t, "members, and the unacknowledged", fmt.Sprint(len(now.Members), now.Unacknowledged), "1 <nil>")
		s.AwaitStatus("the unacknowledged", func(now *status.Status) bool { return now.Lag == 100 && *now.Unacknowledged == 30 }, "--management", harness.Own(t, "RIG_MANAGEMENT"))
		return err
	})
	s.Expect(1, "seek --to earliest --yes", "no position")
}

func TestRightsOnCallAreAsInTheDocs(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	s := shopOn(q)
	s.Publish(oncall.Orders(10, 10, oncall.Order{Status: 422})...)
	s.Member("one")
	s.AwaitDeadLetters(10)
	read := "^" + q.name + `(\.weir\..*|\.dlq.*)?$`
	reader := " --broker " + urlOfUser(t, "^$", "^$", read)
	testkit.Equal(t, "something cannot be read", strings.Contains(s.Expect(0, "status"+reader, "10 dead letters", "default-one-"), "Cannot read"), false)
	s.Expect(1, "dlq list"+reader, "permission to write to the default exchange")
	s.Expect(0, "dlq replay --yes --broker "+urlOfUser(t, "^"+q.name+`\.dlq`, `^amq\.default$`, read), "replayed 10")
	testkit.Wait(t, "the replays", func() bool { return s.Record.Done() == 10 })
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	managed := "doctor --management " + harness.Own(t, "RIG_MANAGEMENT")
	q := newQueue(t, amqp.Table{"x-queue-type": "quorum", "x-message-ttl": 600_000, "x-max-length": 100, "x-delivery-limit": 2, "x-consumer-timeout": 60_000}, testkit.Event("a", 0))
	s := shopOn(q)
	declare(t, q.name+".dlq", amqp.Table{"x-queue-type": "classic", "x-expires": 600_000, "x-max-length": 5, "x-dead-letter-exchange": q.name + "-none"})
	onChannel(t, func(ch *amqp.Channel) error { return ch.QueueBind(q.name, "order*", "amq.topic", false, nil) })
	s.Expect(0, "doctor", "unknown  bindings", "unknown  settings", "--management")
	s.Expect(1, managed+" --timeout 2m --bind amq.direct:paid --bind "+q.name+":x",
		"deletes a message that waits for 10m0s, and it has no dead-letter exchange", "deletes its oldest messages at max-length 100", "after 2 returns",
		"without a consumer", "leads to no queue", "a wildcard within a word", `lacks the binding "amq.direct:paid"`, `exchange "`+q.name+`" does not exist`, "closes the channel")

	s.Expect(1, "doctor --broker "+urlOfUser(t, "^"+q.name+"$", "^$", "^$"), "grant write on amq.default", "may not read queue", "may not create weir's own queues")
	s.Expect(1, "doctor --management "+strings.Replace(harness.Own(t, "RIG_MANAGEMENT"), ":guest@", ":wrong@", 1), "refuses the user")
	left := q.remaining("")
	_, touched := left[0].Property("redelivered")
	testkit.Equal(t, "the doctor has taken the message", touched, false)
}
