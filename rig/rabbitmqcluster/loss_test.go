package rabbitmqcluster_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

const shards = 3

// newQueue declares a quorum queue as a user would, with the default delivery limit.
func newQueue(t *testing.T) string { return declare(t, 1, amqp.Table{"x-queue-type": "quorum"}) }

// declare makes a queue on a node.
func declare(t *testing.T, node int, args amqp.Table) string {
	name := testkit.Name()
	conn, err := amqp.Dial(urlOf(node))
	testkit.Must(t, err)
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	testkit.Must(t, err)
	_, err = ch.QueueDeclare(name, true, false, false, false, args)
	testkit.Must(t, err)
	b := harness.Open(t, harness.URL())
	t.Cleanup(func() { testkit.Must(t, b.(ops.Remover).Remove(context.Background(), name, name)) })
	return name
}

// setUp runs weir setup, and returns the flags of a member that has only the rights which that prints.
func setUp(t *testing.T, topic string, flags []string) []string {
	setup := slices.Concat([]string{"setup", "--topic", topic, "--group", topic, "--max-members", "4"}, flags)
	harness.Run(t, "", harness.Binary(), setup...)
	var printed struct {
		Brokers []struct {
			Member [][]string `json:"grant_member"`
		}
	}
	testkit.Must(t, json.Unmarshal([]byte(harness.Run(t, "", harness.Binary(), append(setup, "--json", "--member-user", topic)...)), &printed))
	ctl(t, "add_user", topic, "secret")
	ctl(t, printed.Brokers[0].Member[0][1:]...)
	return append(flags, "--broker", strings.Replace(harness.URL(), "guest:guest", topic+":secret", 1))
}

// A fleet is the workloads on the cluster, and the queues behind them.
type fleet struct {
	*scenario.Cluster
	t      *testing.T
	queues []string
}

// load starts each kind of queue with and without weir setup. A quick run has half of those.
func load(t *testing.T) *fleet {
	f := &fleet{t: t}
	var workloads []scenario.Workload
	for i, kind := range []string{"ordered", "unordered", "sharded"} {
		for j, prepared := range []bool{false, true} {
			if harness.Scaled(1, 0) == 0 && i%2 != j {
				continue
			}
			w := scenario.Workload{Name: kind, Topic: testkit.Name(), Broker: harness.Open(t, harness.URL()), Unordered: kind == "unordered"}
			if kind == "sharded" {
				w.Flags = []string{"--bind", "amq.topic:" + w.Topic, "--shards", fmt.Sprint(shards), "--key", "header:weir-key"}
				for n := range shards {
					f.queues = append(f.queues, fmt.Sprint(w.Topic, ".shard.", n))
				}
			} else {
				w.Topic = newQueue(t)
				f.queues = append(f.queues, w.Topic)
			}
			if kind == "ordered" {
				w.Flags = []string{"--key", "json:key"}
			}
			if prepared {
				w.Name += " after setup"
				w.Flags = setUp(t, w.Topic, w.Flags)
			} else if kind == "ordered" {
				w.Flags = append(w.Flags, "--prefetch", "100") // so the backlog is several prefetches deep
			}
			workloads = append(workloads, w)
		}
	}
	f.Cluster = scenario.LoadCluster(t, workloads...)
	return f
}

const (
	membersNode = "the members' node"
	leadersNode = "the leaders' node"
)

// fault finds the node that has a role. The leaders are first moved away from the members, so that their loss is a case of its own.
func (f *fleet) fault(action, role string) scenario.Fault {
	used := consumingNodes(f.t, f.queues...)
	node := used[0]
	switch role {
	case membersNode:
	case leadersNode:
		node = 1 + max(0, slices.IndexFunc([]int{1, 2, 3}, func(n int) bool { return !slices.Contains(used, n) }))
		lead(f.t, node)
	default:
		node = coordinator(f.t)
	}
	// The other nodes give up on a frozen one only after about a minute.
	return scenario.Fault{Role: role, Node: node, Action: action, BrokerHolds: action == "freeze" && slices.Contains(used, node)}
}

func TestNodeLoss(t *testing.T) {
	f := load(t)
	if harness.Scaled(1, 0) == 0 {
		f.Lose(f.fault("kill", membersNode))
		f.Judge()
		return
	}
	for _, action := range []string{"kill", "stop", "freeze"} {
		for _, role := range []string{membersNode, leadersNode, "the coordinator"} {
			f.Lose(f.fault(action, role))
		}
	}
	f.RestartInTurn()
	for range 20 {
		fault := f.fault("kill", membersNode)
		fault.Brief = true
		f.Lose(fault)
	}
	f.Judge()
}
