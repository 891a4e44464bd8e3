package sqldb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"
)

// Postgres is a PostgreSQL database.
func Postgres(pool *sql.DB) DB[*sql.Tx] { return std{querier{pool, DialectPostgres}, pool} }

// MySQL is a MySQL or MariaDB database. The tables that handlers write must be InnoDB.
func MySQL(pool *sql.DB) DB[*sql.Tx] { return std{querier{pool, DialectMySQL}, pool} }

// SQLite is an SQLite database. Open it in WAL mode, with a busy timeout.
func SQLite(pool *sql.DB) DB[*sql.Tx] { return std{querier{pool, DialectSQLite}, pool} }

type std struct {
	querier
	pool *sql.DB
}

func (s std) Transact(ctx context.Context, limits Limits, fn func(*sql.Tx, Querier) error) error {
	conn, err := s.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()

	// MySQL and SQLite roll a whole transaction back on some errors, and then let
	// a commit succeed. The savepoint is gone by then, even if fn hid the error.
	before, after := "SAVEPOINT weir", "RELEASE SAVEPOINT weir"
	switch s.dialect {
	case DialectPostgres:
		before, after = limits.PostgresSettings(), ""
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

// AssertOpen is for between two handlers that share a transaction. After SQLite has
// rolled one back, each further statement would commit by itself.
func (d Dialect) AssertOpen(ctx context.Context, tx Querier) (err error) {
	if d == DialectSQLite {
		_, err = tx.Exec(ctx, "RELEASE SAVEPOINT weir; SAVEPOINT weir")
	}
	return err
}

// limitMySQL changes the session, since MySQL has no such settings for one
// transaction. With autocommit off, nothing commits itself after a rollback.
func limitMySQL(ctx context.Context, conn *sql.Conn, limits Limits) error {
	_, err := conn.ExecContext(ctx, fmt.Sprint("SET @weir_wait = @@session.wait_timeout, @weir_auto = @@session.autocommit, ",
		"SESSION autocommit = 0, SESSION wait_timeout = ", roundUp(limits.MaxIdle, time.Second)))
	return err
}

// restoreMySQL keeps a connection that it cannot restore out of the pool.
func restoreMySQL(ctx context.Context, conn *sql.Conn) {
	if _, err := conn.ExecContext(ctx, "SET SESSION wait_timeout = @weir_wait, SESSION autocommit = @weir_auto"); err != nil {
		_ = conn.Raw(func(any) error { return driver.ErrBadConn })
	}
}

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
		return 0, err
	}
	return result.RowsAffected()
}

func (q querier) Query(ctx context.Context, query string, args, dest []any, each func()) error {
	rows, err := q.on.QueryContext(ctx, q.dialect.Bind(query), args...)
	if err != nil {
		return err
	}
	for err == nil && rows.Next() {
		if err = rows.Scan(dest...); err == nil && each != nil {
			each()
		}
	}
	return errors.Join(err, rows.Err(), rows.Close())
}
