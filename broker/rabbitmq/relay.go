package rabbitmq

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/internal/base/pause"
)

// A relay moves an ordered queue's messages to the shelf, while the queue lists a lost consumer.
//
// When a node returns, a quorum queue revives the consumers that were lost with it. It sends each a full prefetch,
// finds a moment later that it is dead, and takes those messages back. A live consumer that
// is served in between gets newer messages first, with nothing to show that.
//
// The relay's consumer has the higher priority and a large prefetch. While that has room, a revived consumer gets
// nothing. Once it may have been full, each acknowledgement brings messages that can be too new, so those are held back
// before they go to the shelf. The shelf needs no such care, since its consumer always has room.
type relay struct {
	claim  *claim
	window *window
	lost   int // consumers that the queue lists
	ready  int // at the last look

	// batch is what has arrived and is not on the shelf yet, oldest first.
	batch     []*arrival
	shelvedAt time.Time

	// suspectAt is the last look at which a revived consumer may have been taking messages.
	suspectAt time.Time
	holdback  *holdback

	// probe is the consumer that the queue counts for each get, until that message is acknowledged.
	probe *consumer

	wanted atomic.Bool
	stop   context.CancelFunc
}

// A holdback keeps the batch back for as long as a revived consumer can last. If none goes in that time, none had older messages.
type holdback struct {
	ends time.Time

	// proven is how many of the batch had room in the window all along.
	proven int

	// short says that the queue's count has shown messages to be missing.
	short bool
}

// A relayResult says how many lost consumers the queue still lists.
type relayResult struct {
	lost int
	err  error
}

const (
	relayInterval = 100 * time.Millisecond

	// revivalTimeout is far longer than a revived consumer lasts. Messages that are missing for longer have expired.
	revivalTimeout = 3 * time.Second

	// A relay's prefetch is at most maxRelayPrefetch, and is meant to bring at most relaySpools times what a spool keeps in memory.
	maxRelayPrefetch = 8192
	relaySpools      = 8

	// arrivalOverhead is about what an arrival takes beside its body.
	arrivalOverhead = 1 << 10
)

// ask says whether the Consumer has room for another batch.
func (r *relay) ask(wanted bool) {
	was := r.wanted.Swap(wanted)
	if wanted && !was {
		pause.Nudge(r.window.wake)
	}
}

// run moves batches to the shelf. It returns when waiting ends, or when the queue has to be opened again. A step that
// has begun runs on until ctx ends.
func (r *relay) run(ctx, waiting context.Context) error {
	w := r.window
	for {
		asked := time.Now()
		gone, err := r.look(ctx)
		if err != nil {
			return err
		}
		if gone || !isOldestFirst(r.batch) {
			return r.finish(ctx)
		}
		if r.holdback != nil && asked.After(r.holdback.ends) {
			r.holdback = nil
		}
		unacknowledged := len(w.finished) > 0
		switch {
		case r.holdback != nil:
			pause.For(ctx, relayInterval)
			err = ctx.Err()
		case unacknowledged && r.caughtUp():
			err = w.acknowledge()
		case waiting.Err() != nil:
			return nil
		case unacknowledged && r.ready < len(w.finished):
			err = r.takeRest()
		case len(r.batch) > 0 && (unacknowledged || r.wanted.Swap(false)):
			err = r.shelve(ctx)
		case unacknowledged && w.full() && r.countsAreSteady():
			err = r.takeWindow(ctx)
		default:
			select {
			case <-w.wake:
			case <-time.After(relayInterval):
			case <-waiting.Done():
			}
		}
		if err != nil {
			return err
		}
	}
}

// look collects what has arrived, and reports whether a lost consumer has come and gone.
func (r *relay) look(ctx context.Context) (gone bool, err error) {
	w := r.window
	found, err := w.conn.inspectAsConsumer(ctx, w.ch, w.queue)
	if err != nil {
		return false, err
	}
	if r.batch, err = w.collect(r.batch); err != nil {
		return false, err
	}
	fell := found.ready < r.ready
	r.ready = found.ready
	// A revived consumer takes what is ready, and then each new message until it is full.
	if fell || r.ready == 0 && !r.caughtUp() {
		r.suspectAt = time.Now()
	}
	gone = found.consumers < r.lost+1+r.probe.unacked
	if gone {
		r.lost--
	}
	return gone, nil
}

