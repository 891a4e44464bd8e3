package pulsar

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/adopt"
	"github.com/weir/weir/broker/ops"
)

// A shardID names a shard in what weir stores. slices is the URL's key_shared, and zero without that.
type shardID struct{ partition, slice, slices int }

const slicedShard = "partition.%d.slice.%d.of.%d"

// String returns the name of the subscription that has the shard's state.
func (s shardID) String() string {
	if s.slices == 0 {
		return fmt.Sprint("partition.", s.partition)
	}
	return fmt.Sprintf(slicedShard, s.partition, s.slice, s.slices)
}

// parseShardID is the reverse of String.
func parseShardID(name string) (s shardID, ok bool) {
	_, _ = fmt.Sscanf(name, slicedShard, &s.partition, &s.slice, &s.slices) // A name with no slice ends early.
	return s, s.String() == name
}

// shardsOf returns the shards of a topic with so many partitions, under this Broker's key_shared.
func (b *Broker) shardsOf(partitions int) (shards []shardID) {
	for partition := range partitions {
		for slice := range b.shardsInPartition() {
			shards = append(shards, shardID{partition, slice, b.slices})
		}
	}
	return shards
}

// claimedShards returns the shards of a topic that the group has ever claimed, under any key_shared. It finds
// none for a user who may not see the group's states.
func (b *Broker) claimedShards(ctx context.Context, topic, group string) (shards []shardID, err error) {
	names, err := get[[]string](ctx, b, b.resolve(b.stateTopic(topic, group)).path("/subscriptions"))
	if errors.Is(err, broker.ErrNoDestination) || errors.Is(err, broker.ErrDenied) {
		return nil, nil
	}
	slices.Sort(names)
	for _, name := range names {
		if s, ok := parseShardID(name); ok {
			shards = append(shards, s)
		}
	}
	return shards, err
}

// ParkingLogs implements ops.ParkingStore. It also finds the logs of members whose key_shared is not this Broker's.
func (b *Broker) ParkingLogs(ctx context.Context, group, name string) (logs []ops.ParkingLog, err error) {
	shards, err := b.allShards(ctx, name, group)
	if err != nil {
		return nil, prefix.OfTopic(name, err)
	}
	logs = make([]ops.ParkingLog, len(shards))
	var asking errgroup.Group
	asking.SetLimit(maxFetches)
	for i, s := range shards {
		asking.Go(func() error {
			log := &parkingLog{broker: b, name: b.parkedTopic(name, group, s)}
			err := log.call(ctx, func(context.Context) error { return nil })
			if err == nil {
				logs[i] = ops.ParkingLog{ParkingLog: log, Partition: int32(s.partition)}
			} else if !errors.Is(err, broker.ErrNoDestination) {
				return err
			}
			return nil
		})
	}
	err = asking.Wait()
	return slices.DeleteFunc(logs, func(log ops.ParkingLog) bool { return log.ParkingLog == nil }), err
}

// allShards returns the shards that a topic has under this Broker's key_shared, and then the others that have been claimed.
func (b *Broker) allShards(ctx context.Context, name, group string) ([]shardID, error) {
	t, err := b.find(ctx, name)
	if err != nil {
		return nil, err
	}
	shards := b.shardsOf(t.count())
	claimed, err := b.claimedShards(ctx, name, group)
	return append(shards, slices.DeleteFunc(claimed, func(s shardID) bool { return s.slices == b.slices })...), err
}

// checkSlicing fails while a partition has keys that were parked under another key_shared. No claim of this member's
// would find those, so their later messages would pass them.
func (m *member) checkSlicing(ctx context.Context, own shardID) error {
	b := m.broker
	claimed, err := b.claimedShards(ctx, m.topic.Name, m.topic.Sub.Group)
	if err != nil {
		return err
	}
	for _, s := range claimed {
		if s.partition != own.partition || s.slices == own.slices {
			continue
		}
		name := b.parkedTopic(m.topic.Name, m.topic.Sub.Group, s)
		parked, err := adopt.HasParked(ctx, &parkingLog{broker: b, name: name})
		if err != nil {
			return err
		}
		if !parked {
			continue
		}
		setting := fmt.Sprint("key_shared=", s.slices)
		if s.slices == 0 {
			setting = "no key_shared"
		}
		return fmt.Errorf("topic %q has keys that were parked by members with %s in their URL; run such members until weir keys lists none", name, setting)
	}
	return nil
}
