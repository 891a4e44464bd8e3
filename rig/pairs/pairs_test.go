// These tests need a pair of brokers: rig/with-server rocketmq-pair -- go test -C rig ./pairs, and likewise
// pulsar-pair and artemis-pair.
package pairs_test

import (
	"cmp"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestMain(m *testing.M) {
	scheme, _, _ := strings.Cut(harness.URL(), ":")
	harness.Main(m, "rocketmq-pair", cmp.Or(scheme, "rocketmq"))
}

// serving starts a node that is dead, waits until either could take over, and returns the one that serves a topic.
func serving(t *testing.T, topic string) int {
	harness.Own(t, "RIG_PAIR")
	harness.Control(t, "repair", topic)
	node, err := strconv.Atoi(strings.TrimSpace(harness.Run(t, "", harness.Own(t, "RIG_CONTROL"), "serving", topic)))
	testkit.Must(t, err)
	return node
}

// The drill publishes nothing during its failover, and only kills.
func TestAFailoverUnderLoad(t *testing.T) {
	actions := []string{"kill", "stop", "freeze"}
	if harness.Traits().Name == "activemq" { // a frozen primary keeps its lock on the shared store
		actions = actions[:2]
	}
	tp := scenario.NewTopic(t, 2)
	cluster := scenario.LoadCluster(t, scenario.Workload{Name: "the topic", Topic: tp.Name, Broker: tp.Broker})
	for _, action := range actions {
		cluster.Lose(scenario.Fault{Role: "the serving node", Node: serving(t, tp.Name), Action: action})
	}
	cluster.Judge()
}

// A RocketMQ slave copies the offsets only every 10 s or so.
func TestAFailoverAfterACleanStopRepeatsNothing(t *testing.T) {
	tp := scenario.NewTopic(t, 1)
	m := testkit.Start(t, tp.Config(testkit.Succeed))
	m.WaitReady(t)
	node := serving(t, tp.Name)
	msgs, _ := testkit.Events(5, 4)
	tp.Publish(msgs...)
	testkit.Wait(t, "the messages", func() bool { return m.Count(weir.OutcomeDone) == len(msgs) })
	m.Stop()
	scenario.Node(t, "kill", node)
	defer scenario.Node(t, "start", node)

	var inbox testkit.Inbox
	cfg := tp.Via(harness.URL()).Config(inbox.Handle)
	cfg.Order = weir.OrderPartition
	m = testkit.Start(t, cfg)
	testkit.Wait(t, "a claim", func() bool { return len(m.Stats().Claims) == 1 })
	tp.Via(harness.URL()).Publish(testkit.Event("last", 0))
	testkit.Equal(t, "the first after the failover", testkit.Names(inbox.Await(t, 1)[:1]), "last#0")
}
