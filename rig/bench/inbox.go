package main

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

// Each message updates its key's row, and records its id in the inbox's table. The
// messages come from memory, so that the database is all that is measured.

const (
	addToCounter  = "UPDATE bench_counters SET n = n + 1 WHERE id = $1"
	addToCounters = "UPDATE bench_counters SET n = n + 1 WHERE id = ANY ($1)" // a batch has no key twice
)

func inboxWorkloads(url string) ([]workload, func(), error) {
	db, err := store.OpenSQL(url)
	if err != nil {
		return nil, nil, err
	}
	ctx := context.Background()
	var durable string
	if err := db.Query(ctx, "SHOW synchronous_commit", nil, []any{&durable}, nil); err != nil || durable != "on" {
		return nil, nil, errors.Join(err, errors.New("this needs PostgreSQL with synchronous_commit on"))
	}
	const remove = "DROP TABLE IF EXISTS bench_counters; DELETE FROM weir_inbox WHERE grp = 'bench'"
	prepare := func(t *trial) error {
		t.URL, t.Messages = url, 3*keys
		if err := sqldb.Preparer(db, sqldb.Inbox)(ctx); err != nil {
			return err
		}
		_, err := db.Exec(ctx, fmt.Sprintf("%s; CREATE TABLE bench_counters (id integer PRIMARY KEY, n integer); "+
			"INSERT INTO bench_counters SELECT generate_series(0, %d), 0", remove, keys-1))
		if err == nil {
			_, err = db.Exec(ctx, "VACUUM ANALYZE bench_counters, weir_inbox")
		}
		return err
	}
	trials := []trial{
		{Name: "a transaction for each message, 1 connection", Contender: usePlainSQL, Connections: 1},
		{Name: "the same, 4 connections", Contender: usePlainSQL, Connections: 4},
		{Name: "inbox, 1 connection", Contender: useInbox, Connections: 1},
		{Name: "inbox, its default of 4 connections", Contender: useInbox},
		{Name: "the same, Concurrency 400", Contender: useInbox, Concurrency: 400},
		{Name: "batch inbox, with its defaults", Contender: useBatchInbox},
		{Name: "the same, 1 connection", Contender: useBatchInbox, Connections: 1},
	}
	return []workload{{"PostgreSQL, exactly once", trials, prepare}}, func() {
		_, _ = db.Exec(ctx, remove)
		_ = db.Pool.Close()
	}, nil
}

func keyOf(value []byte) int { return int(stampOf(value).key) }

// withDatabase checks afterwards that each effect happened once.
func withDatabase(m *meter, run func(*store.SQL) error) error {
	db, err := store.OpenSQL(m.URL)
	if err != nil {
		return err
	}
	if err := run(db); err != nil {
		return err
	}
	wrong := 0
	err = db.Query(context.Background(), "SELECT count(*) FROM bench_counters WHERE n <> ?", []any{m.Messages / keys}, []any{&wrong}, nil)
	if wrong > 0 {
		err = fmt.Errorf("%d counters are wrong", wrong)
	}
	return errors.Join(err, db.Pool.Close())
}

// runPlainSQL is the inbox as teams write it, with nothing else in its way.
func runPlainSQL(ctx context.Context, m *meter) error {
	ctx = context.WithoutCancel(ctx)
	var msgs []broker.Message
	_ = m.generate(func(chunk []broker.Message) error { msgs = append(msgs, chunk...); return nil })
	return withDatabase(m, func(db *store.SQL) error {
		apply := func(value []byte) error {
			tx, err := db.Pool.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			id := sha256.Sum256(value[:8])
			_, recordErr := tx.ExecContext(ctx, "INSERT INTO weir_inbox VALUES ('bench', $1, 0, 1, "+db.Dialect().Now()+" + 3600000) ON CONFLICT DO NOTHING", id[:])
			_, err = tx.ExecContext(ctx, addToCounter, keyOf(value))
			return errors.Join(recordErr, err, tx.Commit())
		}
		errs := make([]error, m.Connections)
		var lanes sync.WaitGroup
		for lane := range m.Connections {
			lanes.Go(func() {
				for i := lane; i < len(msgs) && errs[lane] == nil; i += m.Connections {
					errs[lane] = apply(msgs[i].Value)
					m.handle(msgs[i].Value)
				}
			})
		}
		lanes.Wait()
		return errors.Join(errs...)
	})
}

// consume runs a Consumer with the handler of cfg on the trial's messages.
func consume(ctx context.Context, m *meter, cfg weir.Config) error {
	b := memory.New("bench")
	if err := m.generate(func(msgs []broker.Message) error { return b.Publish(ctx, "bench", msgs) }); err != nil {
		return err
	}
	cfg.Broker = b
	cfg.Topics = []string{"bench"}
	cfg.Group = "bench"
	cfg.Concurrency = m.Concurrency
	cfg.Logger = slog.New(slog.DiscardHandler)
	c, err := newConsumer(cfg)
	if err != nil {
		return err
	}
	return c.Run(ctx)
}

func runInbox(ctx context.Context, m *meter) error {
	return withDatabase(m, func(db *store.SQL) error {
		box, err := inbox.New(db, inbox.Config{Group: "bench", Connections: m.Connections}, func(ctx context.Context, tx *sql.Tx, msg *weir.Message) error {
			_, err := tx.ExecContext(ctx, addToCounter, keyOf(msg.Value))
			return err
		})
		if err != nil {
			return err
		}
		return consume(ctx, m, weir.Config{Handler: func(ctx context.Context, msg *weir.Message) error {
			err := box.Handle(ctx, msg)
			if err == nil {
				m.handle(msg.Value)
			}
			return err
		}})
	})
}

func runBatchInbox(ctx context.Context, m *meter) error {
	return withDatabase(m, func(db *store.SQL) error {
		box, err := inbox.NewBatch(db, inbox.Config{Group: "bench", Connections: m.Connections}, func(ctx context.Context, tx *sql.Tx, batch []*weir.Message) error {
			counters := make([]int, len(batch))
			for i, msg := range batch {
				counters[i] = keyOf(msg.Value)
			}
			_, err := tx.ExecContext(ctx, addToCounters, counters)
			return err
		})
		if err != nil {
			return err
		}
		return consume(ctx, m, weir.Config{BatchHandler: func(ctx context.Context, batch []*weir.Message) error {
			if err := box.Handle(ctx, batch); err != nil {
				return err
			}
			for _, msg := range batch {
				m.handle(msg.Value)
			}
			return nil
		}})
	})
}
