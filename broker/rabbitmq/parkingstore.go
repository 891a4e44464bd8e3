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
	return b.highestNumberBy(queue, known, func(name string) (bool, error) { return b.isVisible(ctx, name) })
}

// highestNumberBy is highestNumber with the caller's way to ask for a queue.
func (b *Broker) highestNumberBy(queue string, known int, isVisible func(name string) (bool, error)) (int, error) {
	for {
		used, err := b.hasLockOrLog(queue, memberLockSuffix(known+1), isVisible)
		if err != nil || !used {
			return known, err
		}
		known++
	}
}

// hasLockOrLog reports whether a queue has the lock with a suffix, or that lock's parking log.
func (b *Broker) hasLockOrLog(queue, suffix string, isVisible func(name string) (bool, error)) (bool, error) {
	if found, err := isVisible(b.names.lock(queue, suffix)); found || err != nil {
		return found, err
	}
	return isVisible(b.names.parked(queue, suffix))
}

// isVisible reports whether a queue exists. One that the user may not see counts as missing.
func (b *Broker) isVisible(ctx context.Context, queue string) (bool, error) {
	return askAbout(ctx, b, queue, (*connection).isVisible)
}

func (c *connection) isVisible(queue string) (bool, error) {
	exists, err := c.exists(queue)
	if errors.Is(classify(err), broker.ErrDenied) {
		return false, nil
	}
	return exists, err
}
