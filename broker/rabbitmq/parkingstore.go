package rabbitmq

import (
	"context"
	"errors"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// ParkingLogs implements ops.ParkingStore. A queue has one group, so the group's name plays no part.
func (b *Broker) ParkingLogs(ctx context.Context, _, topic string) (logs []ops.ParkingLog, _ error) {
	queues, err := b.backingQueuesOf(ctx, topic)
	if err != nil {
		return nil, prefix.Add(err)
	}
	for _, p := range queues {
		names, err := b.parkingLogsOf(ctx, topic, p)
		if err != nil {
			return nil, prefix.Add(err)
		}
		for _, name := range names {
			logs = append(logs, ops.ParkingLog{ParkingLog: b.newParkingLog(name, nil), Partition: p.partition})
		}
	}
	return logs, nil
}

// parkingLogsOf returns the names of the parking logs that one of a topic's queues has, and that this user may see.
func (b *Broker) parkingLogsOf(ctx context.Context, topic string, p backingQueue) (names []string, err error) {
	candidates := []string{b.names.parked(p.queue, "")}
	if _, isShard := b.names.shardOf(topic, p.queue); !isShard {
		highest, err := b.highestNumber(ctx, p.queue, 0)
		if err != nil {
			return nil, err
		}
		for n := 1; n <= highest; n++ {
			candidates = append(candidates, b.names.parked(p.queue, memberLockSuffix(n)))
		}
	}
	for _, name := range candidates {
		visible, err := b.isVisible(ctx, name)
		if err != nil {
			return nil, err
		}
		if visible {
			names = append(names, name)
		}
	}
	return names, nil
}

// highestNumber returns the highest number that has a lock or a parking log on an unordered queue, or else known. It
// looks only above known. Members take the numbers in turn, so it stops at the first that has neither.
func (b *Broker) highestNumber(ctx context.Context, queue string, known int) (int, error) {
	for {
		suffix := memberLockSuffix(known + 1)
		used, err := b.isVisible(ctx, b.names.lock(queue, suffix))
		if err == nil && !used {
			used, err = b.isVisible(ctx, b.names.parked(queue, suffix))
		}
		if err != nil || !used {
			return known, err
		}
		known++
	}
}

// isVisible reports whether a queue exists. One that the user may not see counts as missing.
func (b *Broker) isVisible(ctx context.Context, queue string) (bool, error) {
	exists, err := b.exists(ctx, queue)
	if errors.Is(err, broker.ErrDenied) {
		return false, nil
	}
	return exists, err
}
