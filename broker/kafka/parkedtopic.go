package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/broker/internal/slots"
	"github.com/weir/weir/broker/ops"
)

const (
	// parkedBatchBytes is the least max.message.bytes that takes any record of a parking log.
	parkedBatchBytes = broker.MaxParkingRecord + 1024

	// parkedSegmentBytes keeps segments small, since trimming frees only whole ones.
	parkedSegmentBytes = 64 << 20

	// retentionMaxAge is how long the topic's retention is remembered.
	retentionMaxAge = time.Minute

	segmentKey = "segment.bytes"
)

// A parkedTopic holds a group's parking logs of one source topic, each in the partition that has its
// source's number. Its logs share their questions about the topic, since a rebalance opens many at once.
type parkedTopic struct {
	broker       *Broker
	name, source string
	layout       *logclaim.Lookup[topicLayout]
	prepared     *logclaim.Lookup[struct{}]

	mu            sync.Mutex
	partitions    int // as many as its logs need
	retention     time.Duration
	retentionRead time.Time
}

// newParkedTopic does no I/O.
func (b *Broker) newParkedTopic(source, group string) *parkedTopic {
	return b.newLogTopic(b.parkedName(source, group), source)
}

func (b *Broker) newLogTopic(name, source string) *parkedTopic {
	t := &parkedTopic{broker: b, name: name, source: source, retention: b.limits.retention}
	t.layout = logclaim.NewLookup(t.readLayout)
	t.prepared = logclaim.NewLookup(func(ctx context.Context) (struct{}, error) { return struct{}{}, t.prepare(ctx) })
	return t
}

// ParkingLogs implements ops.ParkingStore.
func (b *Broker) ParkingLogs(ctx context.Context, group, topic string) (logs []ops.ParkingLog, _ error) {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	t := b.newParkedTopic(topic, group)
	layout, err := t.readLayout(ctx)
	for partition := range int32(len(layout.leaders)) {
		logs = append(logs, ops.ParkingLog{ParkingLog: t.logOf(partition), Partition: partition})
	}
	shared, table, sharedErr := b.slotsOf(ctx, broker.RoleParked, group)
	// The user of a pattern's topics may have no permission on their own parked topics, which do not exist.
	if errors.Is(classify(err), broker.ErrNoDestination) || isDenial(err) && shared != nil {
		err = nil
	}
	for source := range table {
		if source.Topic != topic {
			continue
		}
		log := &slots.Log{Source: source, Shared: shared}
		if int(source.Partition) < len(layout.leaders) {
			log.Own = logs[source.Partition].ParkingLog
			logs[source.Partition].ParkingLog = log
		} else {
			logs = append(logs, ops.ParkingLog{ParkingLog: log, Partition: source.Partition})
		}
	}
	slices.SortFunc(logs, func(a, b ops.ParkingLog) int { return cmp.Compare(a.Partition, b.Partition) })
	return logs, cmp.Or(t.explain(err), sharedErr)
}

// logOf returns the parking log of one partition.
func (t *parkedTopic) logOf(partition int32) *parkingLog {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.partitions = max(t.partitions, int(partition)+1)
	return &parkingLog{topic: t, partition: partition}
}

func (t *parkedTopic) neededPartitions() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.partitions
}

// explain names the driver and the topic in an error. It returns nil for nil.
func (t *parkedTopic) explain(err error) error { return prefix.OfTopic(t.name, classify(err)) }

func (t *parkedTopic) readLayout(ctx context.Context) (topicLayout, error) {
	client, err := t.broker.client(ctx, false)
	if err != nil {
		return topicLayout{}, err
	}
	return newestLayout(ctx, client, t.name, t.neededPartitions())
}

// provide creates the topic unless it exists, and gives it as many partitions as its source has.
func (t *parkedTopic) provide(ctx context.Context) error {
	client, err := t.broker.client(ctx, false)
	if err != nil {
		return err
	}
	source, err := openLog(ctx, client, t.source)
	if err != nil {
		return err
	}
	n := max(len(source.leaders), t.neededPartitions())
	err = createUnlessExists(ctx, client, t.name, func() (topicSpec, error) { return t.spec(ctx, client, n) })
	if err != nil {
		return fmt.Errorf("creating topic %q: %w", t.name, classify(err))
	}
	return growLikeSource(ctx, client, t.name, n)
}

// prepare is provide for a member, which also has to read and write the topic.
func (t *parkedTopic) prepare(ctx context.Context) error {
	if err := t.provide(ctx); err != nil {
		return err
	}
	client, err := t.broker.client(ctx, false)
	if err != nil {
		return err
	}
	// Any other error, such as that of a node that has not heard of the new topic, says nothing of permissions.
	if err := checkPermission(ctx, client, t.name, kmsg.ACLOperationRead, kmsg.ACLOperationWrite); errors.Is(err, broker.ErrDenied) {
		return err
	}
	return nil
}

// parkedConfigs returns the settings of a parked topic, apart from its replication.
func parkedConfigs() map[string]*string {
	configs := maps.Clone(keptForever)
	configs[maxMessageKey] = new(strconv.Itoa(2 * broker.MaxParkingRecord))
	configs[segmentKey] = new(strconv.Itoa(parkedSegmentBytes))
	return configs
}

// spec describes the topic with n partitions.
func (t *parkedTopic) spec(ctx context.Context, client *kgo.Client, n int) (topicSpec, error) {
	return parkedSpec(ctx, client, t.name, n, t.source)
}

func parkedSpec(ctx context.Context, client *kgo.Client, name string, n int, source string) (topicSpec, error) {
	spec := topicSpec{name: name, partitions: int32(n), configs: parkedConfigs()}
	spec.fallbacks = []fallback{{key: segmentKey}, {maxMessageKey, new(strconv.Itoa(parkedBatchBytes))}}
	err := spec.replicateAs(ctx, client, source)
	return spec, err
}

// readRetention returns for how long the topic keeps a record, or zero for no limit. An administrator may have
// created it with one. Without the permission to describe its settings, those are taken to be weir's own.
func (t *parkedTopic) readRetention(ctx context.Context) time.Duration {
	t.mu.Lock()
	retention := t.retention
	isRecent := time.Since(t.retentionRead) < retentionMaxAge
	t.mu.Unlock()
	if isRecent || t.broker.limits.retention > 0 {
		return retention
	}

	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	client, err := t.broker.client(ctx, false)
	if err != nil {
		return retention
	}
	described, err := kadm.NewClient(client).DescribeTopicConfigs(ctx, t.name)
	s := settingsIn(described, err)
	if len(s) == 0 && !isDenial(err) {
		return retention // it does not exist yet, or the cluster is away
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.retention = max(0, s.duration("retention.ms"))
	t.retentionRead = time.Now()
	return t.retention
}
