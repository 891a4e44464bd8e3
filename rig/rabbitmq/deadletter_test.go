package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func deadLettersOf(q *queue) broker.Destination {
	return broker.Destination{Name: q.name + ".dlq", DeadLettersOf: q.name}
}

func reject(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no")) }

func (q *queue) awaitDeadLetters(m *testkit.Member, n int) []*weir.Message {
	q.t.Helper()
	testkit.Wait(q.t, "dead letters", func() bool { return m.DeadLetters() == n })
	return q.remaining(".dlq")
}

func TestHugeErrorTextIsCut(t *testing.T) {
	t.Parallel()
	q := newQueue(t, nil, testkit.Event("a", 0))
	m := testkit.Start(t, q.config(func(context.Context, *weir.Message) error {
		return weir.Permanent(errors.New(strings.Repeat("é", 500_000)))
	}))
	text := testkit.Header(q.awaitDeadLetters(m, 1)[0], "weir-error")
	if len(text) > 2048 || !strings.HasPrefix(text, "ééé") || !strings.HasSuffix(text, "...") {
		t.Errorf("weir-error has %d bytes: %.40q", len(text), text)
	}
}

func TestDeadLetterKeepsTypesAndProperties(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	declare(t, q.name+"-other", nil)
	stamp := time.Unix(1_700_000_000, 0)
	headers := amqp.Table{
		"int": int32(-7), "bytes": []byte{0, 255}, "when": stamp, "price": amqp.Decimal{Scale: 2, Value: 1999}, "nothing": nil,
		"table": amqp.Table{"list": []any{true, 1.5}}, "CC": []any{q.name + "-other"},
	}
	sent := amqp.Publishing{
		Headers: headers, Body: testkit.Event("a", 0).Value, ContentType: "text/x", ContentEncoding: "identity", Priority: 3,
		CorrelationId: "c", ReplyTo: "r", MessageId: "m", Timestamp: stamp, Type: "t", AppId: "app", Expiration: "600000",
	}
	onChannel(t, func(ch *amqp.Channel) error { return ch.Publish("", q.name, false, false, sent) })

	var inbox testkit.Inbox
	m := testkit.Start(t, q.config(func(ctx context.Context, m *weir.Message) error {
		return errors.Join(inbox.Handle(ctx, m), reject(ctx, m))
	}))
	seen := inbox.Await(t, 1)[0]
	for name, want := range map[string]string{"int": "-7", "price": "19.99", "when": "2023-11-14T22:13:20Z", "table": `{"list":[true,1.5]}`} {
		testkit.Equal(t, "the handler's header "+name, testkit.Header(seen, name), want)
	}
	testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == 1 })

	onChannel(t, func(ch *amqp.Channel) error {
		d, _, err := ch.Get(q.name+".dlq", true)
		for name, want := range headers {
			if got := d.Headers[strings.Replace(name, "CC", "weir-cc", 1)]; !reflect.DeepEqual(got, want) {
				t.Errorf("header %s is %#v, want %#v", name, got, want)
			}
		}
		testkit.Equal(t, "properties",
			fmt.Sprintln(d.ContentType, d.ContentEncoding, d.Priority, d.CorrelationId, d.ReplyTo, d.MessageId, d.Timestamp.Unix(), d.Type, d.AppId),
			"text/x identity 3 c r m 1700000000 t app\n")
		testkit.Equal(t, "expiration", d.Expiration, "")
		testkit.Equal(t, "weir-expiration", fmt.Sprint(d.Headers["weir-expiration"]), "600000")
		testkit.Equal(t, "weir-routing-key", fmt.Sprint(d.Headers["weir-routing-key"]), q.name)
		return err
	})
	testkit.Equal(t, "copies that CC made", len(q.remaining("-other")), 1)
}

func TestHeadersThatTheClientCannotReadBlockNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		q := newQueue(t, args)
		pika(t, q.name, []string{`{"key":"a","seq":0}`, `{"key":"a","seq":1}`, `{"key":"a","seq":2}`}, "odd")
		letters := q.awaitDeadLetters(testkit.Start(t, q.config(reject)), 3)
		testkit.Equal(t, "dead letters", testkit.Names(letters), "a#0 a#1 a#2")
		testkit.Contains(t, testkit.Header(letters[0], "deep"), "bottom")
		testkit.Equal(t, "bytes of the long array", len(testkit.Header(letters[1], "long")), 40_000)
		testkit.Equal(t, "the header beside it", testkit.Header(letters[1], "plain"), "yes")
		testkit.Equal(t, "weir-headers-cut", testkit.Header(letters[2], "weir-headers-cut"), "true")
	})
}

func TestDeadLetterQueueDeletedUnderAMember(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"], testkit.Event("a", 0))
	m := testkit.Start(t, q.config(reject))
	testkit.Wait(t, "the first dead letter", func() bool { return m.DeadLetters() == 1 })
	deleteQueues(t, q.name+".dlq")
	q.publish(testkit.Event("a", 1))
	testkit.Equal(t, "in the new queue", testkit.Names(q.awaitDeadLetters(m, 2)), "a#1")
}

func TestMessageStaysUntilItsDeadLetterIsStored(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"], testkit.Event("a", 0))
	declare(t, q.name+".dlq", amqp.Table{"x-queue-type": "classic", "x-max-length": 0, "x-overflow": "reject-publish"})
	m := testkit.Start(t, q.config(reject))
	testkit.Wait(t, "two refusals", func() bool { return m.Stats().Topics[0].StoreFailures >= 2 })
	m.Stop()
	testkit.Contains(t, m.Log.String(), "cannot store a dead letter")
	testkit.Equal(t, "left", testkit.Names(q.remaining("")), "a#0")
}

// Not parallel: the alarm stops every publisher.
func TestMemoryAlarmWhileADeadLetterIsPublished(t *testing.T) {
	harness.Own(t, "RIG_CONTROL")
	good, _ := testkit.Events(20, 100)
	q := newQueue(t, kinds["classic"], append([]broker.Message{testkit.Event("bad", 0)}, good...)...)
	testkit.Must(t, q.broker.Ensure(t.Context(), deadLettersOf(q)))
	harness.Control(t, "ctl", "set_vm_memory_high_watermark", "0")
	calm := sync.OnceFunc(func() { harness.Control(t, "ctl", "set_vm_memory_high_watermark", "0.6") })
	defer calm()

	blocked := make(chan struct{})
	service := harness.Serve(t, func(ctx context.Context, m history.Message) int {
		if m.Key == "bad" {
			return http.StatusUnprocessableEntity
		}
		select {
		case <-blocked:
		case <-ctx.Done():
		}
		return http.StatusOK
	})
	p := harness.Weir(t, "run", "--queue", q.name, "--key", "json:key", "--http", service.URL, "--drain-timeout", "1s", "--timeout", "5m")
	p.Await(t, "has not confirmed a dead letter")
	close(blocked)
	testkit.Wait(t, "the other messages", func() bool { return service.Done() == len(good) })
	p.Stop(t) // with the alarm still raised
	calm()
	testkit.Equal(t, "left", testkit.Names(q.remaining("")), "bad#0")
}
