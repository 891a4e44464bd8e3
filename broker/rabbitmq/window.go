package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/progress"
)

const (
	maxPrefetch = math.MaxUint16

	// receiveSize is the most deliveries that are passed on together.
	receiveSize = 256

	// gatherTimeout is how long to wait for a message that the queue had
	// counted, before asking whether it has expired since.
	gatherTimeout = time.Second
)

var errCancelled = errors.New("the broker cancelled the consumer; the queue was deleted, or its node is down")

// A window is a channel that consumes one queue: its consumers, the deliveries that they have
// brought, and the acknowledgements that make room for more. One goroutine at a time may use it.
type window struct {
	conn   *connection
	ch     *amqp.Channel
	queue  string
	spool  *spool
	closed chan *amqp.Error
	wake   chan struct{} // is nudged when there is something to collect

	consumers []*consumer // without the cancelled ones
	started   int         // consumers, ever
	receivers sync.WaitGroup

	lastTag  int64
	unacked  int
	ledger   *progress.Ledger
	finished []ticket // and not yet acknowledged
	lastAck  time.Time

	mu      sync.Mutex
	arrived []*arrival
	ended   bool // the broker has ended a consumer
}

// A consumer has one prefetch for its whole life, since AMQP cannot change that.
type consumer struct {
	window    *window
	name      string
	prefetch  int
	priority  int64
	began     time.Time
	unacked   int
	served    bool // it has had a delivery
	cancelled atomic.Bool
}

func (c *consumer) full() bool { return c.unacked >= c.prefetch }

// openWindow opens a channel for a queue. It has no consumer yet.
func openWindow(conn *connection, queue string, s *spool, wake chan struct{}) (*window, error) {
	ch, err := conn.openChannel()
	if err != nil {
		return nil, err
	}
	return &window{
		conn: conn, ch: ch, queue: queue, spool: s, wake: wake, ledger: progress.NewLedger(progress.Snapshot{}),
		closed: ch.NotifyClose(make(chan *amqp.Error, 1)),
	}, nil
}

// consume adds a consumer. The broker serves one with a lower priority only while all those above it are full.
func (w *window) consume(prefetch int, priority int64) error {
	w.started++
	// RabbitMQ 3 takes a channel's messages back consumer by consumer, in the order of their names. A
	// get counts as a consumer whose name is a number, and these sort before that.
	name := fmt.Sprintf(".weir-%09d", w.started)
	c := &consumer{window: w, name: name, prefetch: min(max(1, prefetch), maxPrefetch), priority: priority, began: time.Now()}
	return w.conn.call(func() error {
		if err := w.ch.Qos(c.prefetch, 0, false); err != nil {
			return err
		}
		deliveries, err := w.ch.Consume(w.queue, name, false, false, false, false, amqp.Table{"x-priority": priority})
		if err != nil {
			return err
		}
		w.consumers = append(w.consumers, c)
		w.receivers.Go(func() { w.receive(c, deliveries) })
		return nil
	})
}

// cancel stops deliveries to consumers. What they have can still be acknowledged. A quorum queue
// keeps that from everyone else if the connection's node dies, until the node is back.
func (w *window) cancel(consumers ...*consumer) error {
	for _, c := range slices.Clone(consumers) {
		c.cancelled.Store(true)
		w.consumers = slices.DeleteFunc(w.consumers, func(other *consumer) bool { return other == c })
		if err := w.conn.call(func() error { return w.ch.Cancel(c.name, false) }); err != nil {
			return err
		}
	}
	return nil
}

// cancelFull cancels the consumers that have nothing on its way to them. The broker's channel would
// return such messages by itself: ahead of the older ones that it has delivered, or to the back of the queue.
func (w *window) cancelFull() error {
	return w.cancel(slices.DeleteFunc(slices.Clone(w.consumers), func(c *consumer) bool { return !c.full() })...)
}

// receive moves a consumer's deliveries out of the client's buffer, which has no limit.
func (w *window) receive(c *consumer, deliveries <-chan amqp.Delivery) {
	for d := range deliveries {
		w.add(&arrival{Delivery: d, consumer: c})
		// Waking the owner once for all that have come saves it a round for each.
		w.receiveBuffered(c, deliveries)
		w.notify(false)
	}
	w.notify(!c.cancelled.Load())
}