// caughtUp reports whether the window has so much room that it cannot fill before an acknowledgement takes effect.
func (r *relay) caughtUp() bool {
	return r.ready == 0 && 2*r.window.unacked <= r.window.prefetch()
}

// countsAreSteady reports whether any consumer that has been seen to take messages would be gone
// by now. Counts that keep falling for longer than that are those of a queue whose messages expire.
func (r *relay) countsAreSteady() bool {
	return time.Since(r.suspectAt) > revivalTimeout || time.Since(r.shelvedAt) > 2*revivalTimeout
}

// shelve copies the batch to the shelf.
func (r *relay) shelve(ctx context.Context) error {
	err := r.claim.shelve(ctx, r.batch)
	r.batch = nil
	r.shelvedAt = time.Now()
	return err
}

// takeRest acknowledges what is on the shelf, which brings all that the queue has ready.
func (r *relay) takeRest() error {
	w := r.window
	room := max(0, w.prefetch()-w.unacked)
	r.holdback = &holdback{ends: time.Now().Add(revivalTimeout), proven: len(r.batch) + room}
	r.ready = 0
	return w.acknowledge()
}

// takeWindow acknowledges the whole window, which brings the next one from a backlog that is deeper still.
//
// A get says how many messages were ready at its own place in the queue's log. The channel puts it there
// right behind the acknowledgement, so whatever is missing by then was taken before the new window.
func (r *relay) takeWindow(ctx context.Context) error {
	w := r.window
	expected := r.ready
	if err := w.acknowledge(); err != nil {
		return err
	}
	var last amqp.Delivery
	var got bool
	err := w.conn.call(func() (err error) {
		last, got, err = w.ch.Get(w.queue, false)
		return err
	})
	if err != nil {
		return err
	}
	r.ready = int(last.MessageCount)
	if !got || w.prefetch()+1+r.ready < expected {
		r.holdback = &holdback{ends: time.Now().Add(revivalTimeout), short: expected > w.prefetch()}
	}
	if !got {
		return nil
	}
	w.add(&arrival{Delivery: last, consumer: r.probe})
	batch, err := w.gather(ctx, nil, func(batch []*arrival) bool { return len(batch) > w.prefetch() })
	if err != nil {
		return err
	}
	// The get's answer overtakes the window's deliveries.
	if i := slices.IndexFunc(batch, func(a *arrival) bool { return a.consumer == r.probe }); i >= 0 {
		probed := batch[i]
		batch = append(slices.Delete(batch, i, i+1), probed)
	}
	r.batch = batch
	return nil
}

// finish ends the relay once a revived consumer's messages are back in the queue. It shelves the part of the batch that
// is older than those, which would otherwise go behind them. The rest is handed back, and sorted with them.
func (r *relay) finish(ctx context.Context) (err error) {
	if r.holdback == nil {
		if !isOldestFirst(r.batch) {
			return nil
		}
		return r.shelve(ctx)
	}
	var older bool
	if r.batch, older, err = r.window.filledFirst(ctx, r.batch); err != nil {
		return err
	}
	if r.holdback.short || !older {
		r.batch = r.batch[:min(r.holdback.proven, len(r.batch))]
	}
	return r.shelve(ctx)
}

// filledFirst collects arrivals, and reports whether the window was served before a revived consumer was. It is called
// when such a consumer has gone, soon after the window was given room for all that was ready. If the window has not
// filled again, that consumer can only have been served first.
func (w *window) filledFirst(ctx context.Context, got []*arrival) (_ []*arrival, filled bool, err error) {
	found, err := w.conn.inspectAsConsumer(ctx, w.ch, w.queue)
	if err != nil || found.ready == 0 {
		return got, false, err
	}
	got, err = w.gather(ctx, got, func([]*arrival) bool { return w.full() })
	return got, isOldestFirst(got), err
}
