package rabbitmqcluster_test

import (
	"fmt"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// newFlood returns a flood on a new queue, which the steady node leads and is published through.
func newFlood(t *testing.T, w scenario.Workload, badPerRound int) *scenario.Flood {
	w.Topic = declare(t, steadyNode, amqp.Table{"x-queue-type": "quorum"})
	w.Broker = harness.Open(t, urlOf(steadyNode))
	return &scenario.Flood{Workload: w, BadPerRound: badPerRound}
}

func TestParkedKeysOutliveMembersAndANode(t *testing.T) {
	buffer := fmt.Sprint(harness.Scaled(64_000, 200), "KB")
	floods := scenario.StartFloods(t,
		newFlood(t, scenario.Workload{Name: "ordered", Flags: []string{"--key", "json:key", "--buffer", buffer}}, harness.Scaled(500, 100)),
		newFlood(t, scenario.Workload{Name: "unordered", Unordered: true, Flags: []string{"--prefetch", "16"}}, 5),
	)

	// Members use the first node that is up, and that leads the streams which they create.
	node := 1
	if harness.Scaled(1, 0) == 1 {
		for range 2 {
			floods.Strike("a member was killed", floods.ReplaceOwners)
		}
		bringBack := sync.OnceFunc(func() { scenario.Node(t, "start", 1) })
		defer bringBack() // also when the test fails, for those that follow
		floods.Strike("the members' node was killed", func() { scenario.Node(t, "kill", 1) })
		bringBack()
		node = 2
	}
	floods.Strike("a member was killed, and then the members' node", func() {
		floods.ReplaceOwners()
		scenario.Node(t, "kill", node)
		t.Cleanup(func() { scenario.Node(t, "start", node) })
	})

	// The node stays away, so what is read back comes from the other replicas.
	floods.MendAndJudge()
}
