// Package sqldb hands a SQL database to the packages that keep tables in one:
// inbox, outbox, dedupe, fence and lease/sqllease. It links no driver.
//
//	db := sqldb.Postgres(pool) // a *sql.DB; for a pgx pool, see pgxdb.New
package sqldb

import (
	"context"
	"time"

	"github.com/weir/weir/internal/stores/refusal"
)

// ErrRefused is wrapped by errors that waiting cannot cure, such as a wrong
// password or a table of a newer version.
var ErrRefused = refusal.Err

// DefaultMaxIdle is the default of Limits.MaxIdle.
const DefaultMaxIdle = 10 * time.Second

// A Querier runs weir's own statements, whose placeholders are "?".
type Querier interface {
	// Exec returns the number of rows that it changed.
	Exec(ctx context.Context, query string, args ...any) (int64, error)

	// Query calls each after it has read a row into dest. each may be nil.
	Query(ctx context.Context, query string, args, dest []any, each func()) error
}

// A Database is a pool of connections.
type Database interface {
	Querier
	Dialect() Dialect
}

// A DB is a Database whose transactions are a Tx, such as *sql.Tx or pgx.Tx.
type DB[Tx any] interface {
	Database

	// Transact calls fn with a transaction, in both its forms, and commits unless fn fails.
	Transact(ctx context.Context, limits Limits, fn func(Tx, Querier) error) error
}

// A Transaction is an open one of the program's own, for weir's statements to join. InTx and pgxdb.InTx return one.
type Transaction struct {
	Querier
	Dialect Dialect
}

// Limits are what the server enforces on a transaction. SQLite has neither.
type Limits struct {
	// MaxIdle is how long it may wait for its next statement. A frozen process
	// would otherwise keep its locks for ever.
	MaxIdle time.Duration

	// MaxLockWait, if not zero, is how long a statement may wait for a lock.
	// It is for PostgreSQL, which takes a second to notice a deadlock.
	MaxLockWait time.Duration
}
