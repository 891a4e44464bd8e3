// These tests need a server: rig/with-server rocketmq -- go test -C rig ./rocketmq
package rocketmq_test

import (
	"testing"

	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestMain(m *testing.M) { harness.Main(m, "rocketmq", "rocketmq") }

func TestDrill(t *testing.T) { scenario.NativeDrill(t) }

func TestConformance(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, brokertest.Harness{Open: scenario.Native.Open, Remove: scenario.Remove, Stated: harness.Stated(t, "RocketMQ")})
}
