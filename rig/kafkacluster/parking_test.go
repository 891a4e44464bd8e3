package kafkacluster_test

import (
	"fmt"
	"os"
	"testing"

	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestAParkedKeyOutlivesMembersAndANode(t *testing.T) {
	if !fullSize() && os.Getenv("RIG_ALL") == "" {
		t.Skip("takes a minute; set RIG_ALL=1 or RIG_FULL=1")
	}
	c := openCluster(t)
	topic := c.newSource()
	flood := &scenario.Flood{BadPerRound: 500, Workload: scenario.Workload{
		Name: "ordered", Topic: topic, Broker: harness.Open(t, harness.URL()),
		Flags: []string{"--buffer", fmt.Sprint(harness.Scaled(64_000, 200), "KB")},
	}}
	floods := scenario.StartFloods(t, flood)
	floods.Strike("the owner was killed", floods.ReplaceOwners)

	parkedTopic := topic + "." + topic + ".parked"
	c.checkReplicatedAsSource(parkedTopic)
	partition := flood.ParkedPartition()
	actions := []string{"kill"}
	if fullSize() {
		actions = []string{"freeze", "kill"}
	}
	bringBack := func() {}
	for _, action := range actions {
		bringBack()
		c.awaitInSync()
		floods.Strike("the parked topic's leader was lost ("+action+"), and then the owner", func() {
			bringBack = c.takeAway(action, c.leader(parkedTopic, partition))
			floods.ReplaceOwners()
		})
	}

	// The node stays away, so what is read back comes from the other replicas.
	floods.MendAndJudge()
}
