package rabbitmq

import (
	"fmt"
	"math"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/progress"
)

const (
	// fillWait is how long acknowledgements are kept back so that the window can
	// fill, and fillRetry how soon that is tried again when it did not.
	fillWait  = 25 * time.Millisecond
	fillRetry = time.Second

	// gatherTime is the least time between acknowledgements while the window has room. The
	// broker does as much for one that covers a few messages as for one that covers hundreds.
	gatherTime = 4 * time.Millisecond

	// maxConsumers bounds the cancelled consumers that still have messages. When
	// the channel closes, a quorum queue takes their messages back consumer by
	// consumer, in the order of an Erlang map, which is sorted up to 32 keys.
	// From manyConsumers on, the rest are kept for doubling the window.
	maxConsumers  = 32
	manyConsumers = 20

	// A channel stays open for between these times after its last acknowledgement.
	minAckWait = 200 * time.Millisecond
	maxAckWait = 1500 * time.Millisecond
)

// A window is a channel's prefetch, and the acknowledgements that free it.
//
// A prefetch is fixed when a consumer starts, so a new size takes a new
// consumer. That is safe only while the window is full: a quorum queue puts
// back, out of order, any delivery that crosses a cancel on the wire.
type window struct {
	ch         *amqp.Channel
	queue      string
	ordered    bool
	receipts   int64 // added to its delivery tags
	closed     chan *amqp.Error
	deliveries <-chan amqp.Delivery

	prefetch  int
	started   int        // consumers, ever
	consumers []consumer // the current one, last, and older ones with messages
	lastTag   int64
	unacked   int

	ledger   *progress.Ledger
	finished []int64 // and not yet acknowledged
	lastAck  time.Time

	fillBy, fillAgain time.Time
}

type consumer struct {
	name     string
	firstTag int64
	unacked  int
}

func openWindow(conn *connection, queue string, prefetch int, ordered bool) (*window, error) {
	ch, err := conn.Channel()
	if err != nil {
		return nil, err
	}
	w := &window{
		ch: ch, queue: queue, ordered: ordered, ledger: progress.NewLedger(progress.Snapshot{}),
		closed: ch.NotifyClose(make(chan *amqp.Error, 1)),
	}
	return w, w.resize(prefetch)
}

func (w *window) current() *consumer { return &w.consumers[len(w.consumers)-1] }
func (w *window) full() bool         { return w.current().unacked >= w.prefetch }

func (w *window) received(tag uint64) {
	w.lastTag = int64(tag)
	w.ledger.Read(w.lastTag)
	w.current().unacked++
	w.unacked++
}

// resize starts the new consumer before it cancels the old one. So the queue is
// never without one, which would delete an auto-delete queue and let a standby in.
func (w *window) resize(prefetch int) error {
	w.prefetch = min(prefetch, math.MaxUint16)
	if err := w.ch.Qos(w.prefetch, 0, false); err != nil {
		return err
	}
	w.started++
	name := fmt.Sprintf("weir-%09d", w.started) // RabbitMQ 3 orders consumers by name
	deliveries, err := w.ch.Consume(w.queue, name, false, false, false, false, nil)
	if err == nil && len(w.consumers) > 0 {
		err = w.ch.Cancel(w.current().name, false)
	}
	w.deliveries = deliveries
	w.consumers = append(w.consumers, consumer{name: name, firstTag: w.lastTag + 1})
	return err
}

// close hands back what is unfinished, in order. A nack could send it to the
// back of the queue.
//
// When a quorum queue is busy, the broker's channel keeps acknowledgements back
// until earlier ones are in the queue's log, and forgets them if it closes.
// AMQP has no receipt for them. A window that has filled again is one, and
// where the queue has too few messages for that, a short wait has to do.
func (w *window) close() error {
	if w == nil {
		return nil
	}
	for wait := minAckWait - time.Since(w.lastAck); time.Since(w.lastAck) < maxAckWait; wait = minAckWait / 4 {
		for timeout := time.After(wait); timeout != nil; {
			select {
			case d, ok := <-w.deliveries:
				if !ok {
					return amqp.ErrClosed
				}
				w.received(d.DeliveryTag)
			case <-timeout:
				timeout = nil
			}
		}
		if state, err := inspect(w.ch, w.queue); err != nil || state.Messages == 0 || w.full() {
			break
		}
	}
	return w.ch.Close()
}

// follow resizes the window when it is far from what the credit asks for. It
// returns how long to keep acknowledgements back, so that it can or so that they gather.
func (w *window) follow(credit broker.Credit) (hold time.Duration, err error) {
	size, change := w.target(credit)
	now := time.Now()
	switch {
	case !change:
	case w.full():
		err = w.resize(size)
	case len(w.finished) == 0 || now.Before(w.fillAgain):
	case w.fillBy.IsZero():
		w.fillBy = now.Add(fillWait)
		return fillWait, nil
	case now.Before(w.fillBy):
		return w.fillBy.Sub(now), nil
	default:
		w.fillAgain = now.Add(fillRetry)
	}
	if w.fillBy = (time.Time{}); err == nil && len(w.finished) > 0 && 2*w.unacked < w.prefetch {
		hold = gatherTime - now.Sub(w.lastAck)
	}
	return hold, err
}

func (w *window) target(credit broker.Credit) (size int, change bool) {
	if credit.Want == 0 || w.ordered && len(w.consumers) >= maxConsumers {
		return 0, false
	}
	// What is held now stays with the old consumers, on top of the new window.
	held := w.ledger.Unfinished()
	size = min(credit.Want, credit.Max-held, math.MaxUint16)
	reach := w.unacked - w.current().unacked + w.prefetch
	worthwhile := size >= min(credit.Want, max(1, credit.Max/16)) && held+size > reach
	exact := credit.Max <= credit.Want

	switch {
	case w.ordered && len(w.consumers) >= manyConsumers:
		return size, 2*credit.Want >= 3*reach && worthwhile && size >= w.prefetch
	case 2*credit.Want >= 3*reach, exact && credit.Want > reach:
		return size, worthwhile
	case w.prefetch > 1 && (4*credit.Want < w.prefetch || 2*w.prefetch > 3*credit.Max):
		return max(1, size), true
	}
	return 0, false
}

func (w *window) finish(tag int64) {
	w.ledger.Finish(tag)
	w.finished = append(w.finished, tag)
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
	for _, tag := range w.finished {
		i := len(w.consumers) - 1
		for w.consumers[i].firstTag > tag {
			i--
		}
		w.consumers[i].unacked--
		if tag < oldest {
			run = max(run, tag)
		}
	}
	current := w.current().name
	w.consumers = slices.DeleteFunc(w.consumers, func(c consumer) bool { return c.unacked == 0 && c.name != current })

	var err error
	if run > 0 {
		err = w.ch.Ack(uint64(run), true)
	}
	for _, tag := range w.finished {
		if tag > oldest && err == nil {
			err = w.ch.Ack(uint64(tag), false)
		}
	}
	w.unacked -= len(w.finished)
	w.finished = w.finished[:0]
	return err
}
