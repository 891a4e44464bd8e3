package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"
)

// Postgres is a PostgreSQL database. Behind a pooler in transaction mode, the pool must not use
// named prepared statements; store.OpenSQL opens one that does not.
func Postgres(pool *sql.DB) DB[*sql.Tx] { return std{querier{pool, DialectPostgres}, pool} }

// MySQL is a MySQL or MariaDB database. The tables that handlers write must be InnoDB.
func MySQL(pool *sql.DB) DB[*sql.Tx] { return std{querier{pool, DialectMySQL}, pool} }

// SQLite is an SQLite database. Open it in WAL mode, with a busy timeout.
func SQLite(pool *sql.DB) DB[*sql.Tx] { return std{querier{pool, DialectSQLite}, pool} }

// InTx returns tx, a transaction of db, as a Transaction.
func InTx(db Database, tx *sql.Tx) Transaction {
	return Transaction{querier{tx, db.Dialect()}, db.Dialect()}
}

// std is a DB on a pool of database/sql.
type std struct {
	querier
	pool *sql.DB
}

// Exec runs a statement, and closes each connection that it finds to be read-only. After a failover such a connection would
// stay with the old primary for as long as it lives, while a new one reaches the new primary.
func (s std) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	n, err := s.querier.Exec(ctx, query, args...)
	if !IsReadOnly(err) {
		return n, err
	}
	// The statement has had no effect, so it can be tried on each idle connection, and then on a new one.
	for tries := s.pool.Stats().Idle + 1; tries > 0 && IsReadOnly(err); tries-- {
		err = s.withConn(ctx, func(conn *sql.Conn) (err error) {
			n, err = querier{conn, s.dialect}.Exec(ctx, query, args...)
			return err
		})
	}
	return n, err
}

// withConn calls fn with a connection, and keeps that out of the pool if it turns out to be read-only.
func (s std) withConn(ctx context.Context, fn func(*sql.Conn) error) error {
	conn, err := s.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	err = fn(conn)
	if IsReadOnly(err) {
		discard(conn)
	}
	return err
}

// discard closes a connection, where Close would return it to the pool.
func discard(conn *sql.Conn) {
	_ = conn.Raw(func(any) error { return driver.ErrBadConn })
}

func (s std) Transact(ctx context.Context, limits Limits, fn func(*sql.Tx, Querier) error) error {
	return s.withConn(ctx, func(conn *sql.Conn) error { return s.transact(ctx, conn, limits, fn) })
}

// transact is Transact on one connection. Before and after fn it runs what the dialect needs.
func (s std) transact(ctx context.Context, conn *sql.Conn, limits Limits, fn func(*sql.Tx, Querier) error) (err error) {
	// MySQL and SQLite roll a whole transaction back on some errors, and then let
	// a commit succeed. The savepoint is gone by then, even if fn hid the error.
	before, after := "SAVEPOINT weir", "RELEASE SAVEPOINT weir"
	switch s.dialect {
	case DialectPostgres:
		before = limits.PostgresSettings()
		after = ""
	case DialectMySQL:
		defer restoreMySQL(ctx, conn)
		err = limitMySQL(ctx, conn, limits)
	case DialectSQLite:
		// A transaction that reads before it writes cannot wait for the write lock, and
		// database/sql has no BEGIN IMMEDIATE. So it starts with a write of nothing.
		_, err = conn.ExecContext(ctx, create(s.dialect, versions)[0])
		before += "; UPDATE weir_schema SET version = version WHERE 0"
	}
	if err != nil {
		return err
	}

	tx, err := conn.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	if _, err := tx.ExecContext(ctx, before); err != nil {
		return err
	}
	if err := fn(tx, querier{tx, s.dialect}); err != nil {
		return err
	}
	if after != "" {
		if _, err := tx.ExecContext(ctx, after); err != nil {
			return fmt.Errorf("the transaction ended before its commit: %w", err)
		}
	}
	return tx.Commit()
}

// AssertOpen returns an error if SQLite has rolled the transaction back, after which each further statement
// would commit by itself. Call it between two handlers that share a transaction.
func (d Dialect) AssertOpen(ctx context.Context, tx Querier) (err error) {
	if d == DialectSQLite {
		_, err = tx.Exec(ctx, "RELEASE SAVEPOINT weir; SAVEPOINT weir")
	}
	return err
}

// limitMySQL puts the limits on the session, since MySQL has no such settings for one
// transaction. With autocommit off, nothing commits itself after a rollback.
func limitMySQL(ctx context.Context, conn *sql.Conn, limits Limits) error {
	_, err := conn.ExecContext(ctx, fmt.Sprint("SET @weir_wait = @@session.wait_timeout, @weir_auto = @@session.autocommit, ",
		"SESSION autocommit = 0, SESSION wait_timeout = ", roundUp(limits.MaxIdle, time.Second)))
	return err
}

// restoreMySQL undoes limitMySQL. If it cannot, it keeps the connection out of the pool.
func restoreMySQL(ctx context.Context, conn *sql.Conn) {
	if _, err := conn.ExecContext(ctx, "SET SESSION wait_timeout = @weir_wait, SESSION autocommit = @weir_auto"); err != nil {
		discard(conn)
	}
}

// A querier is a Querier on a pool, a connection or a transaction.
type querier struct {
	on interface {
		ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
		QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
	}
	dialect Dialect
}

func (q querier) Dialect() Dialect { return q.dialect }

func (q querier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	result, err := q.on.ExecContext(ctx, q.dialect.Bind(query), args...)
	if err != nil {
		return 0, explainPooler(err)
	}
	return result.RowsAffected()
}

func (q querier) Query(ctx context.Context, query string, args, dest []any, each func()) error {
	rows, err := q.on.QueryContext(ctx, q.dialect.Bind(query), args...)
	if err != nil {
		return explainPooler(err)
	}
	for err == nil && rows.Next() {
		err = rows.Scan(dest...)
		if err == nil && each != nil {
			each()
		}
	}
	return errors.Join(err, rows.Err(), rows.Close())
}
