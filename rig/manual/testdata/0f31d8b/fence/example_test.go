package fence_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"log/slog"

	_ "modernc.org/sqlite"

	"github.com/weir/weir/fence"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/lease/sqllease"
	"github.com/weir/weir/sqldb"
)

func Example() {
	pool, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		log.Fatal(err)
	}
	pool.SetMaxOpenConns(1) // each connection to :memory: is another database
	db := sqldb.SQLite(pool)

	guard, err := fence.NewSQL(db, "reports")
	if err != nil {
		log.Fatal(err)
	}
	l, err := lease.New(lease.Config{Store: sqllease.New(db), Name: "reports", Fences: []lease.Fence{guard}, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Fatal(err)
	}

	write := func(ctx context.Context, token lease.Token) {
		err := guard.Do(ctx, token, func(*sql.Tx) error { return nil })
		fmt.Println("token", token, "is refused:", errors.Is(err, lease.ErrStale))
	}
	var first lease.Token
	err = errors.Join(
		l.Lead(context.Background(), func(ctx context.Context, term *lease.Term) error {
			first = term.Token()
			write(ctx, first)
			return nil
		}),
		l.Lead(context.Background(), func(ctx context.Context, term *lease.Term) error {
			write(ctx, first) // as the first leader would, on waking from a freeze
			write(ctx, term.Token())
			return nil
		}),
	)
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// token 1 is refused: false
	// token 1 is refused: true
	// token 2 is refused: false
}
