// This example applies bank transfers to a table of accounts exactly once, however
// often each is published or delivered, and whatever happens to the members.
package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

var (
	brokerURL = flag.String("broker", "kafka://localhost:9092", "the broker's URL")
	topic     = flag.String("topic", "transfers", "the topic or queue")
	group     = flag.String("group", "ledger", "the group")
	dbURL     = flag.String("db", "sqlite:///tmp/ledger.db", "the database's URL")
	noInbox   = flag.Bool("no-inbox", false, "use plain transactions, to see the balances go wrong")
)

type transfer struct {
	ID    string `json:"id"`
	From  int    `json:"from"`
	To    int    `json:"to"`
	Cents int64  `json:"cents"`
}

type ledger struct{ dialect sqldb.Dialect }

// apply is the handler. It writes only through tx.
func (l ledger) apply(ctx context.Context, tx *sql.Tx, m *weir.Message) error {
	var t transfer
	if err := json.Unmarshal(m.Value, &t); err != nil {
		return weir.Permanent(err)
	}
	// The lower account first, so that two transfers cannot deadlock.
	if t.From > t.To {
		t.From, t.To, t.Cents = t.To, t.From, -t.Cents
	}
	if err := l.add(ctx, tx, t.From, -t.Cents); err != nil {
		return err
	}
	return l.add(ctx, tx, t.To, t.Cents)
}

func (l ledger) add(ctx context.Context, tx *sql.Tx, account int, cents int64) error {
	orUpdate := "ON CONFLICT (id) DO UPDATE SET"
	if l.dialect == sqldb.DialectMySQL {
		orUpdate = "ON DUPLICATE KEY UPDATE"
	}
	query := "INSERT INTO accounts (id, cents) VALUES (?, ?) " + orUpdate + " cents = accounts.cents + ?"
	_, err := tx.ExecContext(ctx, l.dialect.Bind(query), account, cents, cents)
	return err
}

func run(ctx context.Context) error {
	db, err := store.OpenSQL(*dbURL) // or, for a pool of your own, sqldb.Postgres(pool)
	if err != nil {
		return err
	}
	defer func() { _ = db.Pool.Close() }()
	if _, err := db.Exec(ctx, "CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, cents BIGINT NOT NULL)"); err != nil {
		return err
	}

	l := ledger{db.Dialect()}
	box, err := inbox.New(db, inbox.Config{Group: *group, ID: weir.JSONField("id")}, l.apply)
	if err != nil {
		return err
	}
	handler := box.Handle
	if *noInbox {
		db.Pool.SetMaxOpenConns(inbox.DefaultConnections)
		handler = func(ctx context.Context, m *weir.Message) error {
			return db.Transact(ctx, sqldb.Limits{MaxIdle: sqldb.DefaultMaxIdle}, func(tx *sql.Tx, _ sqldb.Querier) error { return l.apply(ctx, tx, m) })
		}
	}

	b, err := drivers.Open(*brokerURL)
	if err != nil {
		return err
	}
	c, err := weir.New(weir.Config{
		Broker: b, Group: *group, Topics: []string{*topic}, Key: weir.JSONField("from"), Handler: handler,
		OnAttempt: func(a weir.Attempt) { fmt.Println(a.Outcome) },
	})
	if err != nil {
		return err
	}
	err = errors.Join(c.Run(ctx), b.Close())
	fmt.Println("duplicates skipped:", box.Duplicates())
	return err
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	if stop(); err != nil {
		log.Fatal(err)
	}
}
