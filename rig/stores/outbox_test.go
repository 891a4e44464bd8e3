package stores_test

import (
	"testing"

	"github.com/weir/weir/internal/verify/storetest"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/store"
)

func testOutbox(t *testing.T) {
	storetest.Outbox(t, func(t *testing.T) *store.SQL { return harness.OpenSQL(t, harness.NewDatabase(t)) })
}
