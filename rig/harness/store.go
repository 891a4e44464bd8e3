package harness

import (
	"context"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/store"
)

// Store is the URL of the store that the tests use.
func Store(t *testing.T) string { return Own(t, "RIG_STORE") }

// OpenSQL opens a database until the end of the test.
func OpenSQL(t *testing.T, url string) *store.SQL {
	db, err := store.OpenSQL(url)
	testkit.Must(t, err)
	t.Cleanup(func() { _ = db.Pool.Close() })
	return db
}

// NewDatabase makes an empty database on the store's server, and returns its URL.
func NewDatabase(t *testing.T) string {
	u, err := url.Parse(Store(t))
	testkit.Must(t, err)
	if u.Scheme == "sqlite" {
		return "sqlite://" + filepath.Join(t.TempDir(), "weir.db")
	}
	server, name := OpenSQL(t, Store(t)), strings.ReplaceAll(testkit.Name(), "-", "_")
	_, err = server.Exec(t.Context(), "CREATE DATABASE "+name)
	testkit.Must(t, err)
	t.Cleanup(func() { _, _ = server.Exec(context.Background(), "DROP DATABASE "+name) })
	u.Path = "/" + name
	return u.String()
}

// Number returns the one number that a query gives, or zero if it fails.
func Number(t *testing.T, db *store.SQL, query string) (n int) {
	_ = db.Query(t.Context(), query, nil, []any{&n}, nil)
	return n
}
