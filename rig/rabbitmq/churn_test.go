package rabbitmq_test

import (
	"testing"

	"github.com/weir/weir/rig/harness"
)

func TestBrokenConnectionsAreCounted(t *testing.T) {
	t.Parallel()
	b, cut := harness.OpenCuttable(t, harness.URL())
	targetOf(kinds["quorum"]).BrokenConnections(t, b, cut)
}
