package stores_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/weir/weir"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease/sqllease"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/sqldb/pgxdb"
	"github.com/weir/weir/store"
)

// startSecondServer starts another server of the store's kind until the test ends, and returns its URL.
func startSecondServer(t *testing.T) string {
	script := harness.Own(t, "RIG_CONTROL")
	dir, err := os.MkdirTemp("", "weir-rig.") // PostgreSQL's user cannot reach into t.TempDir
	testkit.Must(t, err)
	run := func(args ...string) string {
		return harness.Run(t, "", "env", append([]string{"RIG_DIR=" + dir, "RIG_CERTS=" + dir + "/certs"}, args...)...)
	}
	t.Cleanup(func() {
		run(script, "stop")
		_ = os.RemoveAll(dir)
	})
	run(script, "configure")
	run(script, "start")
	return run("bash", "-c", `source "$RIG_DIR/env" && printf %s "$RIG_STORE"`)
}

// An endpoint is a name that leads to one server, and after a failover to another. As
// with DNS, the connections that are open stay with the first.
type endpoint struct{ address atomic.Pointer[string] }

func (e *endpoint) pointAt(t *testing.T, serverURL string) {
	e.address.Store(&parseURL(t, serverURL).Host)
}

func (e *endpoint) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	return new(net.Dialer).DialContext(ctx, network, *e.address.Load())
}

func parseURL(t *testing.T, text string) *url.URL {
	u, err := url.Parse(text)
	testkit.Must(t, err)
	return u
}

func execAll(t *testing.T, db *store.SQL, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.Exec(t.Context(), statement)
		testkit.Must(t, err)
	}
}

// beginMarks marks a new id for each of the hashes.
func beginMarks(ctx context.Context, s dedupe.Store, group string, hashes ...byte) error {
	marks := dedupe.Marks{Group: group, Owner: ids.NewOwner()}
	for _, hash := range hashes {
		marks.IDs = append(marks.IDs, dedupe.ID{Hash: [32]byte{hash}})
	}
	_, err := s.Begin(ctx, marks, 10*ttl())
	return err
}

// A writer is one use of a database, on a pool of its own.
type writer func(context.Context) error

// writersOn returns the ways in which weir writes to a database. open is called for each.
func writersOn[Tx any](t *testing.T, pool string, open func() sqldb.DB[Tx]) map[string]writer {
	box, err := inbox.New(open(), inbox.Config{Group: "g"}, func(context.Context, Tx, *weir.Message) error { return nil })
	testkit.Must(t, err)
	leases, marks := sqllease.New(open()), dedupe.NewSQL(open(), slog.Default())
	return map[string]writer{
		pool + ": inbox":  func(ctx context.Context) error { return box.Handle(ctx, &weir.Message{ID: testkit.Name()}) },
		pool + ": dedupe": func(ctx context.Context) error { return beginMarks(ctx, marks, testkit.Name(), 1) },
		pool + ": lease": func(ctx context.Context) error {
			_, err := leases.Acquire(ctx, testkit.Name(), "a", ttl())
			return err
		},
	}
}

// openOwnPool returns a pool with its driver's defaults, as a program would make it.
func openOwnPool(t *testing.T, databaseURL string, e *endpoint) sqldb.DB[*sql.Tx] {
	if scheme == "postgres" {
		cfg, err := pgx.ParseConfig(databaseURL)
		testkit.Must(t, err)
		cfg.DialFunc = e.dial
		pool := stdlib.OpenDB(*cfg)
		t.Cleanup(func() { _ = pool.Close() })
		return sqldb.Postgres(pool)
	}
	u, cfg := parseURL(t, databaseURL), mysql.NewConfig()
	cfg.Net, cfg.Addr, cfg.User, cfg.Passwd, cfg.DBName, cfg.DialFunc = "tcp", u.Host, u.User.Username(), "rig-secret", u.Path[1:], e.dial
	connector, err := mysql.NewConnector(cfg)
	testkit.Must(t, err)
	pool := sql.OpenDB(connector)
	t.Cleanup(func() { _ = pool.Close() })
	return sqldb.MySQL(pool)
}

