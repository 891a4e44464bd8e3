package stores_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

// documented returns the block of a guide that starts with this comment.
func documented(t *testing.T, guide, title string) string {
	page, err := os.ReadFile(harness.Root("docs", "guides", guide))
	testkit.Must(t, err)
	_, rest, _ := strings.Cut(string(page), "\n-- "+title)
	block, _, _ := strings.Cut(rest, "```")
	return "--" + block
}

func checkWrites(t *testing.T, write func(token int) (accepted bool)) {
	testkit.Equal(t, "accepted", fmt.Sprint(write(9), write(10), write(9), write(10)), "true true false true")
}

func testDocumentedSQL(t *testing.T) {
	db := harness.OpenSQL(t, harness.NewDatabase(t))
	testkit.Must(t, sqldb.Preparer(db, sqldb.Fences)(t.Context()))
	block := documented(t, "leases.md", map[string]string{"postgres": "PostgreSQL", "mysql": "MySQL"}[scheme])
	conn, err := db.Pool.Conn(t.Context())
	testkit.Must(t, err)
	defer func() { testkit.Must(t, conn.Close()) }()
	checkWrites(t, func(token int) bool {
		seen := 0
		for line := range strings.Lines(strings.NewReplacer(":name", "'n'", ":token", fmt.Sprint(token)).Replace(block)) {
			if strings.HasPrefix(line, "SELECT") {
				testkit.Must(t, conn.QueryRowContext(t.Context(), line).Scan(&seen))
			} else if !strings.HasPrefix(line, "--") {
				_, err := conn.ExecContext(t.Context(), line)
				testkit.Must(t, err)
			}
		}
		return seen == token
	})
}

func testDocumentedLua(t *testing.T) {
	client, err := store.OpenRedis(storeURL)
	testkit.Must(t, err)
	defer func() { testkit.Must(t, client.Close()) }()
	script, key := documented(t, "leases.md", "Redis")+"return 1", testkit.Name()
	checkWrites(t, func(token int) bool { return client.Eval(t.Context(), script, []string{key}, token).Err() == nil })
}
