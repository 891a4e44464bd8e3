// Package pgxdb is package sqldb for pgx's own pool and transactions.
package pgxdb

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/sqldb"
)

// New is a PostgreSQL database whose transactions are a pgx.Tx. weir's own statements work
// behind a pooler in transaction mode, whatever the pool's settings.
func New(pool *pgxpool.Pool) sqldb.DB[pgx.Tx] { return db{querier{pool}, pool} }

// InTx returns tx as a sqldb.Transaction.
func InTx(tx pgx.Tx) sqldb.Transaction {
	return sqldb.Transaction{Querier: querier{tx}, Dialect: sqldb.DialectPostgres}
}

type db struct {
	querier
	pool *pgxpool.Pool
}

func (db) Dialect() sqldb.Dialect { return sqldb.DialectPostgres }

func (d db) Transact(ctx context.Context, limits sqldb.Limits, fn func(pgx.Tx, sqldb.Querier) error) error {
	options := pgx.TxOptions{BeginQuery: "BEGIN; " + limits.PostgresSettings()}
	err := pgx.BeginTxFunc(ctx, d.pool, options, func(tx pgx.Tx) error { return fn(tx, querier{tx}) })
	if sqldb.IsReadOnly(err) {
		d.pool.Reset()
	}
	return err
}

// Exec replaces the pool's connections when the server is read-only. After a failover they
// would stay with the old primary, while a new one reaches the new primary.
func (d db) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	n, err := d.querier.Exec(ctx, query, args...)
	if sqldb.IsReadOnly(err) {
		d.pool.Reset()
		return d.querier.Exec(ctx, query, args...) // the first try has had no effect
	}
	return n, err
}

// unprepared has pgx send a statement in one round trip, and keep nothing on the server connection.
// A pooler in transaction mode may change that connection between two statements.
func unprepared(args []any) []any { return append([]any{pgx.QueryExecModeExec}, args...) }

type querier struct {
	on interface {
		Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	}
}

func (q querier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := q.on.Exec(ctx, sqldb.DialectPostgres.Bind(query), unprepared(args)...)
	return tag.RowsAffected(), err
}

func (q querier) Query(ctx context.Context, query string, args, dest []any, each func()) error {
	rows, err := q.on.Query(ctx, sqldb.DialectPostgres.Bind(query), unprepared(args)...)
	if err != nil {
		return err
	}
	_, err = pgx.ForEachRow(rows, dest, func() error {
		if each != nil {
			each()
		}
		return nil
	})
	return err
}
