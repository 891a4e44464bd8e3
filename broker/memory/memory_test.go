package memory_test

import (
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/broker/memory"
)

func TestConformance(t *testing.T) {
	brokertest.Run(t, brokertest.Harness{Open: func(*testing.T) broker.Broker { return memory.New() }})
}
