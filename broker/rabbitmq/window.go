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

	// ackInterval is the least time between acknowledgements while the window has room. The
	// broker does as much for one that covers a few messages as for one that covers hundreds.
	ackInterval = 4 * time.Millisecond

	// A channel stays open for between these times after its last acknowledgement.
	minAckWait = 200 * time.Millisecond
	maxAckWait = 3 * time.Second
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

// A ticket is what it takes to acknowledge a delivery. It is tied to its channel, so it can never settle a message of another.
type ticket struct {
	consumer *consumer
	tag      int64
}

func (a *arrival) ticket() ticket { return ticket{a.consumer, int64(a.DeliveryTag)} }

// finish readies the delivery for its window's next acknowledgement.
func (t ticket) finish() {
	w := t.consumer.window
	w.ledger.Finish(t.tag)
	w.finished = append(w.finished, t)
}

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
		for more, n := true, 1; more && n < receiveSize; n++ {
			select {
			case d, more = <-deliveries:
				if more {
					w.add(&arrival{Delivery: d, consumer: c})
				}
			default:
				more = false
			}
		}
		w.notify(false)
	}
	w.notify(!c.cancelled.Load())
}

func (w *window) notify(ended bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ended = w.ended || ended
	pause.Nudge(w.wake)
}

// wakeInstead is for another goroutine that takes the window over.
func (w *window) wakeInstead(wake chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.wake = wake
}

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

// await is collect after a wait for the next arrival, of up to patience.
func (w *window) await(ctx context.Context, into []*arrival, patience time.Duration) ([]*arrival, error) {
	timeout := time.After(patience)
	for had := len(into); ; {
		var err error
		if into, err = w.collect(into); err != nil || len(into) > had {
			return into, err
		}
		select {
		case <-w.wake:
		case <-timeout:
			return into, nil
		case <-ctx.Done():
			return into, ctx.Err()
		}
	}
}

// prefetch is that of all consumers together.
func (w *window) prefetch() (sum int) {
	for _, c := range w.consumers {
		sum += c.prefetch
	}
	return sum
}

func (w *window) full() bool {
	return !slices.ContainsFunc(w.consumers, func(c *consumer) bool { return !c.full() })
}

// ackDelay is how long acknowledgements should still gather.
func (w *window) ackDelay() time.Duration {
	if len(w.finished) == 0 || 2*w.unacked >= w.prefetch() {
		return 0
	}
	return ackInterval - time.Since(w.lastAck)
}

// acknowledge sends one frame for all that is finished below the oldest
// unfinished delivery, and then one for each of the rest. In that order a cut
// never leaves a message unacknowledged behind a later one of its key.
func (w *window) acknowledge() error {
	if w == nil || len(w.finished) == 0 {
		return nil
	}
	w.lastAck = time.Now()
	var run int64
	oldest := w.ledger.Position()
	for _, t := range w.finished {
		t.consumer.unacked--
		if t.tag < oldest {
			run = max(run, t.tag)
		}
	}
	var err error
	if run > 0 {
		err = w.ch.Ack(uint64(run), true)
	}
	for _, t := range w.finished {
		if t.tag > oldest && err == nil {
			err = w.ch.Ack(uint64(t.tag), false)
		}
	}
	w.unacked -= len(w.finished)
	w.finished = w.finished[:0]
	return err
}

// close hands back what is unfinished, in order. A nack could send it to the
// back of the queue.
func (w *window) close(ctx context.Context) error {
	if w == nil {
		return nil
	}
	err := w.awaitAcks(ctx)
	if err == nil {
		err = w.conn.call(w.ch.Close)
	}
	if err == nil {
		w.receivers.Wait()
	}
	return err
}

// awaitAcks waits until the queue has the acknowledgements.
//
// When a quorum queue is busy, the broker's channel keeps them back until earlier ones are in the
// queue's log, and forgets them if it closes. AMQP has no receipt for them. A window that has
// filled again is one, and where the queue has too few messages for that, a short wait has to do.
func (w *window) awaitAcks(ctx context.Context) error {
	for time.Since(w.lastAck) < maxAckWait {
		waited := time.Since(w.lastAck) >= minAckWait
		// What is acknowledged for a cancelled consumer brings no deliveries.
		if w.full() && (waited || w.started == len(w.consumers)) {
			return nil
		}
		if waited {
			found, err := w.conn.inspect(w.ch, w.queue)
			if err != nil || found.certain() && found.ready == 0 {
				return err
			}
		}
		if _, err := w.await(ctx, nil, minAckWait/4); err != nil {
			return err
		}
	}
	return nil
}
