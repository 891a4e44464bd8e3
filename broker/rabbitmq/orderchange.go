package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/broker/internal/adopt"
	"github.com/weir/weir/internal/base/pause"
)

// Ordered and unordered members have different parking logs, so a change of --key or --order could leave messages
// behind. An ordered member refuses to start then, since what was parked without order cannot be put in order. An unordered
// member adopts the ordered log. So where both kinds of log have messages, there is still a member that finishes them all.

// orderedLogPartition is added to a queue's partition for the claim on its adopted ordered log. It is above the
// partitions of the side queues, and below those of the adopted numbers.
const orderedLogPartition = 500

var (
	errParkedUnordered = errors.New("has messages that were parked without --key or --order, and an ordered member would run later ones first; " +
		"run a member without --key and --order until weir keys list shows nothing, and then change the flags")

	errParkedOrdered = errors.New("has messages that were parked under --key or --order, and those must finish before the queue is consumed without order; " +
		"weir keys list shows them, and weir keys dead-letter gives them up")
)

// checkNoUnorderedLogs returns errParkedUnordered if a member of an unordered queue has left parked messages.
func (b *Broker) checkNoUnorderedLogs(ctx context.Context, conn *connection, queue string) error {
	highest, err := b.highestNumberBy(queue, 0, conn.isVisible)
	if err != nil {
		return err
	}
	for n := 1; n <= highest; n++ {
		name := b.names.parked(queue, memberLockSuffix(n))
		parked, err := adopt.HasParked(ctx, b.newParkingLog(name, conn))
		if err != nil {
			return err
		}
		if parked {
			return fmt.Errorf("the parking log %q %w", name, errParkedUnordered)
		}
	}
	return nil
}

// checkNoOrderedLog returns errParkedOrdered if an ordered member has left parked messages.
func (b *Broker) checkNoOrderedLog(ctx context.Context, conn *connection, queue string) error {
	name := b.names.parked(queue, "")
	parked, err := adopt.HasParked(ctx, glancingLog{b.newParkingLog(name, conn)})
	if parked {
		return fmt.Errorf("the parking log %q %w", name, errParkedOrdered)
	}
	return err
}

// awaitOrderedLog keeps an unordered member from its first claim until the ordered log is empty. Meanwhile an ordered
// member finishes that log, or else one that adopts it.
func (c *claim) awaitOrderedLog(ctx context.Context) error {
	q := c.queue
	for !q.hasClaimed {
		err := q.broker.checkNoOrderedLog(ctx, c.conn, q.name)
		if !errors.Is(err, errParkedOrdered) {
			return err
		}
		q.waiting(err)
		if !pause.For(ctx, c.lookInterval()) {
			return ctx.Err()
		}
	}
	return nil
}

// An orderedLog is the lock and the parking log of a queue's ordered members, for an unordered
// member to adopt. It implements adopt.Numbers, with 1 as its only number.
type orderedLog struct {
	queue *queue

	// Only Highest uses these.
	found    bool
	searched time.Time
}

// Highest implements adopt.Numbers. It returns zero for a queue that has never been ordered.
func (o *orderedLog) Highest(ctx context.Context) (int, error) {
	if !o.found && time.Since(o.searched) >= searchInterval {
		b := o.queue.broker
		found, err := b.hasLockOrLog(o.queue.name, "", func(name string) (bool, error) { return b.isVisible(ctx, name) })
		if err != nil {
			return 0, err
		}
		o.found = found
		o.searched = time.Now()
	}
	if o.found {
		return 1, nil
	}
	return 0, nil
}

// IsFree implements adopt.Numbers. It makes a lock again that has been deleted, since the log may be left.
func (o *orderedLog) IsFree(ctx context.Context, _ int) (bool, error) {
	return o.queue.isLockFree(ctx, "")
}

// HasParked implements adopt.Numbers.
func (o *orderedLog) HasParked(ctx context.Context, _ int) (bool, error) {
	return o.queue.hasParked(ctx, "")
}

// Hold implements adopt.Numbers.
func (o *orderedLog) Hold(ctx context.Context, _ int) error {
	q := o.queue
	return q.adoptLog(ctx, "", q.partition+orderedLogPartition)
}
