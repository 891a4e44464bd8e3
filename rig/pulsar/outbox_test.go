package pulsar_test

import (
	"testing"

	"github.com/weir/weir/rig/scenario"
)

func TestOutbox(t *testing.T) {
	t.Parallel()
	scenario.Native.Relay(t, scenario.Refusals{Headers: scenario.LongHeader(6 << 20)})
}
