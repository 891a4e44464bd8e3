package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/outbox"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

func Example() {
	must := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dir, err := os.MkdirTemp("", "shop")
	must(err)
	defer func() { must(os.RemoveAll(dir)) }()
	db, err := store.OpenSQL("sqlite://" + dir + "/shop.db")
	must(err)
	defer func() { must(db.Pool.Close()) }()
	must(outbox.Prepare(ctx, db))

	// The event commits together with the transaction's other writes.
	must(db.Transact(ctx, sqldb.Limits{}, func(tx *sql.Tx, _ sqldb.Querier) error {
		return outbox.Insert(ctx, sqldb.InTx(db, tx), outbox.Event{Topic: "receipts", Key: "account-7", Body: []byte(`{"cents":1200}`)})
	}))

	b := memory.New("receipts")
	relay, err := outbox.NewRelay(outbox.Config{DB: db, Broker: b, Logger: slog.New(slog.DiscardHandler)})
	must(err)
	go func() {
		for relay.Stats().Published == 0 {
			time.Sleep(10 * time.Millisecond)
		}
		stop()
	}()
	must(relay.Run(ctx))
	for _, m := range b.Messages("receipts") {
		fmt.Printf("%s %s\n", m.Key, m.Value)
	}
	// Output: account-7 {"cents":1200}
}
