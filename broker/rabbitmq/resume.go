package rabbitmq

import (
	"cmp"
	"context"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// gatherPatience is how long to wait for a message that the queue had
	// counted, before asking whether it has expired since.
	gatherPatience = time.Second

	minGatherStep   = 64
	gatherStepBytes = 16 << 20
)

// resume delivers, in their first order, the messages that earlier claims left.
//
// A quorum queue keeps returned messages in a list of their own, serves it first,
// and appends to it. If a consumer takes part of that list and ends, its part
// goes behind the rest. But an earlier message has then been returned more often
// than any later one that is now ahead of it. So a claim first takes the whole
// list, which is no longer than its last owner's window, and sorts by that count.
func (c *claim) resume(ctx context.Context, found counts) error {
	// What is on the shelf is older than anything in the queue.
	shelved, err := c.shelf.gather(ctx, found.shelved, false)
	if err != nil {
		return err
	}
	taken, err := c.main.gather(ctx, found.waiting, true)
	if err != nil {
		return err
	}
	for _, list := range [][]amqp.Delivery{shelved, taken} {
		slices.SortStableFunc(list, func(a, b amqp.Delivery) int { return cmp.Compare(returnsOf(&b), returnsOf(&a)) })
	}

	if len(taken) > 0 && c.needsShelf(&taken[0]) {
		n := len(taken)
		for returnsOf(&taken[n-1]) == 0 {
			n--
		}
		if moved, err := c.shelve(ctx, c.main, taken[:n]); err != nil {
			return err
		} else if moved {
			again, err := c.shelf.gather(ctx, n, false)
			if err != nil {
				return err
			}
			shelved, taken = append(shelved, again...), taken[n:]
		}
	}
	c.deliver(c.shelf, shelved)
	c.deliver(c.main, taken)
	return nil
}

// gather takes n deliveries, or with untilFresh stops at the first that was
// never returned. It grows the window in steps, since whatever it takes beyond
// the list adds to the next owner's.
func (w *window) gather(ctx context.Context, n int, untilFresh bool) (got []amqp.Delivery, err error) {
	bytes, empty := 0, false
	silence := time.NewTimer(gatherPatience)
	defer silence.Stop()
	for len(got) < n && err == nil {
		if w.full() {
			step := n - len(got)
			if untilFresh {
				step = min(max(minGatherStep, len(got)/2), 1+gatherStepBytes*len(got)/(1+bytes))
			}
			err = w.resize(step)
			continue
		}
		silence.Reset(gatherPatience)
		select {
		case d, ok := <-w.deliveries:
			if !ok {
				return nil, errCancelled
			}
			w.received(d.DeliveryTag)
			if got, bytes, empty = append(got, d), bytes+len(d.Body), false; untilFresh && returnsOf(&d) == 0 {
				return got, nil
			}
		case <-silence.C:
			if empty {
				return got, nil
			}
			var state amqp.Queue
			state, err = inspect(w.ch, w.queue)
			empty = state.Messages == 0
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return got, err
}
