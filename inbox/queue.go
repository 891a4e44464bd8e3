package inbox

import (
	"context"
	"slices"
	"sync"

	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/lease"
)

// A waiter is one call of Handle.
type waiter[Tx any] struct {
	ctx  context.Context
	id   ids.ID
	term *lease.Term

	turns   chan turn[Tx]
	results chan error    // of each turn
	done    chan error    // what Handle returns
	gone    chan struct{} // closed when Handle ends, even by runtime.Goexit

	limit int    // the largest transaction that it may join
	abort func() // ends the one that it is in; under the queue's lock
}

// A turn asks a waiter to call the handler.
type turn[Tx any] struct {
	ctx context.Context
	tx  Tx
}

// A queue groups waiters into transactions. Each of its goroutines ends when no
// waiter is left.
type queue[Tx any] struct {
	connections, maxSize int

	// run tries one transaction. It answers the waiters, or returns those that must
	// run again. It reports whether a larger one would have done as well.
	run func(ctx context.Context, batch []*waiter[Tx]) (again []*waiter[Tx], mayGrow bool)

	mu      sync.Mutex
	waiting []*waiter[Tx]
	callers int // calls of Handle that are under way
	runners int // goroutines in serve

	// size is halved when a shared transaction fails, and grows by one when it does
	// not. It settles where failures and lock conflicts waste little work.
	size int
}

// join queues a waiter for a transaction.
func (q *queue[Tx]) join(w *waiter[Tx]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, w)
	q.callers++
	q.addRunner()
}

// leave is called when a waiter's Handle ends.
func (q *queue[Tx]) leave(w *waiter[Tx]) {
	close(w.gone)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.callers--
}

// addRunner starts another goroutine, if there are waiters and a free connection. It needs the lock.
func (q *queue[Tx]) addRunner() {
	if len(q.waiting) > 0 && q.runners < q.connections {
		q.runners++
		go q.serve()
	}
}

// abandon answers a waiter whose context has ended, or aborts the transaction that it is in.
func (q *queue[Tx]) abandon(w *waiter[Tx]) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if i := slices.Index(q.waiting, w); i >= 0 {
		q.waiting = slices.Delete(q.waiting, i, i+1)
		w.done <- postpone(w.ctx.Err())
	} else {
		w.abort()
	}
}

// serve runs one transaction after another, until no waiter is left.
func (q *queue[Tx]) serve() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) > 0 {
		batch := q.take()
		ctx, abort := context.WithCancel(context.WithoutCancel(batch[0].ctx))
		for _, w := range batch {
			w.abort = abort
		}
		q.addRunner()
		q.mu.Unlock()
		again, mayGrow := q.run(ctx, batch)
		abort()
		q.mu.Lock()

		if len(again) > 0 {
			q.size = max(1, min(q.size, len(batch)/2))
		} else if mayGrow {
			q.size = min(q.size+1, q.maxSize)
		}
		again = slices.DeleteFunc(again, func(w *waiter[Tx]) bool {
			err := w.ctx.Err()
			if err != nil {
				w.done <- postpone(err)
			}
			return err != nil
		})
		q.waiting = slices.Insert(q.waiting, 0, again...)
	}
	q.runners--
}

// take removes the waiters for the next transaction. It leaves the other connections their share. A transaction has
// one lease token, and each id once.
func (q *queue[Tx]) take() (batch []*waiter[Tx]) {
	size := min(q.size, (q.callers+q.connections-1)/q.connections)
	first := q.waiting[0]
	taken := map[[len(ids.ID{}.Hash)]byte]bool{}
	q.waiting = slices.DeleteFunc(q.waiting, func(w *waiter[Tx]) bool {
		if len(batch) >= min(size, w.limit) || w.term != first.term || taken[w.id.Hash] {
			return false
		}
		batch = append(batch, w)
		size = min(size, w.limit)
		taken[w.id.Hash] = true
		return true
	})
	return batch
}
