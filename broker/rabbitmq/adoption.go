package rabbitmq

import (
	"context"
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/adopt"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// searchInterval is how often a member looks for new numbers while the group's size does not change. Each
	// queue that it asks for in vain is a line in the broker's log.
	searchInterval = 5 * time.Minute

	// expiredLocks is how far a member's first search goes past the last number that is in use. The
	// locks that older versions have made expire, and so leave gaps.
	expiredLocks = 8
)

// memberNumbers are the numbered locks and parking logs of an unordered queue. They implement adopt.Numbers.
type memberNumbers struct {
	queue *queue

	// Only Highest uses these.
	highest  int
	members  int // the shelf's consumers at the last search
	searched time.Time
}

// adoptLogs finishes the parked messages of members that have left, for as long as this member wants the queue.
func (q *queue) adoptLogs(ctx context.Context, numbers adopt.Numbers) {
	for ctx.Err() == nil {
		_ = q.wanted().While(ctx, func() {}, func(ctx context.Context) error { // it returns this function's nil
			adopt.Run(ctx, numbers, q.log)
			return nil
		})
	}
}

// Highest implements adopt.Numbers. A member that has never had a lock adopts nothing.
func (m *memberNumbers) Highest(ctx context.Context) (int, error) {
	q := m.queue
	own := int(q.lockNumber.Load())
	if own == 0 {
		return 0, nil
	}
	members := 0
	if q.hasShelf.Load() {
		// Each member has one consumer there. Without the count, the search is only less prompt.
		shelf, _ := q.broker.count(ctx, q.shelfName())
		members = shelf.consumers
	}
	if members == m.members && time.Since(m.searched) < searchInterval {
		return m.highest, nil
	}
	if err := m.search(ctx, max(own, m.highest)); err != nil {
		return m.highest, err
	}
	m.members = members
	m.searched = time.Now()
	return m.highest, nil
}

// search finds the highest number, which is at least known.
func (m *memberNumbers) search(ctx context.Context, known int) (err error) {
	b, queue := m.queue.broker, m.queue.name
	if m.highest, err = b.highestNumber(ctx, queue, known); err != nil || !m.searched.IsZero() {
		return err
	}
	for n := m.highest + 2; n <= m.highest+1+expiredLocks; n++ {
		exists, err := b.isVisible(ctx, b.names.parked(queue, memberLockSuffix(n)))
		if err != nil {
			return err
		}
		if exists {
			return m.search(ctx, n)
		}
	}
	return nil
}

// IsFree implements adopt.Numbers.
func (m *memberNumbers) IsFree(ctx context.Context, n int) (bool, error) {
	return m.queue.isLockFree(ctx, memberLockSuffix(n))
}

// HasParked implements adopt.Numbers.
func (m *memberNumbers) HasParked(ctx context.Context, n int) (bool, error) {
	return m.queue.hasParked(ctx, memberLockSuffix(n))
}

// Hold implements adopt.Numbers.
func (m *memberNumbers) Hold(ctx context.Context, n int) error {
	return m.queue.adoptLog(ctx, memberLockSuffix(n), adopt.Partition(m.queue.partition, n))
}

// isLockFree reports whether a lock seems to have no holder. It makes one again that has expired, which closes the gap for tools too.
func (q *queue) isLockFree(ctx context.Context, suffix string) (bool, error) {
	found, err := q.broker.count(ctx, q.broker.names.lock(q.name, suffix))
	if errors.Is(err, broker.ErrNoDestination) {
		err = q.createLock(ctx, suffix)
	}
	if errors.Is(err, broker.ErrDenied) {
		return false, nil
	}
	return found.consumers == 0, err
}

// hasParked reports whether a lock's log has parked keys, as of a moment ago.
func (q *queue) hasParked(ctx context.Context, suffix string) (bool, error) {
	b := q.broker
	return adopt.HasParked(ctx, glancingLog{b.newParkingLog(b.names.parked(q.name, suffix), nil)})
}

// A glancingLog answers Last without a sentinel, so a log that is looked at for years does not grow.
type glancingLog struct{ *parkingLog }

func (l glancingLog) Last(ctx context.Context) (*broker.ParkingRecord, error) { return l.Glance(ctx) }

// adoptLog tries once to take a lock, and holds a claim on its log until that has ended.
func (q *queue) adoptLog(ctx context.Context, suffix string, partition int32) error {
	take := func(c *claim, ctx context.Context) (err error) {
		c.lockSuffix = suffix
		c.lock, err = q.tryFreeLock(ctx, c.conn, suffix)
		return err
	}
	err := q.runClaim(ctx, take, func(c *claim, ctx, stop context.Context) error { return c.holdAdopted(ctx, stop, partition) })
	if errors.Is(err, errLocked) {
		return nil
	}
	return err
}

// holdAdopted holds a claim that has a parking log and no messages, until it has drained or is lost.
func (c *claim) holdAdopted(ctx, stop context.Context, partition int32) error {
	q := c.queue
	c.runBeside(func() error { return c.lock.hold(ctx, c.lookInterval()) })
	info := broker.ClaimInfo{Partition: partition, Parking: c.openParkingLog(false)}
	_, finish := c.openClaim(stop, info)
	defer finish()
	q.log.Info("finishing the parked messages of a member that has left", "parked", q.broker.names.parked(q.name, c.lockSuffix))
	q.sink.Rebalanced()
	c.lock.watch(c.renewLease)
	c.runBeside(func() error { return c.keepConfirmed(ctx) })
	for {
		select {
		case <-c.lock.requested:
			c.Revoke()
		case <-c.Ended():
			return nil
		case <-ctx.Done():
			c.Lose(context.Cause(ctx))
			return context.Cause(ctx)
		}
	}
}

// awaitFreeLock is for a member that found all its locks taken, and may make no other. It asks for them, which
// makes those who have only adopted one let go. It ends the claim when one is free, so that the next claim takes it.
func (c *claim) awaitFreeLock(ctx context.Context) error {
	q := c.queue
	var asked time.Time
	for pause.For(ctx, c.lookInterval()) {
		ask := time.Since(asked) > adopt.Grace
		if ask {
			asked = time.Now()
		}
		for n := 1; n <= c.takenLocks; n++ {
			name := q.broker.names.lock(q.name, memberLockSuffix(n))
			// After a failure the member only goes on as it is.
			found, err := q.broker.askAboutLock(ctx, name, ask)
			if err == nil && found.consumers == 0 {
				q.log.Info("a lock has come free, so this member takes the queue again with that")
				c.Revoke()
				return nil
			}
		}
	}
	return nil
}

// askAboutLock returns a lock's counts. With request, it also tells a holder that the lock is wanted.
func (b *Broker) askAboutLock(ctx context.Context, name string, request bool) (counts, error) {
	found, err := askAbout(ctx, b, name, (*connection).countOrUnanswered)
	if err == nil && found.consumers > 0 && request {
		err = b.publish(ctx, name, []amqp.Publishing{{Type: requestType}})
	}
	return found, err
}
