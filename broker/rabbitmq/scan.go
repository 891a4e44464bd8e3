package rabbitmq

import (
	"cmp"
	"context"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// scan calls each for every letter, and renews those that were returned often. After an error it still lets the window
// fill, so that no such letter goes back without being renewed. For the same reason it acknowledges only what a
// cancelled consumer has had.
func (r *deadLetterReader) scan(ctx context.Context, each func(*broker.Message) error) (stopped error) {
	w := r.window
	filling, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(closeTimeout, cancel) })()
	for r.left > 0 && (stopped == nil || !w.full()) {
		if w.full() {
			if err := r.step(); err != nil {
				return err
			}
		}
		batch, err := w.gather(filling, nil, func(got []*arrival) bool { return len(got) > 0 })
		if err != nil {
			return err
		}
		if len(batch) == 0 { // another consumer has had the rest
			r.left = 0
		}
		oftenReturned := r.receive(batch, func(m *broker.Message) {
			stopped = cmp.Or(stopped, ctx.Err())
			if stopped == nil {
				stopped = each(m)
			}
		})
		if err := r.renew(ctx, oftenReturned); err != nil {
			return err
		}
	}
	err := cmp.Or(w.cancel(w.consumers...), w.acknowledge())
	r.complete = stopped == nil
	return cmp.Or(stopped, err)
}

// step replaces the window's consumer with one that takes the next letters.
func (r *deadLetterReader) step() error {
	w := r.window
	full := w.consumers[0]
	fitInMemory := 1 + stepBytes*r.seen/r.bytes
	prefetch := min(r.left, max(minGatherStep, r.seen/4), fitInMemory)
	if err := w.consume(prefetch, 0); err != nil {
		return err
	}
	return cmp.Or(w.cancel(full), w.acknowledge())
}

// receive calls pass for a batch's letters, and returns those that need a fresh copy. A reading that takes letters
// passes the copy when that arrives. Any other passes the original, and skips the copy.
func (r *deadLetterReader) receive(batch []*arrival, pass func(*broker.Message)) (oftenReturned []*arrival) {
	for _, a := range batch {
		r.seen++
		r.bytes += len(a.Body) + deliveryOverhead
		isOftenReturned := returnsOf(&a.Delivery) >= r.safeReturns
		if isOftenReturned {
			oftenReturned = append(oftenReturned, a)
		}
		if r.taking && isOftenReturned || !r.taking && a.Headers[copyHeader] == r.id {
			continue
		}
		r.left--
		pass(new(r.deadLetterOf(a.Delivery)))
	}
	return oftenReturned
}

// renew replaces letters with fresh copies, which have not been returned at all.
func (r *deadLetterReader) renew(ctx context.Context, oftenReturned []*arrival) error {
	if len(oftenReturned) == 0 {
		return nil
	}
	if err := r.copyLetters(ctx, oftenReturned, r.id); err != nil {
		return err
	}
	for i := range oftenReturned {
		oftenReturned[i].ticket().finish()
	}
	return nil
}

// copyLetters stores fresh copies at the end of the queue. A reading with this id passes over them.
func (r *deadLetterReader) copyLetters(ctx context.Context, letters []*arrival, id string) error {
	copies := make([]amqp.Publishing, len(letters))
	now := time.Now().UTC()
	for i := range letters {
		copies[i] = publishingOf(new(messageOf(r.queue, restored(letters[i].Delivery))))
		copies[i].Headers[copyHeader] = id
		if _, moved := copies[i].Headers[broker.HeaderMovedAt]; !moved {
			copies[i].Headers[broker.HeaderMovedAt] = now.Add(time.Duration(i)).Format(time.RFC3339Nano)
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), returnTimeout)
	defer cancel()
	return r.broker.publish(ctx, r.queue, copies)
}
