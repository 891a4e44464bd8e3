package stores_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/outbox"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/sqldb/pgxdb"
	"github.com/weir/weir/store"
)

func testOutbox(t *testing.T) {
	storetest.Outbox(t, func(t *testing.T) *store.SQL { return harness.OpenSQL(t, harness.NewDatabase(t)) })
}

// testOutboxWithPgx inserts and relays on pgx's own pool, which converts arguments in its own way.
func testOutboxWithPgx(t *testing.T) {
	pool, err := pgxpool.New(t.Context(), harness.NewDatabase(t))
	testkit.Must(t, err)
	defer pool.Close()
	db, b := pgxdb.New(pool), memory.New("t")
	testkit.Must(t, outbox.Prepare(t.Context(), db), pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		return outbox.Insert(t.Context(), pgxdb.InTx(tx), outbox.Event{Topic: "t", Key: "a", Body: []byte{0, 0xff}}, outbox.Event{Topic: "missing"})
	}))
	relay, err := outbox.NewRelay(outbox.Config{DB: db, Broker: b, Logger: slog.New(slog.NewTextHandler(testkit.NewLog(t), nil))})
	testkit.Must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	result := make(chan error, 1)
	go func() { result <- relay.Run(ctx) }()

	storetest.AwaitOutbox(t, db, "a held event", func(s outbox.State) bool { return s.Backlog == 1 && s.HeldEvents == 1 })
	testkit.Equal(t, "the body", string(b.Messages("t")[0].Value), "\x00\xff")
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "missing"}))
	storetest.AwaitOutbox(t, db, "an empty outbox", func(s outbox.State) bool { return s.Backlog == 0 && s.HeldKeys == 0 })
	stop()
	testkit.Must(t, <-result)
}