// receiveBuffered adds the deliveries that the client has ready, up to receiveSize, without waiting.
func (w *window) receiveBuffered(c *consumer, deliveries <-chan amqp.Delivery) {
	for range receiveSize - 1 {
		select {
		case d, open := <-deliveries:
			if !open {
				return
			}
			w.add(&arrival{Delivery: d, consumer: c})
		default:
			return
		}
	}
}

// notify wakes the window's owner. ended says that the broker has ended a consumer.
func (w *window) notify(ended bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = w.ended || ended
	pause.Nudge(w.wake)
}

// wakeInstead changes the channel that is nudged, for another goroutine that takes the window over.
func (w *window) wakeInstead(wake chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wake = wake
}

// add keeps an arrival until collect takes it.
func (w *window) add(a *arrival) {
	w.spool.keep(a)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.arrived = append(w.arrived, a)
}

// collect appends what has arrived, in the order in which the broker sent it.
func (w *window) collect(into []*arrival) ([]*arrival, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended {
		return into, errCancelled
	}
	slices.SortFunc(w.arrived, func(a, b *arrival) int { return cmp.Compare(a.DeliveryTag, b.DeliveryTag) })
	n := 0
	// After a gap, another consumer's receiver is about to add what is missing.
	for ; n < len(w.arrived) && int64(w.arrived[n].DeliveryTag) == w.lastTag+1; n++ {
		w.lastTag++
		w.ledger.Read(w.lastTag)
		w.unacked++
		c := w.arrived[n].consumer
		c.unacked++
		c.served = true
	}
	into = append(into, w.arrived[:n]...)
	w.arrived = slices.Delete(w.arrived, 0, n)
	return into, nil
}

// await is collect after a wait for the next arrival, of up to the timeout.
func (w *window) await(ctx context.Context, into []*arrival, timeout time.Duration) ([]*arrival, error) {
	expired := time.After(timeout)
	for had := len(into); ; {
		var err error
		if into, err = w.collect(into); err != nil || len(into) > had {
			return into, err
		}
		select {
		case <-w.wake:
		case <-expired:
			return into, nil
		case <-ctx.Done():
			return into, ctx.Err()
		}
	}
}

// prefetch returns the prefetch of all consumers together.
func (w *window) prefetch() (sum int) {
	for _, c := range w.consumers {
		sum += c.prefetch
	}
	return sum
}

// full reports whether no consumer has room for another delivery.
func (w *window) full() bool {
	return !slices.ContainsFunc(w.consumers, func(c *consumer) bool { return !c.full() })
}

// gather collects until enough says so, or until the queue has nothing more to send, as when messages have expired.
func (w *window) gather(ctx context.Context, got []*arrival, enough func([]*arrival) bool) (_ []*arrival, err error) {
	for empty := false; !enough(got); {
		had := len(got)
		traffic := w.conn.filter.traffic.Load()
		if got, err = w.await(ctx, got, gatherTimeout); err != nil {
			return nil, err
		}
		if len(got) > had || w.conn.filter.traffic.Load()-traffic > maxFrame {
			empty = false
			continue
		}
		if empty {
			break
		}
		found, err := w.conn.inspectAsConsumer(ctx, w.ch, w.queue)
		if err != nil {
			return nil, err
		}
		empty = found.ready == 0
	}
	return got, nil
}

// awaitFewer reports whether the queue comes to list fewer consumers than so many, within the timeout.
func (w *window) awaitFewer(ctx context.Context, consumers int, timeout time.Duration) (bool, error) {
	for end := time.Now().Add(timeout); ; {
		late := time.Now().After(end)
		found, err := w.conn.inspectAsConsumer(ctx, w.ch, w.queue)
		if err != nil || found.consumers < consumers {
			return err == nil, err
		}
		if late || !pause.For(ctx, relayInterval/5) {
			return false, ctx.Err()
		}
	}
}
