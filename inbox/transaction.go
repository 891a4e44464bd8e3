package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/sqldb"
)

const (
	// A shared transaction gives up when its handlers have run for sharedPatience, so
	// that a slow message holds up only itself. It also holds the locks of many
	// messages, in no order, so it gives way rather than deadlock.
	sharedPatience = time.Second
	sharedLockWait = 50 * time.Millisecond

	pingTimeout = time.Second
)

var errGoexit = errors.New("the handler called runtime.Goexit")

// A transaction is the state of one try at a batch.
type transaction[Tx any] struct {
	batch   []*waiter[Tx]
	earlier map[*waiter[Tx]]int64 // the content of each id that was there already
	failed  *waiter[Tx]           // whose handler failed
	handled bool                  // a handler was called
}

// run tries one transaction for a batch, as queue.run describes.
func (b *Inbox[Tx]) run(ctx context.Context, batch []*waiter[Tx]) (again []*waiter[Tx], mayGrow bool) {
	t := transaction[Tx]{batch: batch}
	shared := len(batch) > 1
	err := b.prepare(ctx)
	if err == nil {
		b.pruner.Step(ctx)
	}
	start := time.Now()
	if err == nil {
		err = b.transact(ctx, &t)
	}

	if err != nil && t.handled && time.Since(start) > b.cfg.MaxIdle && b.db.Dialect() != sqldb.DialectSQLite {
		err = fmt.Errorf("%w (the server ends a transaction that is idle for %v; see inbox.Config.MaxIdle)", err, b.cfg.MaxIdle)
	}

	switch {
	case err == nil:
		for _, w := range batch {
			content, duplicate := t.earlier[w]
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
	case !t.handled, weir.OutcomeOf(err) == weir.OutcomeFailed && b.isAway(ctx):
		err = postpone(err)
	}
	batch[0].done <- err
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

// isAway reports whether the database fails a check, in which case a failure is not the message's fault.
func (b *Inbox[Tx]) isAway(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	return b.Check(ctx) != nil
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
	return b.db.Transact(ctx, limits, func(tx Tx, q sqldb.Querier) (err error) {
		if shared {
			defer time.AfterFunc(sharedPatience, abort).Stop()
		}
		if t.earlier, err = b.record(ctx, q, t.batch); err != nil {
			return err
		}
		for _, w := range t.batch {
			if _, duplicate := t.earlier[w]; duplicate {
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

// record inserts the ids before any handler runs, so that the same message in
// another transaction waits for this one's end. It returns those that were there.
func (b *Inbox[Tx]) record(ctx context.Context, q sqldb.Querier, batch []*waiter[Tx]) (earlier map[*waiter[Tx]]int64, err error) {
	owner := ids.NewOwner()
	all := make([]ids.ID, len(batch))
	for i, w := range batch {
		all[i] = w.id
	}
	n, err := ids.Insert(ctx, q, b.db.Dialect(), sqldb.Inbox, b.cfg.Group, owner, all, b.cfg.Retention)
	if err != nil || n == len(batch) {
		return nil, err
	}

	byHash := map[string]*waiter[Tx]{}
	for _, w := range batch {
		byHash[string(w.id.Hash[:])] = w
	}
	var hash []byte
	var content int64
	earlier = map[*waiter[Tx]]int64{}
	condition, args := ids.Among(b.cfg.Group, all)
	err = q.Query(ctx, "SELECT id, content FROM weir_inbox WHERE "+condition+" AND owner <> ?", append(args, owner),
		[]any{&hash, &content}, func() { earlier[byHash[string(hash)]] = content })
	if err == nil && n+len(earlier) != len(batch) {
		err = errors.New("an id was pruned while it was looked up")
	}
	return earlier, err
}
