package rabbitmq_test

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// fillShelf puts events on the shelf as format 1 has them, with no place.
func (q *queue) fillShelf(msgs []broker.Message) {
	shelf := q.name + ".weir.shelf"
	testkit.Must(q.t, q.broker.Ensure(q.t.Context(), broker.Destination{Name: shelf}))
	onChannel(q.t, func(ch *amqp.Channel) error {
		err := ch.Tx()
		for _, m := range msgs {
			kept := amqp.Table{
				"format": int32(1), "exchange": "shop", "routing-key": "order.paid", "expiration": "", "user-id": "", "delivery-mode": uint8(2), "priority": uint8(0),
			}
			err = cmp.Or(err, ch.Publish("", shelf, true, false, amqp.Publishing{Body: m.Value, Headers: amqp.Table{"weir-shelf": kept}}))
		}
		return cmp.Or(err, ch.TxCommit())
	})
}

func TestAShelfOfFormat1IsTakenOver(t *testing.T) {
	t.Parallel()
	msgs, _ := testkit.Events(1, 100)
	q := newQueue(t, kinds["quorum"], msgs[60:]...)
	q.fillShelf(msgs[:60])
	take(t, q.name+".weir.shelf", 40)
	take(t, q.name+".weir.shelf", 10)
	for range 3 {
		take(t, q.name, 20) // so these go to the shelf too, behind the old ones
	}
	got := q.remaining("")
	for i, m := range got {
		testkit.Equal(t, "the next message", testkit.Parse(m.Value).Seq, i)
	}
	testkit.Equal(t, "messages", len(got), len(msgs))
	key, _ := got[0].Property(broker.RoutingKey)
	testkit.Equal(t, "its routing key", string(key), "order.paid")
}

func TestMarkersOfFormat1AreTakenOver(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ ordered, bySetup bool }{
		"ordered": {true, false}, "unordered": {false, false}, "ordered, by setup": {true, true}, "unordered, by setup": {false, true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := newQueue(t, kinds["quorum"])
			cfg, suffix := q.config(testkit.Succeed), ""
			if !c.ordered {
				cfg.Key, suffix = nil, ".1"
			}
			marker, lock := q.name+".weir.marker"+suffix, q.name+".weir.lock"+suffix
			declare(t, lock, kinds["classic"])
			declare(t, marker, amqp.Table{"x-queue-type": "classic", "x-max-length": 1, "x-overflow": "drop-head"})
			t.Cleanup(func() { deleteQueues(t, marker, lock, q.name+".weir.summaries") })
			onChannel(t, func(ch *amqp.Channel) error {
				return cmp.Or(ch.Tx(), ch.Publish("", marker, true, false, amqp.Publishing{Body: []byte("\x01kept\xff")}), ch.TxCommit())
			})
			if c.bySetup {
				plan, err := cfg.Plan(1)
				testkit.Must(t, err, plan.Provide(t.Context(), func(*ops.Resource, error) {}))
				deleteQueues(t, marker)
			}
			testkit.Equal(t, "the marker", string(brokertest.MarkerOf(t, q.broker, q.name, c.ordered)), "\x01kept\xff")
		})
	}
}

// suspend stops a quorum queue's leader, which then counts as empty, until resume is called.
func suspend(t *testing.T, queue string) (resume func()) {
	control := func(verb string) { harness.Control(t, "ctl", "eval", fmt.Sprintf("sys:%s('%%2F_%s').", verb, queue)) }
	control("suspend")
	onChannel(t, func(ch *amqp.Channel) error {
		state, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		testkit.Equal(t, "the count of a suspended queue", state.Messages, 0)
		return err
	})
	return func() { control("resume") }
}

func TestASlowShelfIsStillReadFirst(t *testing.T) {
	t.Parallel()
	msgs, published := testkit.Events(1, 100)
	q := newQueue(t, kinds["quorum"], msgs[32:]...)
	q.fillShelf(msgs[:32])
	resume := suspend(t, q.name+".weir.shelf")
	recorder := history.NewRecorder()
	m := testkit.Start(t, q.config(testkit.Record(recorder, testkit.Succeed)))
	testkit.Wait(t, "the member to say why it waits", func() bool { return m.Log.Has("does not answer") || recorder.Done() > 0 })
	resume()
	testkit.Wait(t, "every message", func() bool { return recorder.Done() == len(msgs) })
	h := history.History{Published: published, Attempts: recorder.Attempts()}
	testkit.Must(t, h.KeyOrder())
}

func TestACallThatHangsIsGivenUp(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"], testkit.Event("a", 0))
	declare(t, q.name+".weir.lock.v2", amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true})
	resume := suspend(t, q.name+".weir.lock.v2")
	var inbox testkit.Inbox
	m := testkit.Start(t, q.config(inbox.Handle))
	testkit.Wait(t, "the deadline", func() bool { return m.Log.Has("did not answer within") })
	testkit.Equal(t, "messages without the lock", len(inbox.Messages()), 0)
	resume()
	inbox.Await(t, 1)
}

