package rocketmq_test

import (
	"testing"

	"github.com/weir/weir/rig/scenario"
)

func TestOutbox(t *testing.T) {
	t.Parallel()
	scenario.Native.Relay(t, scenario.Refusals{Oversize: scenario.Noise(5 << 20), Headers: scenario.LongHeader(40 << 10)})
}
