package stores_test

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/weir/weir"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/lease/sqllease"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/sqldb/pgxdb"
)

func testInbox(t *testing.T) { storetest.Std(harness.OpenSQL(t, harness.NewDatabase(t))).Inbox(t) }

func testFence(t *testing.T) { storetest.Std(harness.OpenSQL(t, harness.NewDatabase(t))).Fence(t) }

func testPgx(t *testing.T) {
	pool, err := pgxpool.New(t.Context(), harness.NewDatabase(t))
	testkit.Must(t, err)
	defer pool.Close()
	suite := storetest.SQL[pgx.Tx]{DB: pgxdb.New(pool), Exec: func(ctx context.Context, tx pgx.Tx, query string) error {
		_, err := tx.Exec(ctx, query) // with no arguments, pgx prepares nothing
		return err
	}}
	suite.Inbox(t)
	suite.Fence(t)
}

// weir cannot change how a database/sql pool prepares statements, so it has to say what would.
func testOwnPoolBehindPooler(t *testing.T) {
	url := harness.NewDatabase(t)
	open := func(url string) lease.Store {
		pool, err := sql.Open("pgx", url)
		testkit.Must(t, err)
		t.Cleanup(func() { _ = pool.Close() })
		return sqllease.New(sqldb.Postgres(pool))
	}
	var err error
	testkit.Wait(t, "two clients to share a server connection", func() bool {
		_, err = open(url).Leader(t.Context(), "job")
		return err != nil
	})
	const advice = "default_query_exec_mode=cache_describe"
	testkit.Contains(t, err.Error(), "PgBouncer", advice)
	for range 10 {
		_, err = open(url+"&"+advice).Leader(t.Context(), "job")
		testkit.Must(t, err)
	}
}

func testTables(t *testing.T) {
	t.Run("members that start together make them", func(t *testing.T) {
		db := harness.OpenSQL(t, harness.NewDatabase(t))
		var members sync.WaitGroup
		for i := range 8 {
			members.Go(func() {
				if err := sqldb.Preparer(db, sqldb.Tables()[i%4])(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		members.Wait()
	})

	t.Run("a user who cannot make them uses the printed ones", func(t *testing.T) {
		url, user := harness.NewDatabase(t), strings.ReplaceAll(testkit.Name(), "-", "_")
		admin := harness.OpenSQL(t, url)
		run := func(statements ...string) {
			for _, statement := range statements {
				_, err := admin.Exec(t.Context(), statement)
				testkit.Must(t, err)
			}
		}
		if scheme == "postgres" {
			run("CREATE USER "+user+" PASSWORD 'rig-secret'", "ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, DELETE ON TABLES TO "+user)
		} else {
			run("CREATE USER "+user+" IDENTIFIED BY 'rig-secret'", "GRANT SELECT, INSERT, DELETE ON * TO "+user)
		}
		box, err := inbox.New(harness.OpenSQL(t, strings.Replace(url, "//weir:", "//"+user+":", 1)), inbox.Config{Group: "g"},
			func(context.Context, *sql.Tx, *weir.Message) error { return nil })
		testkit.Must(t, err)
		if err = box.Check(t.Context()); !errors.Is(err, sqldb.ErrRefused) {
			t.Fatalf("got %v, want a refusal", err)
		}
		testkit.Contains(t, err.Error(), "weir schema "+scheme)

		printed := harness.Run(t, "", harness.Binary(), "schema", scheme, "inbox")
		run(strings.Split(strings.TrimSuffix(printed, ";\n"), ";")...)
		testkit.Must(t, box.Handle(t.Context(), &weir.Message{ID: "1"}), box.Handle(t.Context(), &weir.Message{ID: "1"}))
		testkit.Equal(t, "duplicates", box.Duplicates(), 1)
	})
}
