// Package fence makes a SQL database refuse the writes of a leader that has been
// replaced. Package redisfence does the same for Redis.
//
// A fence is a row with the highest token that it has seen. Each transaction reads
// the row under a shared lock, and a new leader raises it under an exclusive one.
// So an older leader's transaction commits before the takeover, or not at all.
package fence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/weir/weir/fence/internal/tokencheck"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/sqldb"
)

// advisoryKey names a fence's advisory lock on PostgreSQL. Its first number is "weir" in ASCII. With only
// the row's locks, a stream of writers could keep a takeover waiting for ever.
const advisoryKey = "(2003134834, hashtext(?))"

// SQL is a fence in the table weir_fences, which it makes if it must. It is a
// lease.Fence. It is also a sqldb.DB, whose transactions show their context's token.
type SQL[Tx any] struct {
	sqldb.Database

	// MaxIdle is how long the server lets a transaction wait for its next statement,
	// and so how long a frozen leader can hold up a takeover. It defaults to the
	// TTL of the context's Term, or without one to 10s. Set it before the first call.
	MaxIdle time.Duration

	tokens  tokencheck.Checker
	db      sqldb.DB[Tx]
	prepare func(context.Context) error
	raised  atomic.Int64 // the last token that this process has raised the fence to
}

// NewSQL returns a fence in db, and does no I/O. Name it after its lease, since the tokens of two
// leases cannot be compared.
func NewSQL[Tx any](db sqldb.DB[Tx], name string) (*SQL[Tx], error) {
	if err := lease.CheckName(name); err != nil {
		return nil, fmt.Errorf("the fence's %w", err)
	}
	return &SQL[Tx]{Database: db, tokens: tokencheck.Checker{Fence: name}, db: db, prepare: sqldb.Preparer(db, sqldb.Fences)}, nil
}

// Refusals counts the writes that had a stale token.
func (f *SQL[Tx]) Refusals() int64 { return f.tokens.Refusals.Load() }

// Do runs fn in a transaction, and commits unless fn fails. If the fence has seen a
// newer token, the error wraps lease.ErrStale and fn is not called.
func (f *SQL[Tx]) Do(ctx context.Context, token lease.Token, fn func(Tx) error) error {
	return f.transact(ctx, token, sqldb.Limits{MaxIdle: f.maxIdle(ctx)}, func(tx Tx, _ sqldb.Querier) error { return fn(tx) })
}

// Transact implements sqldb.DB, with the token of lease.TokenOf.
func (f *SQL[Tx]) Transact(ctx context.Context, limits sqldb.Limits, fn func(Tx, sqldb.Querier) error) error {
	limits.MaxIdle = min(limits.MaxIdle, f.maxIdle(ctx))
	return f.transact(ctx, lease.TokenOf(ctx), limits, fn)
}

func (f *SQL[Tx]) maxIdle(ctx context.Context) time.Duration {
	if term := lease.TermOf(ctx); term != nil {
		return cmp.Or(f.MaxIdle, term.TTL())
	}
	return cmp.Or(f.MaxIdle, sqldb.DefaultMaxIdle)
}

// transact runs fn in a transaction that first checks token. It raises the fence beforehand if the token is new.
func (f *SQL[Tx]) transact(ctx context.Context, token lease.Token, limits sqldb.Limits, fn func(Tx, sqldb.Querier) error) error {
	if token <= 0 || int64(token) > f.raised.Load() {
		if err := f.Raise(ctx, token); err != nil {
			return err
		}
	}
	return f.db.Transact(ctx, limits, func(tx Tx, q sqldb.Querier) error {
		if err := f.lock(ctx, q, "pg_advisory_xact_lock_shared"); err != nil {
			return err
		}
		if err := f.check(ctx, q, token); err != nil {
			return err
		}
		return fn(tx, q)
	})
}

// Raise implements lease.Fence. It waits for the transactions of older leaders to
// end. Do raises the fence too, at a token's first write.
func (f *SQL[Tx]) Raise(ctx context.Context, token lease.Token) error {
	if token <= 0 {
		return f.tokens.Check(token, 0)
	}
	if err := f.prepare(ctx); err != nil {
		return err
	}
	if _, err := f.Exec(ctx, f.Dialect().InsertNew("weir_fences (name, token) VALUES (?, 0)"), f.tokens.Fence); err != nil {
		return err
	}
	err := f.db.Transact(ctx, sqldb.Limits{MaxIdle: f.maxIdle(ctx)}, func(_ Tx, q sqldb.Querier) error {
		if err := f.lock(ctx, q, "pg_advisory_xact_lock"); err != nil {
			return err
		}
		if _, err := q.Exec(ctx, "UPDATE weir_fences SET token = ? WHERE name = ? AND token < ?", int64(token), f.tokens.Fence, int64(token)); err != nil {
			return err
		}
		return f.check(ctx, q, token)
	})
	if err == nil {
		f.raised.Store(int64(token))
	}
	return err
}

// lock takes the fence's advisory lock with one of PostgreSQL's functions. On other databases it does nothing.
func (f *SQL[Tx]) lock(ctx context.Context, q sqldb.Querier, function string) (err error) {
	if f.Dialect() == sqldb.DialectPostgres {
		_, err = q.Exec(ctx, "SELECT "+function+advisoryKey, f.tokens.Fence)
	}
	return err
}

// sharedLock is the clause that keeps a row from changing until the transaction ends.
// SQLite needs none, since each transaction holds its one write lock.
var sharedLock = map[sqldb.Dialect]string{sqldb.DialectPostgres: " FOR SHARE", sqldb.DialectMySQL: " LOCK IN SHARE MODE"}

var errSetBack = errors.New("the fence's row was deleted or set back; the next write raises it again")

// check reads the fence's row under a shared lock, and returns nil if token may write.
func (f *SQL[Tx]) check(ctx context.Context, q sqldb.Querier, token lease.Token) error {
	var seen int64
	if err := q.Query(ctx, "SELECT token FROM weir_fences WHERE name = ?"+sharedLock[f.Dialect()], []any{f.tokens.Fence}, []any{&seen}, nil); err != nil {
		return err
	}
	if seen < int64(token) {
		f.raised.Store(0)
		return fmt.Errorf("fence %q: %w", f.tokens.Fence, errSetBack)
	}
	return f.tokens.Check(token, lease.Token(seen))
}
