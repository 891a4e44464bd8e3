package rabbitmq

import (
	"context"
	"time"
)

const (
	// ackInterval is the least time between acknowledgements while the window has room. The
	// broker does as much for one that covers a few messages as for one that covers hundreds.
	ackInterval = 4 * time.Millisecond

	// A channel stays open for between these times after its last acknowledgement.
	minAckWait = 200 * time.Millisecond
	maxAckWait = 3 * time.Second
)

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
			if err != nil || found.reliable() && found.ready == 0 {
				return err
			}
		}
		if _, err := w.await(ctx, nil, minAckWait/4); err != nil {
			return err
		}
	}
	return nil
}
