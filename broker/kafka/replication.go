package kafka

import (
	"context"
	"slices"
	"strconv"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	minInSyncKey = "min.insync.replicas"

	// usualReplicas is for a topic whose source does not exist yet.
	usualReplicas = 3
)

// replication says how safely a topic is stored. A figure that cannot be read is zero.
type replication struct {
	replicas  int
	minInSync int

	// inherited says that minInSync is the cluster's default, which a new topic gets unasked.
	inherited bool
}

// replicationOf returns the highest figures of those of the topics that exist, and the metadata that it read.
func replicationOf(ctx context.Context, client *kgo.Client, topics ...string) (replication, *kmsg.MetadataResponse, error) {
	var r replication
	metadata, err := readMetadata(ctx, client, topics...)
	if err != nil {
		return r, nil, err
	}
	for _, t := range metadata.Topics {
		if t.ErrorCode != 0 || len(t.Partitions) == 0 {
			continue
		}
		// A partition that is being moved has more replicas for a while.
		fewest := slices.MinFunc(t.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return len(a.Replicas) - len(b.Replicas) })
		r.replicas = max(r.replicas, len(fewest.Replicas))
		n, inherited := minInSyncOf(ctx, client, *t.Topic)
		if n > r.minInSync || n == r.minInSync && inherited {
			r.minInSync = n
			r.inherited = inherited
		}
	}
	r.minInSync = min(r.minInSync, r.replicas)
	return r, metadata, ctx.Err()
}

// minInSyncOf returns a topic's min.insync.replicas, and whether that is the cluster's default. It is zero
// without the permission to describe the topic's settings.
func minInSyncOf(ctx context.Context, client *kgo.Client, topic string) (n int, inherited bool) {
	described, _ := kadm.NewClient(client).DescribeTopicConfigs(ctx, topic)
	for _, resource := range described {
		for _, config := range resource.Configs {
			if config.Key == minInSyncKey {
				n, _ = strconv.Atoi(config.MaybeValue()) // zero stands for unknown
				return n, config.Source != kmsg.ConfigSourceDynamicTopicConfig
			}
		}
	}
	return 0, false
}

// replicateAs gives a new topic the replication of its sources. Kafka's own default is one replica.
func (t *topicSpec) replicateAs(ctx context.Context, client *kgo.Client, sources ...string) error {
	r, metadata, err := replicationOf(ctx, client, sources...)
	if err != nil {
		return err
	}
	t.replicas = -1
	if r.replicas > 0 {
		t.replicas = int16(r.replicas)
	} else if len(metadata.Brokers) >= usualReplicas {
		t.replicas = usualReplicas
	}

	switch {
	case r.minInSync > 0 && !r.inherited:
		t.configs[minInSyncKey] = new(strconv.Itoa(r.minInSync))
	case r.minInSync == 0 && t.replicas >= usualReplicas:
		// A majority is the usual choice: it outlives the loss of a node, and takes writes meanwhile.
		t.configs[minInSyncKey] = new(strconv.Itoa(int(t.replicas)/2 + 1))
		t.fallbacks = append(t.fallbacks, fallback{key: minInSyncKey})
	}
	return nil
}
