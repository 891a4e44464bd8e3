// These tests need three RabbitMQ nodes: rig/with-server rabbitmq-cluster -- go test -C rig ./rabbitmqcluster
package rabbitmqcluster_test

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "rabbitmq-cluster", "amqp") }

// addresses are those of nodes 1 to 3.
func addresses() []string {
	_, hosts, _ := strings.Cut(harness.URL(), "@")
	return strings.Split(strings.TrimSuffix(hosts, "/"), ",")
}

// urlOf lists the nodes in this order.
func urlOf(nodes ...int) string {
	var hosts []string
	for _, n := range nodes {
		hosts = append(hosts, addresses()[n-1])
	}
	return "amqp://guest:guest@" + strings.Join(hosts, ",") + "/"
}

// nameOf is a node's name in Erlang, which has its port.
func nameOf(node int) string {
	_, port, _ := strings.Cut(addresses()[node-1], ":")
	return "weir" + port + "@localhost"
}

// ctl runs rabbitmqctl, while all nodes are up.
func ctl(t *testing.T, args ...string) string {
	t.Helper()
	return harness.Run(t, "", harness.Own(t, "RIG_CONTROL"), append([]string{"ctl", "1"}, args...)...)
}

// nodesIn returns the nodes that an Erlang expression's value names, in order.
func nodesIn(t *testing.T, expression string) (nodes []int) {
	t.Helper()
	for _, name := range regexp.MustCompile(`weir\d+@localhost`).FindAllString(ctl(t, "eval", expression), -1) {
		nodes = append(nodes, 1+slices.Index([]string{nameOf(1), nameOf(2), nameOf(3)}, name))
	}
	if len(nodes) == 0 {
		t.Fatalf("%s names no node", expression)
	}
	return nodes
}

// consumingNodes returns the node of each consumer of some queues.
func consumingNodes(t *testing.T, queues ...string) (nodes []int) {
	t.Helper()
	var names []string
	for _, queue := range queues {
		names = append(names, "<<"+strconv.Quote(queue)+">>")
	}
	return nodesIn(t, fmt.Sprintf(`[node(element(1, C)) || N <- [%s], {ok, Q} <- [rabbit_amqqueue:lookup(rabbit_misc:r(<<"/">>, queue, N))], C <- rabbit_amqqueue:consumers(Q)].`,
		strings.Join(names, ",")))
}

// coordinator returns the leader of the cluster's metadata, or without Khepri that of its streams.
func coordinator(t *testing.T) int {
	t.Helper()
	return nodesIn(t, `[ra_leaderboard:lookup_leader(N) || N <- [rabbitmq_metadata || rabbit_khepri:is_enabled()] ++ [rabbit_stream_coordinator]].`)[0]
}

// lead makes a node the leader of all quorum queues.
func lead(t *testing.T, node int) {
	t.Helper()
	testkit.Wait(t, "the leaders to move", func() bool {
		leaders := nodesIn(t, fmt.Sprintf(`[begin {Name, _} = amqqueue:get_pid(Q), catch ra:transfer_leadership({Name, node()}, {Name, '%s'}), catch element(3, ra:members({Name, node()})) end
			|| Q <- rabbit_amqqueue:list_by_type(quorum)].`, nameOf(node)))
		return !slices.ContainsFunc(leaders, func(leader int) bool { return leader != node })
	})
}
