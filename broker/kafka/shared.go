package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/slots"
)

// slotsAtOnce is how many partitions a shared topic starts with, and grows by.
const slotsAtOnce = 16

// A sharedTopic holds the parking logs, or the replays, of all topics of a group's pattern. Package slots says how.
// It implements slots.Topic.
type sharedTopic struct {
	logs  *parkedTopic // reads and appends in any partition
	role  broker.Role
	index *slots.Index
}

// sharedName returns the name of a group's shared topic with the role parked or retry.
func (b *Broker) sharedName(role broker.Role, group string) string {
	return b.common.Names.Of(role, broker.SharedScope(group), helperName(group, role))
}

// sharedTopic returns a group's shared topic, which may not exist. It returns nil where there can be none: under a name
// that a source's own topic has too, and on a service that would expire the index. It does no I/O.
func (b *Broker) sharedTopic(role broker.Role, group string) *sharedTopic {
	name := b.sharedName(role, group)
	if b.limits.retention > 0 || name == b.sideTopic(role, "topic", group) {
		return nil
	}
	known, ok := b.sharedTopics.Load(name)
	if !ok {
		logs := b.newLogTopic(name, "")
		known, _ = b.sharedTopics.LoadOrStore(name, &sharedTopic{logs: logs, role: role, index: slots.NewIndex(logs.logOf(0))})
	}
	return known.(*sharedTopic)
}

func (t *sharedTopic) Name() string { return t.logs.name }

func (t *sharedTopic) Slots(ctx context.Context) (slots.Table, error) { return t.index.Read(ctx) }

func (t *sharedTopic) LogIn(slot int32) broker.ParkingLog { return t.logs.logOf(slot) }

// spec describes the topic, which is replicated like one of its sources.
func (t *sharedTopic) spec(ctx context.Context, client *kgo.Client, source string) (topicSpec, error) {
	if t.role == broker.RoleRetry {
		return deadLetterSpec(ctx, client, t.Name(), slotsAtOnce, source)
	}
	return parkedSpec(ctx, client, t.Name(), slotsAtOnce, source)
}

// create creates the topic unless it exists.
func (t *sharedTopic) create(ctx context.Context, source string) error {
	client, err := t.logs.broker.client(ctx, false)
	if err != nil {
		return err
	}
	if err := createUnlessExists(ctx, client, t.Name(), func() (topicSpec, error) { return t.spec(ctx, client, source) }); err != nil {
		return fmt.Errorf("creating topic %q: %w", t.Name(), classify(err))
	}
	return nil
}

// Provide implements slots.Topic.
func (t *sharedTopic) Provide(ctx context.Context, source slots.Source) (int32, error) {
	ctx, cancel := context.WithTimeout(ctx, parkingTimeout)
	defer cancel()
	client, err := t.logs.broker.client(ctx, false)
	if err == nil {
		err = t.create(ctx, source.Topic)
	}
	if err != nil {
		return 0, prefix.Add(err)
	}
	// Any other error says nothing of permissions.
	if err := checkPermission(ctx, client, t.Name(), kmsg.ACLOperationRead, kmsg.ACLOperationWrite); errors.Is(err, broker.ErrDenied) {
		return 0, prefix.Add(err)
	}
	if kept := t.logs.readRetention(ctx); kept > 0 {
		return 0, fmt.Errorf("kafka: topic %q deletes records after %v, and its first partition has to keep them for good; run %s",
			t.Name(), kept.Round(time.Second), alter(t.Name(), "retention.ms=-1"))
	}
	slot, err := t.index.Assign(ctx, source)
	if err != nil {
		return 0, err
	}
	if has, _ := partitionsOf(ctx, client, t.Name()); has > int(slot) { // if that fails, so does growing
		return slot, nil
	}
	return slot, prefix.Add(growTo(ctx, client, t.Name(), (int(slot)/slotsAtOnce+1)*slotsAtOnce, "one for each source partition that has used it"))
}

// parkingLogOf returns the parking log of a claim's partition. It does no I/O.
func (m *member) parkingLogOf(id partitionID) broker.ParkingLog {
	shared := m.broker.sharedTopic(broker.RoleParked, m.sub.Group)
	if shared == nil {
		return m.parkedTopicOf(id.topic).logOf(id.partition)
	}
	log := &slots.Log{Source: slots.Source{Topic: id.topic, Partition: id.partition}, Shared: shared, TakesSlot: m.pattern != nil}
	if m.pattern == nil || m.pattern.exists(m.broker.parkedName(id.topic, m.sub.Group)) {
		log.Own = m.parkedTopicOf(id.topic).logOf(id.partition)
	}
	return log
}

// parkedTopicOf returns a source's own topic of parking logs.
func (m *member) parkedTopicOf(source string) *parkedTopic {
	t, known := m.parked.Load(source)
	if !known {
		t, _ = m.parked.LoadOrStore(source, m.broker.newParkedTopic(source, m.sub.Group))
	}
	return t.(*parkedTopic)
}

// slotsOf returns the slots in a group's shared topic, for a tool. There are none if it is missing or denied, as it is for
// a group that has always named its topics.
func (b *Broker) slotsOf(ctx context.Context, role broker.Role, group string) (t *sharedTopic, table slots.Table, err error) {
	if t = b.sharedTopic(role, group); t == nil {
		return nil, nil, nil
	}
	table, err = t.Slots(ctx)
	if errors.Is(err, broker.ErrNoDestination) || errors.Is(err, broker.ErrDenied) {
		return nil, nil, nil
	}
	return t, table, err
}
