// Package inbox makes a message's database effects happen exactly once.
//
// The handler gets a transaction, and its writes commit together with the
// message's id, which is under a unique index. A repeat finds its id, and is done
// without a call of the handler.
//
// Messages that wait at the same moment share a transaction. When that fails it
// is rolled back and they run again in smaller ones, until the one that fails is
// alone. So the handler may be called more than once for a message, and must have
// no effects but through its transaction.
//
// [New] is for a handler of single messages, [NewBatch] for one that writes many with
// one statement, and [NewRemote] for a handler in another process and any language.
package inbox

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/sqldb"
)

var errNoHandler = errors.New("inbox: it needs a database and a handler")

// A Handler applies one message within tx, which it must neither commit nor roll
// back. Its error means what a weir.Handler's does, and undoes its writes.
type Handler[Tx any] func(ctx context.Context, tx Tx, m *weir.Message) error

// JSON returns a Handler that decodes the body for apply, as [weir.JSON] does.
func JSON[Tx, T any](apply func(ctx context.Context, tx Tx, m *weir.Message, value T) error) Handler[Tx] {
	return func(ctx context.Context, tx Tx, m *weir.Message) error {
		return weir.JSON(func(ctx context.Context, m *weir.Message, value T) error { return apply(ctx, tx, m, value) })(ctx, m)
	}
}

// An Inbox is a handler with a record of what it has applied.
type Inbox[Tx any] struct {
	*table
	db      sqldb.DB[Tx]
	handler Handler[Tx]
	queue   queue[Tx]
}

// New checks cfg and returns an Inbox. It does no I/O. The table weir_inbox is
// made at the first message. To fence its writes too, pass a *fence.SQL as db.
func New[Tx any](db sqldb.DB[Tx], cfg Config, handler Handler[Tx]) (*Inbox[Tx], error) {
	if db == nil || handler == nil {
		return nil, errNoHandler
	}
	t, err := newTable(db, cfg)
	if err != nil {
		return nil, err
	}
	b := &Inbox[Tx]{table: t, db: db, handler: handler}
	b.queue = queue[Tx]{connections: t.cfg.Connections, maxSize: t.cfg.BatchSize, size: t.cfg.BatchSize, run: b.run}
	return b, nil
}

// Handle is a weir.Handler. It returns nil once the message's effects are
// committed, now or earlier. While the database is away it postpones.
func (b *Inbox[Tx]) Handle(ctx context.Context, m *weir.Message) error {
	id, err := ids.Of(m, b.cfg.ID)
	if err != nil {
		return err
	}
	w := &waiter[Tx]{
		ctx: ctx, id: id, term: lease.TermOf(ctx), limit: b.cfg.BatchSize,
		turns: make(chan turn[Tx]), results: make(chan error), done: make(chan error, 1), gone: make(chan struct{}),
	}
	b.queue.join(w)
	defer b.queue.leave(w)
	ended := ctx.Done()
	for {
		select {
		case t := <-w.turns:
			// The handler runs on this goroutine, so that a stuck handler is reported with its own stack.
			w.results <- b.call(ctx, t, m)
		case err := <-w.done:
			return err
		case <-ended:
			ended = nil
			b.queue.abandon(w)
		}
	}
}

// call runs the handler within a turn's transaction. It gives the handler a copy of m, since it may be called again.
func (b *Inbox[Tx]) call(ctx context.Context, t turn[Tx], m *weir.Message) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(t.ctx, cancel)()
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()
	return b.handler(ctx, t.tx, new(m.Clone()))
}
