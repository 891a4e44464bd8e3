package rabbitmq_test

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func with(args amqp.Table, name string, value int64) amqp.Table {
	args = maps.Clone(args)
	args[name] = value
	return args
}

func TestDeliveryWaitsPastTheConsumerTimeout(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		harness.Own(t, "RIG_CONTROL") // by default the broker checks only once a minute
		msgs, published := testkit.Events(5, 20)
		q := newQueue(t, with(args, "x-consumer-timeout", 1000), msgs...)
		recorder := history.NewRecorder()
		var well atomic.Bool
		m := testkit.Start(t, q.config(testkit.Record(recorder, func(_ context.Context, m *weir.Message) error {
			if testkit.Parse(m.Value) == (history.Message{Key: "k2", Seq: 3}) && !well.Load() {
				return weir.Postpone(100 * time.Millisecond)
			}
			return nil
		})))
		testkit.Wait(t, "the log to name the cause", func() bool { return m.Log.Has("consumer_timeout") })
		well.Store(true)
		testkit.Wait(t, "every message", func() bool { return recorder.Done() == len(msgs) })
		h := history.History{Published: published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap())
	})
}

func TestDrainTimesOut(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		msgs, _ := testkit.Events(2, 2)
		q := newQueue(t, args, msgs...)
		service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
			<-ctx.Done()
			return http.StatusInternalServerError
		})
		p := harness.Weir(t, "run", "--queue", q.name, "--key", "json:key", "--http", service.URL, "--attempts", "1", "--drain-timeout", "200ms")
		testkit.Wait(t, "both handlers", func() bool { return len(service.Attempts()) == 2 })
		testkit.Must(t, q.broker.Ensure(t.Context(), deadLettersOf(q)))
		p.Stop(t)
		testkit.Equal(t, "back in the queue", testkit.Names(q.remaining("")), "k0#0 k1#0 k0#1 k1#1")
		testkit.Equal(t, "dead letters", len(q.remaining(".dlq")), 0)
	})
}

func TestOldResultSettlesNothingOnTheNewChannel(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		q := newQueue(t, args, testkit.Event("a", 0))
		proceed := make(chan struct{})
		var calls atomic.Int32
		cfg := q.config(func(context.Context, *weir.Message) error {
			if calls.Add(1) == 1 {
				<-proceed
				return nil
			}
			return weir.Postpone(time.Hour)
		})
		b, link := openProxied(t)
		cfg.Broker = b
		cfg.NoParking = true // so the postponed message stays in the queue
		m := testkit.Start(t, cfg)
		testkit.Wait(t, "the handler", func() bool { return calls.Load() == 1 })

		link.Drop()
		testkit.Wait(t, "the message on a new claim", func() bool { return m.Stats().Rebalances == 2 && m.Sum().Buffered == 1 })
		testkit.Equal(t, "calls while the old one runs", calls.Load(), 1)
		close(proceed)
		testkit.Wait(t, "the second call", func() bool { return m.Count(weir.OutcomePostponed) == 1 })
		m.Stop()
		testkit.Equal(t, "left", testkit.Names(q.remaining("")), "a#0")
	})
}

func TestSilentLinkEndsTheClaimAndTheStop(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"], testkit.Event("a", 0))
	cfg := q.config(testkit.Hang)
	b, link := openProxied(t)
	cfg.Broker, cfg.Timeout = b, time.Hour
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the handler", func() bool { return m.Sum().Running == 1 })
	link.Silence()
	testkit.Equal(t, "taken over", testkit.Names(q.remaining("")), "a#0")
	testkit.Wait(t, "the claim to be lost", func() bool { return m.Log.Has("claim lost") && m.Ready() != nil })
	m.Stop()
}

// Whatever finishes after the link has fallen silent is never acknowledged, and is repeated.
func TestSilentLinkSoonStartsNoHandler(t *testing.T) {
	t.Parallel()
	const workers, slowCall = 4, 50 * time.Millisecond
	msgs, _ := testkit.Events(50, 400)
	q := newQueue(t, kinds["quorum"], msgs...)
	var silent atomic.Bool
	var wasted atomic.Int64
	cfg := q.config(func(context.Context, *weir.Message) error {
		if !silent.Load() {
			time.Sleep(5 * time.Millisecond) // quick calls make the prefetch large
			return nil
		}
		wasted.Add(1)
		time.Sleep(slowCall)
		return nil
	})
	b, link := openProxied(t)
	cfg.Broker, cfg.Concurrency = b, workers
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "several seconds of slow work in hand", func() bool { return m.Sum().Buffered > 300 })
	link.Silence()
	silent.Store(true)
	testkit.Wait(t, "the claim to be lost", func() bool { return m.Log.Has("claim lost") })
	if most := int64(workers * 2 * time.Second / slowCall); wasted.Load() > most {
		t.Errorf("%d handlers started on a silent link, and 2 s of work is %d", wasted.Load(), most)
	}
}

