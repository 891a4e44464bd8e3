package store_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/lease/leasetest"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

// The suites run here on the one store that needs no server. The rig has the others.

func newURL(t *testing.T) string {
	t.Parallel()
	return "sqlite://" + filepath.Join(t.TempDir(), "a b%3F.db")
}

func openSQL(t *testing.T, url string) *store.SQL {
	db, err := store.OpenSQL(url)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, db.Pool.Close()) })
	return db
}

func TestLease(t *testing.T) {
	url := newURL(t)
	testkit.Must(t, sqldb.Preparer(openSQL(t, url), sqldb.Leases)(t.Context()))
	leasetest.Run(t, leasetest.Harness{TTL: 3 * time.Second, Embedded: true, Open: func(broker.Dialer) (lease.Store, error) { return store.OpenLease(url) }})
}

func TestInbox(t *testing.T) { storetest.Std(openSQL(t, newURL(t))).Inbox(t) }

func TestFence(t *testing.T) { storetest.Std(openSQL(t, newURL(t))).Fence(t) }

func TestDedupe(t *testing.T) {
	marks, closer, err := store.OpenDedupe(newURL(t), slog.Default())
	testkit.Must(t, err)
	storetest.Dedupe(t, marks)
	testkit.Must(t, closer.Close())
}

func TestRefusals(t *testing.T) {
	url, dir := newURL(t), t.TempDir()
	db := openSQL(t, url)
	for _, statement := range append(sqldb.Schema(db.Dialect(), sqldb.Tables()...), "UPDATE weir_schema SET version = 2") {
		_, err := db.Exec(t.Context(), statement)
		testkit.Must(t, err)
	}
	testkit.Must(t, os.WriteFile(dir+"/text", []byte("this file is not a database, and must stay as it is"), 0o600))
	for url, want := range map[string]string{
		url:                         "is of version 2",
		"sqlite://" + dir:           "unable to open",
		"sqlite://" + dir + "/text": "not a database",
	} {
		err := sqldb.Preparer(openSQL(t, url), sqldb.Inbox)(context.Background())
		if !errors.Is(err, sqldb.ErrRefused) {
			t.Fatalf("%s: got %v, want a refusal", url, err)
		}
		testkit.Contains(t, err.Error(), want)
	}
}