func TestASlowQueueIsNotTakenForAnEmptyOne(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"], testkit.Event("a", 0), testkit.Event("b", 0))
	m := testkit.Start(t, q.config(func(context.Context, *weir.Message) error { return weir.Permanent(context.Canceled) }))
	testkit.Wait(t, "the dead letters", func() bool { return m.DeadLetters() == 2 })

	resume := suspend(t, q.name+".dlq")
	list := harness.Weir(t, "dlq", "list", "--queue", q.name)
	testkit.Equal(t, "the exit code of dlq list", list.Wait(t), 1)
	testkit.Contains(t, list.Log.String(), "does not answer")
	resume()

	resume = suspend(t, q.name)
	survey, err := q.broker.(ops.GroupDescriber).DescribeGroup(t.Context(), q.name, nil)
	resume()
	testkit.Must(t, err)
	testkit.Equal(t, "queues that were read", len(survey.Parts), 0)
	testkit.Contains(t, fmt.Sprint(survey.Unreadable), q.name, "does not answer")
}

func TestMembersThatStartTogetherNeverShareAnOrderedQueue(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		msgs, published := testkit.Events(10, 200)
		q := newQueue(t, args, msgs...)
		recorder := history.NewRecorder()
		cfg := q.config(testkit.Record(recorder, func(context.Context, *weir.Message) error {
			time.Sleep(5 * time.Millisecond)
			return nil
		}))
		for range 4 {
			cfg.Broker = open(t)
			testkit.Start(t, cfg)
		}
		testkit.Wait(t, "every message", func() bool { return recorder.Done() == len(msgs) })
		h := history.History{Published: published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
	})
}

func TestALockWithNoTokenOrNoQueueIsMended(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"], testkit.Event("a", 0))
	lock := q.name + ".weir.lock.v2"
	declare(t, lock, amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true, "x-delivery-limit": 1})
	var inbox testkit.Inbox
	m := testkit.Start(t, q.config(inbox.Handle))
	inbox.Await(t, 1)
	deleteQueues(t, lock)
	testkit.Wait(t, "the claim to be lost", func() bool { return m.Log.Has("claim lost") })
	q.publish(testkit.Event("a", 1))
	testkit.Wait(t, "the next message", func() bool { return strings.HasSuffix(testkit.Names(inbox.Messages()), "a#1") })
}

func TestAMemberGivesWayToAnotherProgram(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		q := newQueue(t, args)
		var inbox testkit.Inbox
		m := testkit.Start(t, q.config(inbox.Handle))
		m.WaitReady(t)
		onChannel(t, func(ch *amqp.Channel) error {
			_, err := ch.Consume(q.name, "", false, false, false, false, nil)
			testkit.Wait(t, "the member to stand by", func() bool { return m.Log.Has("standing by") })
			// Its successor must not take that program for a consumer that was lost with a node.
			m.Stop()
			m = testkit.Start(t, q.config(inbox.Handle))
			testkit.Wait(t, "the next member to stand by", func() bool { return m.Log.Has("standing by") })
			q.publish(testkit.Event("a", 0))
			return err
		})
		testkit.Equal(t, "handled", testkit.Names(inbox.Await(t, 1)), "a#0")
	})
}

// The prefetch has to grow several times while one handler runs and the rest of its key waits.
func TestGrowingPastAStuckKeyRepeatsNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		stuck, published := testkit.Events(1, 6000)
		twin := broker.Message{Value: testkit.Event("twin", 0).Value} // no field tells two of these apart
		q := newQueue(t, args, twin, twin)
		q.publish(append(stuck, testkit.Event("last", 0))...)
		recorder, free := history.NewRecorder(), make(chan struct{})
		var twins atomic.Int32
		record := testkit.Record(recorder, func(_ context.Context, m *weir.Message) error {
			if string(m.Key) == "k0" {
				<-free
			}
			return nil
		})
		cfg := q.config(func(ctx context.Context, m *weir.Message) error {
			if string(m.Key) != "twin" {
				return record(ctx, m)
			}
			<-free
			twins.Add(1)
			return nil
		})
		cfg.Concurrency, cfg.Timeout = 4, 10*time.Minute
		m := testkit.Start(t, cfg)
		testkit.Wait(t, "the key behind the stuck one", func() bool { return recorder.Done() == 1 })
		close(free)
		testkit.Wait(t, "every message", func() bool { return recorder.Done() == len(stuck)+1 && twins.Load() >= 2 })
		m.Stop()
		h := history.History{Published: published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.KeyOrder(), h.NoRepeats())
		testkit.Equal(t, "twins", twins.Load(), 2)
		testkit.Equal(t, "a claim was lost", m.Log.Has("claim lost"), false)
		testkit.Equal(t, "left", len(q.remaining("")), 0)
	})
}

func TestAPoolGrowsOnAQueueWithASingleActiveConsumer(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		msgs, _ := testkit.Events(200, 1)
		q := newQueue(t, amqp.Table{"x-queue-type": args["x-queue-type"], "x-single-active-consumer": true}, msgs...)
		cfg := q.config(testkit.Hang)
		cfg.Key, cfg.Concurrency, cfg.DrainTimeout = nil, 200, time.Millisecond
		m := testkit.Start(t, cfg)
		testkit.Wait(t, "all workers to have a message", func() bool { return m.Sum().Running == 200 })
	})
}
