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
package inbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/sqldb"
)

// Defaults of Config.
const (
	DefaultConnections = 4
	DefaultBatchSize   = 100
	DefaultRetention   = ids.DefaultRetention
)

const maxBatchSize = 1000

// A Handler applies one message within tx, which it must neither commit nor roll
// back. Its error means what a weir.Handler's does, and undoes its writes.
type Handler[Tx any] func(ctx context.Context, tx Tx, m *weir.Message) error

// JSON returns a Handler that decodes the body for apply, as [weir.JSON] does.
func JSON[Tx, T any](apply func(ctx context.Context, tx Tx, m *weir.Message, value T) error) Handler[Tx] {
	return func(ctx context.Context, tx Tx, m *weir.Message) error {
		return weir.JSON(func(ctx context.Context, m *weir.Message, value T) error { return apply(ctx, tx, m, value) })(ctx, m)
	}
}

// Config describes an Inbox. It needs a Group.
type Config struct {
	// Group is whom the ids are kept for; as a rule, the Consumer's group.
	Group string

	// ID takes a business key, so that a message which is published twice is also
	// applied once. Default the message's own id. Each topic has its own ids.
	ID weir.Field

	// Retention is how long an id is kept, by the database's clock. Default 14 days.
	Retention time.Duration

	// Connections is how many transactions are open at once, and so how many
	// handlers run. Default 4, and on SQLite 1.
	Connections int

	// BatchSize is the most messages in a transaction, up to 1,000. A transaction
	// takes those that wait, and never waits to fill. Default 100.
	BatchSize int

	// MaxIdle is how long the server lets a transaction wait for its next statement,
	// and so how long a frozen member keeps its locks. Default 10s.
	MaxIdle time.Duration

	// Logger defaults to slog.Default().
	Logger *slog.Logger
}

// An Inbox is a handler with a record of what it has applied.
type Inbox[Tx any] struct {
	cfg     Config
	db      sqldb.DB[Tx]
	handler Handler[Tx]
	prepare func(context.Context) error
	pruner  *ids.Pruner
	queue   queue[Tx]

	duplicates atomic.Int64
}

// New checks cfg and returns an Inbox. It does no I/O. The table weir_inbox is
// made at the first message. To fence its writes too, pass a *fence.SQL as db.
func New[Tx any](db sqldb.DB[Tx], cfg Config, handler Handler[Tx]) (*Inbox[Tx], error) {
	if db == nil || handler == nil {
		return nil, errors.New("inbox: it needs a database and a handler")
	}
	if db.Dialect() == sqldb.DialectSQLite {
		cfg.Connections = cmp.Or(cfg.Connections, 1)
	}
	cfg.Connections = cmp.Or(cfg.Connections, DefaultConnections)
	cfg.BatchSize = cmp.Or(cfg.BatchSize, DefaultBatchSize)
	cfg.MaxIdle = cmp.Or(cfg.MaxIdle, sqldb.DefaultMaxIdle)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())

	errs := []error{ids.Resolve(cfg.Group, &cfg.Retention)}
	if cfg.Connections < 0 {
		errs = append(errs, fmt.Errorf("Config.Connections is %d; it must be positive", cfg.Connections))
	}
	if cfg.BatchSize < 0 || cfg.BatchSize > maxBatchSize {
		errs = append(errs, fmt.Errorf("Config.BatchSize is %d; use 1 to %d", cfg.BatchSize, maxBatchSize))
	}
	if cfg.MaxIdle < time.Second || cfg.MaxIdle > 24*time.Hour {
		errs = append(errs, fmt.Errorf("Config.MaxIdle is %v; use 1s to 24h", cfg.MaxIdle))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("inbox: %w", err)
	}
	b := &Inbox[Tx]{cfg: cfg, db: db, handler: handler, prepare: sqldb.Preparer(db, sqldb.Inbox), pruner: ids.NewPruner(db, sqldb.Inbox, cfg.Logger)}
	b.queue = queue[Tx]{connections: cfg.Connections, maxSize: cfg.BatchSize, size: cfg.BatchSize, run: b.run}
	return b, nil
}

// Check returns nil if the database takes writes and has the table, which it makes at
// the first call if it must. The error wraps sqldb.ErrRefused if waiting cannot help.
func (b *Inbox[Tx]) Check(ctx context.Context) error {
	if err := b.prepare(ctx); err != nil {
		return err
	}
	return sqldb.CheckWritable(ctx, b.db, sqldb.Inbox)
}

// Duplicates counts the messages that were skipped, because they had been applied.
func (b *Inbox[Tx]) Duplicates() int64 { return b.duplicates.Load() }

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
