package rocketmq_test

import (
	"testing"

	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestPattern(t *testing.T) { scenario.Pattern(t, harness.Scaled(50, 5)) }
