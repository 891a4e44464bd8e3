package kafkacluster_test

import (
	"testing"
	"time"

	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestNodeLoss(t *testing.T) {
	c := openCluster(t)
	topic := c.newSource()
	// The members are told of one node only, and have to learn of the others from it.
	const seed = 1
	load := scenario.LoadCluster(t, scenario.Workload{
		Name: "the topic", Topic: topic, Broker: harness.Open(t, harness.URL()), Flags: []string{"--broker", "kafka://" + hosts()[seed-1]},
	})
	lose := func(action, role string, node func() int) {
		c.awaitInSync()
		fault := scenario.Fault{Role: role, Node: node(), Action: action}
		began := time.Now()
		fault.Meanwhile = func() {
			t.Logf("%s %s (node %d): new messages were published and handled after %.1f s", action, role, fault.Node, time.Since(began).Seconds())
		}
		load.Lose(fault)
	}
	coordinator := func() int { return c.coordinator(topic) }
	leader := func() int {
		for partition := range int32(3) {
			if node := c.leader(topic, partition); node != coordinator() {
				return node
			}
		}
		return c.leader(topic, 0)
	}

	if fullSize() {
		for _, action := range []string{"kill", "stop", "freeze"} {
			lose(action, "the members' node", func() int { return seed })
			lose(action, "a leader", leader)
			lose(action, "the coordinator", coordinator)
		}
		c.awaitInSync()
		load.RestartInTurn()
	} else {
		lose("kill", "a leader", leader)
		lose("freeze", "the coordinator", coordinator)
	}
	load.Judge()
}
