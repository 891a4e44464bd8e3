package kafka

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
)

// A shortfall is how a topic is stored less safely than its source.
type shortfall struct {
	topic     string
	has, want replication

	// assignment has the replicas that each partition with too few should get. It lacks some while too few nodes are up.
	assignment map[int32][]int32
}

// shortfallOf compares a topic's replication with that of its sources. It returns nil for a topic that is as
// safe as they are, or does not exist.
func shortfallOf(ctx context.Context, client *kgo.Client, topic string, sources ...string) (*shortfall, error) {
	want, _, err := replicationOf(ctx, client, sources...)
	if err != nil || want.replicas <= 1 {
		return nil, err
	}
	has, metadata, err := replicationOf(ctx, client, topic)
	s := &shortfall{topic: topic, has: has, want: want, assignment: map[int32][]int32{}}
	if err != nil || has.replicas == 0 || !s.lacksReplicas() && !s.lacksMinInSync() {
		return nil, err
	}
	for _, p := range metadata.Topics[0].Partitions {
		if len(p.Replicas) < want.replicas {
			s.assignment[p.Partition] = addReplicas(p.Replicas, want.replicas, metadata.Brokers)
		}
	}
	return s, nil
}

func (s *shortfall) lacksReplicas() bool { return s.has.replicas < s.want.replicas }
func (s *shortfall) lacksMinInSync() bool {
	return s.has.minInSync > 0 && s.has.minInSync < s.want.minInSync
}

// addReplicas keeps a partition's replicas, and adds nodes until it has n. It prefers racks that have none of them.
func addReplicas(replicas []int32, n int, nodes []kmsg.MetadataResponseBroker) []int32 {
	replicas = slices.Clone(replicas)
	has := func(node kmsg.MetadataResponseBroker) bool { return slices.Contains(replicas, node.NodeID) }
	inNewRack := func(node kmsg.MetadataResponseBroker) bool {
		return !slices.ContainsFunc(nodes, func(other kmsg.MetadataResponseBroker) bool {
			return has(other) && other.Rack != nil && node.Rack != nil && *other.Rack == *node.Rack
		})
	}
	// Starting at the partition's own node spreads the topics of many groups over the cluster.
	first := max(0, slices.IndexFunc(nodes, has))
	free := slices.DeleteFunc(slices.Concat(nodes[first:], nodes[:first]), has)
	for len(replicas) < n && len(free) > 0 {
		i := max(0, slices.IndexFunc(free, inNewRack))
		replicas = append(replicas, free[i].NodeID)
		free = slices.Delete(free, i, i+1)
	}
	return replicas
}

func (s *shortfall) String() string {
	if !s.lacksReplicas() {
		return fmt.Sprintf("topic %q has %s=%d, and its source has %d, so a write is confirmed when fewer nodes have it",
			s.topic, minInSyncKey, s.has.minInSync, s.want.minInSync)
	}
	return fmt.Sprintf("topic %q has %s, and its source has %d, so it outlives the loss of fewer nodes",
		s.topic, plain.Count(s.has.replicas, "replica"), s.want.replicas)
}

// commands returns the shell commands that repair it with Kafka's own tools.
func (s *shortfall) commands(hosts string) string {
	var commands []string
	if s.lacksReplicas() {
		var partitions []string
		for _, partition := range slices.Sorted(maps.Keys(s.assignment)) {
			replicas, _ := json.Marshal(s.assignment[partition]) // they are numbers
			partitions = append(partitions, fmt.Sprintf(`{"topic":%q,"partition":%d,"replicas":%s}`, s.topic, partition, replicas))
		}
		commands = append(commands,
			fmt.Sprintf(`echo '{"version":1,"partitions":[%s]}' > replicas.json`, strings.Join(partitions, ",")),
			"kafka-reassign-partitions.sh --bootstrap-server "+hosts+" --reassignment-json-file replicas.json --execute")
	}
	if s.lacksMinInSync() {
		commands = append(commands, fmt.Sprintf("kafka-configs.sh --bootstrap-server %s --alter --topic %s --add-config %s=%d", hosts, s.topic, minInSyncKey, s.want.minInSync))
	}
	return strings.Join(commands, " && ")
}

// repairReplication gives one of weir's own topics the replication of its sources, where it has less.
func (b *Broker) repairReplication(ctx context.Context, topic string, sources ...string) error {
	client, err := b.client(ctx, false)
	if err != nil {
		return err
	}
	s, err := shortfallOf(ctx, client, topic, sources...)
	if s == nil {
		return err
	}
	for _, replicas := range s.assignment {
		if len(replicas) < s.want.replicas {
			return fmt.Errorf("%s; run weir setup again when %d nodes are up", s, s.want.replicas)
		}
	}
	err = s.reassign(ctx, client)
	if err == nil && s.lacksMinInSync() {
		err = s.raiseMinInSync(ctx, client)
	}
	if err != nil {
		return fmt.Errorf("%s; weir could not change that (%w); as an administrator, run: %s", s, classify(err), s.commands(b.hosts))
	}
	return nil
}

// reassign asks the cluster to add the missing replicas.
func (s *shortfall) reassign(ctx context.Context, client *kgo.Client) error {
	if !s.lacksReplicas() {
		return nil
	}
	results, err := kadm.NewClient(client).AlterPartitionAssignments(ctx, kadm.AlterPartitionAssignmentsReq{s.topic: s.assignment})
	for _, result := range results.Sorted() {
		err = cmp.Or(err, withReason(result.Err, result.ErrMessage))
	}
	return err
}

// raiseMinInSync gives the topic its source's min.insync.replicas. It first waits for enough replicas to catch
// up, since the topic would refuse writes until then.
func (s *shortfall) raiseMinInSync(ctx context.Context, client *kgo.Client) error {
	behind := func(p kmsg.MetadataResponseTopicPartition) bool { return len(p.ISR) < s.want.minInSync }
	for {
		metadata, err := readMetadata(ctx, client, s.topic)
		if err == nil && len(metadata.Topics) > 0 && !slices.ContainsFunc(metadata.Topics[0].Partitions, behind) {
			break
		}
		if !pause.For(ctx, retryInterval/5) {
			return fmt.Errorf("its new replicas have not caught up yet: %w", ctx.Err())
		}
	}
	change := []kadm.AlterConfig{{Op: kadm.SetConfig, Name: minInSyncKey, Value: new(strconv.Itoa(s.want.minInSync))}}
	results, err := kadm.NewClient(client).AlterTopicConfigs(ctx, change, s.topic)
	for _, result := range results {
		err = cmp.Or(err, withReason(result.Err, result.ErrMessage))
	}
	return err
}
