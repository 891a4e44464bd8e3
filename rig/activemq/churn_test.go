package activemq_test

import (
	"testing"

	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestBrokenConnectionsAreCounted(t *testing.T) {
	t.Parallel()
	b, cut := harness.OpenCuttable(t, harness.URL())
	scenario.Native.BrokenConnections(t, b, cut)
}
