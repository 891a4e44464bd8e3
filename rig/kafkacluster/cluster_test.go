// These tests need three Kafka nodes: rig/with-server kafka-cluster -- go test -C rig ./kafkacluster
// They take nodes away, so none runs beside another.
package kafkacluster_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func TestMain(m *testing.M) { harness.Main(m, "kafka-cluster", "kafka") }

func fullSize() bool { return harness.Scaled(1, 0) == 1 }

func hosts() []string { return strings.Split(strings.TrimPrefix(harness.URL(), "kafka://"), ",") }

// A cluster is an administrator's view of the nodes. A node's number is its broker id.
type cluster struct {
	t     *testing.T
	admin *kadm.Client
}

func openCluster(t *testing.T) *cluster {
	client, err := kgo.NewClient(kgo.SeedBrokers(hosts()...), kgo.MetadataMinAge(50*time.Millisecond), kgo.RequestTimeoutOverhead(time.Second))
	testkit.Must(t, err)
	t.Cleanup(client.Close)
	c := &cluster{t: t, admin: kadm.NewClient(client)}
	c.awaitInSync()
	return c
}

// newSource creates a topic of three partitions as a careful operator would, with three replicas of
// which two must confirm a write. Its group has the same name.
func (c *cluster) newSource() string {
	name := testkit.Name()
	c.create(name, 3, 3, map[string]*string{"min.insync.replicas": new("2")})
	c.t.Cleanup(func() {
		topics, err := c.admin.ListTopics(context.Background())
		testkit.Must(c.t, err)
		for topic := range topics {
			if strings.HasPrefix(topic, name) {
				_, err := c.admin.DeleteTopic(context.Background(), topic)
				testkit.Must(c.t, err)
			}
		}
	})
	return name
}

func (c *cluster) create(name string, partitions int32, replicas int16, configs map[string]*string) {
	_, err := c.admin.CreateTopic(c.t.Context(), partitions, replicas, configs, name)
	testkit.Must(c.t, err)
	c.partitions(name)
}

// partitions waits for the topic to exist.
func (c *cluster) partitions(topic string) (partitions kadm.PartitionDetails) {
	testkit.Wait(c.t, "topic "+topic, func() bool {
		topics, _ := c.admin.ListTopics(c.t.Context(), topic) // a node may be away
		partitions = topics[topic].Partitions
		return len(partitions) > 0
	})
	return partitions
}

func (c *cluster) leader(topic string, partition int32) int {
	return int(c.partitions(topic)[partition].Leader)
}

func (c *cluster) coordinator(group string) int {
	var found kadm.FindCoordinatorResponse
	testkit.Wait(c.t, "a coordinator", func() bool {
		found = c.admin.FindGroupCoordinators(c.t.Context(), group)[group]
		return found.Err == nil
	})
	return int(found.NodeID)
}

// awaitInSync waits until the cluster can lose a node again.
func (c *cluster) awaitInSync() {
	testkit.Wait(c.t, "all replicas to be in sync", func() bool {
		m, err := c.admin.Metadata(c.t.Context())
		inSync := err == nil && len(m.Brokers) == len(hosts())
		m.Topics.EachPartition(func(p kadm.PartitionDetail) { inSync = inSync && len(p.ISR) == len(p.Replicas) })
		return inSync
	})
}

// awaitFenced waits until the cluster has noticed that a node is gone, and has moved its partitions.
func (c *cluster) awaitFenced() {
	testkit.Wait(c.t, "the cluster to drop the node", func() bool {
		brokers, err := c.admin.ListBrokers(c.t.Context())
		return err == nil && len(brokers) < len(hosts())
	})
}

// weir runs a command for a topic and its group, and returns what it printed.
func (c *cluster) weir(exitCode int, command, topic string, flags ...string) string {
	c.t.Helper()
	p := harness.Weir(c.t, append([]string{command, "--topic", topic, "--group", topic}, flags...)...)
	testkit.Equal(c.t, "exit code of weir "+command, p.Wait(c.t), exitCode)
	return p.Log.String()
}
