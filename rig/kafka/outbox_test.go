package kafka_test

import (
	"testing"

	"github.com/weir/weir/rig/scenario"
)

func TestOutbox(t *testing.T) {
	t.Parallel()
	target.Relay(t, scenario.Refusals{Oversize: scenario.Noise(2 << 20)})
}
