package inbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/weirtest"
)

func TestEachRunHasItsOwnIDsAndCheckMissesTheTable(t *testing.T) {
	pool, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "db"))
	testkit.Must(t, err)
	defer func() { testkit.Must(t, pool.Close()) }()
	calls := 0
	box, err := inbox.New(sqldb.SQLite(pool), inbox.Config{Group: "g"}, func(context.Context, *sql.Tx, *weir.Message) error { calls++; return nil })
	testkit.Must(t, err, box.Check(t.Context()))
	for range 2 {
		weirtest.Run(t, weir.Config{Handler: box.Handle}, weirtest.JSON("a", 1))
	}
	testkit.Equal(t, "calls", calls, 2)

	_, err = pool.Exec("DROP TABLE weir_inbox")
	testkit.Must(t, err)
	testkit.Contains(t, fmt.Sprint(box.Check(t.Context())), "weir_inbox")
}
