package inbox

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/sqldb"
)

const (
	// A shared transaction gives up when its handlers have run for sharedPatience, so
	// that a slow message holds up only itself. It also holds the locks of many
	// messages, in no order, so it gives way rather than deadlock.
	sharedPatience = time.Second
	sharedLockWait = 50 * time.Millisecond
)

var errGoexit = errors.New("the handler called runtime.Goexit")

// A transaction is the state of one try at a batch.
type transaction[Tx any] struct {
	batch   []*waiter[Tx]
	earlier contents    // the ids that were there already
	failed  *waiter[Tx] // whose handler failed
	handled bool        // a handler was called
}

// run tries one transaction for a batch, as queue.run describes.
func (b *Inbox[Tx]) run(ctx context.Context, batch []*waiter[Tx]) (again []*waiter[Tx], mayGrow bool) {
	t := transaction[Tx]{batch: batch}
	shared := len(batch) > 1
	err := b.tend(ctx)
	start := time.Now()
	if err == nil {
		err = b.transact(ctx, &t)
	}

	switch {
	case err == nil:
		for _, w := range batch {
			content, duplicate := t.earlier[w.id.Hash]
			err := w.id.Match(content)
			if duplicate && err == nil {
				b.duplicates.Add(1)
			}
			w.done <- err
		}
		return nil, time.Since(start) < sharedPatience/4
	case shared:
		// The failure may be a neighbour's doing, so it counts only for a message alone.
		for _, w := range batch {
			w.limit = (len(batch) + 1) / 2
			if w == t.failed {
				w.limit = 1
			}
		}
		return slices.DeleteFunc(slices.Clone(batch), (*waiter[Tx]).isGone), false
	}
	batch[0].done <- b.outcomeOf(ctx, err, t.handled, start)
	return nil, false
}

// isGone reports whether the waiter's Handle has ended.
func (w *waiter[Tx]) isGone() bool {
	select {
	case <-w.gone:
		return true
	default:
		return false
	}
}

// transact records the batch's ids, and gives each waiter with a new id its turn, all in one transaction.
func (b *Inbox[Tx]) transact(ctx context.Context, t *transaction[Tx]) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	limits := sqldb.Limits{MaxIdle: b.cfg.MaxIdle}
	shared := len(t.batch) > 1
	if shared {
		limits.MaxLockWait = sharedLockWait
	}
	all := make([]ids.ID, len(t.batch))
	for i, w := range t.batch {
		all[i] = w.id
	}
	return b.db.Transact(ctx, limits, func(tx Tx, q sqldb.Querier) (err error) {
		if shared {
			defer time.AfterFunc(sharedPatience, abort).Stop()
		}
		if t.earlier, err = b.record(ctx, q, all); err != nil {
			return err
		}
		for _, w := range t.batch {
			if _, duplicate := t.earlier[w.id.Hash]; duplicate {
				continue
			}
			if err := errors.Join(w.ctx.Err(), ctx.Err()); err != nil {
				return err
			}
			t.handled = true
			w.turns <- turn[Tx]{ctx, tx}
			select {
			case err = <-w.results:
			case <-w.gone:
				err = errGoexit
			}
			if err == nil && shared {
				err = errors.Join(ctx.Err(), b.db.Dialect().AssertOpen(ctx, q))
			}
			if err != nil {
				t.failed = w
				return err
			}
		}
		return nil
	})
}
