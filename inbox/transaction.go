package inbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ids"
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

// A try is one transaction.
type try[Tx any] struct {
	batch   []*waiter[Tx]
	earlier map[*waiter[Tx]]int64 // the content of each id that was there already
	culprit *waiter[Tx]           // whose handler failed
	handled bool                  // a handler was called
}

func (b *Inbox[Tx]) run(ctx context.Context, batch []*waiter[Tx]) (again []*waiter[Tx], roomy bool) {
	t, shared := try[Tx]{batch: batch}, len(batch) > 1
	err := b.prepare(ctx)
	if err == nil {
		b.pruner.Step(ctx)
	}
	start := time.Now()
	if err == nil {
		err = b.transact(ctx, &t)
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
			if w.limit = (len(batch) + 1) / 2; w == t.culprit {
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

func (w *waiter[Tx]) isGone() bool {
	select {
	case <-w.gone:
		return true
	default:
		return false
	}
}

func (b *Inbox[Tx]) isAway(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	return b.Check(ctx) != nil
}

func (b *Inbox[Tx]) transact(ctx context.Context, t *try[Tx]) error {
	ctx, abort := context.WithCancel(ctx)
	defer abort()
	limits, shared := sqldb.Limits{MaxIdle: b.cfg.MaxIdle}, len(t.batch) > 1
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
				t.culprit = w
				return err
			}
		}
		return nil
	})
}

// record inserts the ids before any handler runs, so that the same message in
// another transaction waits for this one's end. It returns those that were there.
func (b *Inbox[Tx]) record(ctx context.Context, q sqldb.Querier, batch []*waiter[Tx]) (earlier map[*waiter[Tx]]int64, err error) {
	// In one order, so that two such inserts cannot deadlock.
	batch = slices.SortedFunc(slices.Values(batch), func(a, b *waiter[Tx]) int { return bytes.Compare(a.id.Hash[:], b.id.Hash[:]) })
	dialect, owner := b.db.Dialect(), ids.NewOwner()
	args := make([]any, 0, 4*len(batch))
	for _, w := range batch {
		args = append(args, b.cfg.Group, w.id.Hash[:], w.id.Content, owner)
	}
	values := list(fmt.Sprintf("(?, ?, ?, ?, %s + %d)", dialect.Now(), b.cfg.Retention.Milliseconds()), len(batch))
	n, err := q.Exec(ctx, dialect.InsertNew("weir_inbox (grp, id, content, owner, expires_ms) VALUES "+values), args...)
	if err != nil || int(n) == len(batch) {
		return nil, err
	}

	args, byID := append(args[:0], b.cfg.Group, owner), map[string]*waiter[Tx]{}
	for _, w := range batch {
		args, byID[string(w.id.Hash[:])] = append(args, w.id.Hash[:]), w
	}
	var id []byte
	var content int64
	earlier = map[*waiter[Tx]]int64{}
	err = q.Query(ctx, "SELECT id, content FROM weir_inbox WHERE grp = ? AND owner <> ? AND id IN ("+list("?", len(batch))+")",
		args, []any{&id, &content}, func() { earlier[byID[string(id)]] = content })
	if err == nil && int(n)+len(earlier) != len(batch) {
		err = errors.New("an id was pruned while it was looked up")
	}
	return earlier, err
}

func list(item string, n int) string { return item + strings.Repeat(", "+item, n-1) }
