package outbox_test

import (
	"path/filepath"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/store"
)

func openSQLite(t *testing.T) *store.SQL {
	db, err := store.OpenSQL("sqlite://" + filepath.Join(t.TempDir(), "shop.db"))
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, db.Pool.Close()) })
	return db
}

// The suite runs here on the one database that needs no server. The rig has the others.
func TestRelay(t *testing.T) {
	t.Parallel()
	storetest.Outbox(t, openSQLite)
}

func TestTheCheckerOfOrderCanFail(t *testing.T) {
	for order, isValid := range map[string]bool{"012": true, "01012": true, "021": false, "02": false} {
		var msgs []broker.Message
		for _, n := range order {
			msgs = append(msgs, broker.Message{ID: string(n), Value: []byte{byte(n)}})
		}
		testkit.Equal(t, order, storetest.CheckNumbered(storetest.FirstOfEachID(msgs)) == nil, isValid)
	}
}
