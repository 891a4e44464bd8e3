// Package pgxdb is package sqldb for pgx's own pool and transactions.
package pgxdb

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/sqldb"
)

// New is a PostgreSQL database whose transactions are a pgx.Tx.
func New(pool *pgxpool.Pool) sqldb.DB[pgx.Tx] { return db{querier{pool}, pool} }

type db struct {
	querier
	pool *pgxpool.Pool
}

func (db) Dialect() sqldb.Dialect { return sqldb.DialectPostgres }

func (d db) Transact(ctx context.Context, limits sqldb.Limits, fn func(pgx.Tx, sqldb.Querier) error) error {
	options := pgx.TxOptions{BeginQuery: "BEGIN; " + limits.PostgresSettings()}
	return pgx.BeginTxFunc(ctx, d.pool, options, func(tx pgx.Tx) error { return fn(tx, querier{tx}) })
}

type querier struct {
	on interface {
		Exec(ctx context.Context, query string, args ...any) (pgconn.CommandTag, error)
		Query(ctx context.Context, query string, args ...any) (pgx.Rows, error)
	}
}

func (q querier) Exec(ctx context.Context, query string, args ...any) (int64, error) {
	tag, err := q.on.Exec(ctx, sqldb.DialectPostgres.Bind(query), args...)
	return tag.RowsAffected(), err
}

func (q querier) Query(ctx context.Context, query string, args, dest []any, each func()) error {
	rows, err := q.on.Query(ctx, sqldb.DialectPostgres.Bind(query), args...)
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