func TestDeletedQueueIsWaitedFor(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		q := newQueue(t, args, testkit.Event("a", 0))
		var inbox testkit.Inbox
		m := testkit.Start(t, q.config(inbox.Handle))
		inbox.Await(t, 1)
		deleteQueues(t, q.name)
		testkit.Wait(t, "the member to notice", func() bool { return m.Ready() != nil })
		declare(t, q.name, args)
		q.publish(testkit.Event("a", 1))
		testkit.Equal(t, "handled", testkit.Names(inbox.Await(t, 2)), "a#0 a#1")
	})
}

func TestAutoDeleteQueueSurvivesResizing(t *testing.T) {
	t.Parallel()
	q := nameQueue(t)
	onChannel(t, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(q.name, true, true, false, false, kinds["classic"])
		return err
	})
	msgs, _ := testkit.Events(10, 500)
	q.publish(msgs...)
	m := testkit.Start(t, q.config(testkit.Succeed))
	testkit.Wait(t, "every message", func() bool { return m.Count(weir.OutcomeDone) == len(msgs) })
}

// take has a bare consumer take n messages and hand them back.
func take(t *testing.T, queue string, n int) (first string) {
	onChannel(t, func(ch *amqp.Channel) error {
		testkit.Wait(t, "the last consumer to go", func() bool {
			state, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
			return err == nil && state.Consumers == 0
		})
		err := ch.Qos(n, 0, false)
		deliveries, consumeErr := ch.Consume(queue, "", false, false, false, false, nil)
		for i := range n {
			if d := <-deliveries; i == 0 {
				first = testkit.Parse(d.Body).String()
			}
		}
		return errors.Join(err, consumeErr, ch.Close())
	})
	return first
}

func TestReturnedMessagesAreHandledInOrder(t *testing.T) {
	t.Parallel()
	msgs, published := testkit.Events(1, 1000)
	q := newQueue(t, kinds["quorum"], msgs...)
	take(t, q.name, 700)
	take(t, q.name, 10)
	testkit.Equal(t, "the broker's own order after a partial return starts at", take(t, q.name, 300), "k0#10")

	recorder := history.NewRecorder()
	testkit.Start(t, q.config(testkit.Record(recorder, testkit.Succeed)))
	testkit.Wait(t, "every message", func() bool { return recorder.Done() == len(msgs) })
	h := history.History{Published: published, Attempts: recorder.Attempts()}
	testkit.Must(t, h.KeyOrder())
}

func TestStopsAtFullSpeedRepeatNothing(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		msgs, published := testkit.Events(300, 100)
		q := newQueue(t, args, msgs...)
		recorder := history.NewRecorder()
		for recorder.Done() < len(msgs) {
			m := testkit.Start(t, q.config(testkit.Record(recorder, func(_ context.Context, m *weir.Message) error {
				if m.Key[len(m.Key)-1] == '7' {
					time.Sleep(5 * time.Millisecond)
				}
				return nil
			})))
			goal := min(len(msgs), recorder.Done()+3000)
			testkit.Wait(t, "progress", func() bool { return recorder.Done() >= goal })
			m.Stop()
		}
		h := history.History{Published: published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.KeyOrder(), h.NoRepeats())
		testkit.Equal(t, "left", len(q.remaining("")), 0)
	})
}

// A member takes a long list of returned messages with several consumers, and moves it to the shelf while new messages come.
func TestReturnedMessagesStayInOrderBesideABusyProducer(t *testing.T) {
	t.Parallel()
	const keys, returned = 8, 600
	for range 3 {
		msgs, published := testkit.Events(keys, 150)
		q := newQueue(t, kinds["quorum"], msgs[:returned]...)
		for range 3 {
			take(t, q.name, returned)
		}
		recorder := history.NewRecorder()
		cfg := q.config(testkit.Record(recorder, testkit.Succeed))
		cfg.Prefetch = 4
		m := testkit.Start(t, cfg)
		onChannel(t, func(ch *amqp.Channel) (err error) {
			testkit.Wait(t, "the member to begin", func() bool {
				state, err := ch.QueueDeclarePassive(q.name, false, false, false, false, nil)
				return err == nil && state.Consumers > 0
			})
			for _, msg := range msgs[returned:] {
				err = cmp.Or(err, ch.Publish("", q.name, true, false, amqp.Publishing{Body: msg.Value}))
				time.Sleep(time.Millisecond / 2) // only a steady stream has messages on their way at every moment
			}
			testkit.Wait(t, "every message", func() bool { return recorder.Done() == len(msgs) })
			return err
		})
		m.Stop()
		h := history.History{Published: published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.KeyOrder())
	}
}

// Such a queue serves no second consumer, so the member has to come back with a larger prefetch.
func TestALongReturnedListIsTakenFromASingleActiveConsumerQueue(t *testing.T) {
	t.Parallel()
	msgs, published := testkit.Events(4, 100)
	q := newQueue(t, amqp.Table{"x-queue-type": "quorum", "x-single-active-consumer": true}, msgs...)
	take(t, q.name, 300)
	take(t, q.name, 20)
	recorder := history.NewRecorder()
	cfg := q.config(testkit.Record(recorder, testkit.Succeed))
	cfg.Prefetch = 16
	testkit.Start(t, cfg)
	testkit.Wait(t, "every message", func() bool { return recorder.Done() == len(msgs) })
	h := history.History{Published: published, Attempts: recorder.Attempts()}
	testkit.Must(t, h.KeyOrder())
}