// The old primary turns read-only and keeps its connections, and the endpoint then moves to the new one.
func testSQLFailover(t *testing.T) {
	newURL, oldURL := harness.NewDatabase(t), startSecondServer(t)
	oldServer, u := harness.OpenSQL(t, oldURL), parseURL(t, newURL)
	name := u.Path[1:]
	execAll(t, oldServer, "CREATE DATABASE "+name)
	execAll(t, harness.OpenSQL(t, newURL), sqldb.Schema(oldServer.Dialect(), sqldb.Tables()...)...) // as replication would have
	demote := []string{"ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"}
	if scheme == "mysql" {
		demote = []string{"SET GLOBAL read_only = ON"}
		// An administrator may write all the same.
		u.User = url.UserPassword(name, "rig-secret")
		for _, server := range []*store.SQL{oldServer, harness.OpenSQL(t, newURL)} {
			execAll(t, server, "CREATE USER "+name+" IDENTIFIED BY 'rig-secret'", "GRANT ALL ON "+name+".* TO "+name)
		}
	}

	var e endpoint
	e.pointAt(t, oldURL)
	fromURL := func() sqldb.DB[*sql.Tx] {
		db, err := store.OpenSQL(u.String(), store.WithDialer(e.dial))
		testkit.Must(t, err)
		t.Cleanup(func() { _ = db.Pool.Close() })
		return db
	}
	// Those that write first after the failover have only connections to the old primary.
	var early, late []map[string]writer
	for _, all := range []*[]map[string]writer{&early, &late} {
		*all = append(*all, writersOn(t, "URL", fromURL), writersOn(t, "own pool", func() sqldb.DB[*sql.Tx] { return openOwnPool(t, u.String(), &e) }))
		if scheme == "postgres" {
			*all = append(*all, writersOn(t, "pgxpool", func() sqldb.DB[pgx.Tx] {
				cfg, err := pgxpool.ParseConfig(u.String())
				testkit.Must(t, err)
				cfg.ConnConfig.DialFunc = e.dial
				pool, err := pgxpool.NewWithConfig(t.Context(), cfg)
				testkit.Must(t, err)
				t.Cleanup(pool.Close)
				return pgxdb.New(pool)
			}))
		}
	}
	box, err := inbox.New(fromURL(), inbox.Config{Group: "g"}, func(context.Context, *sql.Tx, *weir.Message) error { return nil })
	testkit.Must(t, err)
	checks := map[string]writer{"the inbox's check": box.Check, "dedupe's check": dedupe.NewSQL(fromURL(), slog.Default()).Check}
	early = append(early, checks)
	each := func(all []map[string]writer, fn func(name string, write writer)) {
		for _, writers := range all {
			for name, write := range writers {
				fn(name, write)
			}
		}
	}
	each(append(early, late...), func(_ string, write writer) { testkit.Must(t, write(t.Context())) })

	execAll(t, oldServer, demote...)
	each(early, func(name string, write writer) {
		testkit.Wait(t, name+" to fail on the read-only server", func() bool { err = write(t.Context()); return err != nil })
		testkit.Contains(t, err.Error(), "read-only")
		if strings.HasSuffix(name, ": inbox") {
			testkit.Equal(t, name+"'s outcome", weir.OutcomeOf(err), weir.OutcomePostponed)
		}
	})

	e.pointAt(t, newURL)
	each(append(early, late...), func(name string, write writer) {
		testkit.Wait(t, name+" to reach the new primary", func() bool { return write(t.Context()) == nil })
	})
	for _, table := range []sqldb.Table{sqldb.Inbox, sqldb.Dedupe, sqldb.Leases} {
		testkit.Equal(t, "rows on the new primary in "+string(table), harness.Number(t, harness.OpenSQL(t, newURL), "SELECT count(*) FROM "+string(table)), 2*len(late))
	}

	if scheme == "postgres" {
		both := strings.Replace(newURL, u.Host, parseURL(t, oldURL).Host+","+u.Host, 1)
		testkit.Must(t, dedupe.NewSQL(harness.OpenSQL(t, both), slog.Default()).Check(t.Context()))
	}
}

// The old primary becomes a replica of the new one, and keeps its connections.
func testRedisFailover(t *testing.T) {
	oldURL, group := startSecondServer(t), testkit.Name()
	var e endpoint
	open := func() dedupe.Store {
		marks, closer, err := store.OpenDedupe(storeURL, slog.Default(), store.WithDialer(e.dial))
		testkit.Must(t, err)
		t.Cleanup(func() { _ = closer.Close() })
		testkit.Must(t, marks.Check(t.Context()))
		return marks
	}
	e.pointAt(t, storeURL)
	testkit.Must(t, beginMarks(t.Context(), open(), group, 1))
	e.pointAt(t, oldURL)
	checker, batcher := open(), open()

	old, err := store.OpenRedis(oldURL)
	testkit.Must(t, err)
	defer func() { _ = old.Close() }()
	primary := parseURL(t, storeURL)
	testkit.Must(t, old.ConfigSet(t.Context(), "masterauth", "rig-secret").Err(), old.Do(t.Context(), "REPLICAOF", primary.Hostname(), primary.Port()).Err())
	testkit.Wait(t, "the replica to have the first mark", func() bool { return len(old.Keys(t.Context(), "weir:dedupe:"+group+":*").Val()) == 1 })
	testkit.Contains(t, fmt.Sprint(checker.Check(t.Context())), "READONLY")

	e.pointAt(t, storeURL)
	testkit.Wait(t, "the check to pass", func() bool { return checker.Check(t.Context()) == nil })
	// The first id of this batch is known, so only the second needs a write.
	testkit.Wait(t, "a batch to reach the new primary", func() bool { return beginMarks(t.Context(), batcher, group, 1, 2) == nil })
}
