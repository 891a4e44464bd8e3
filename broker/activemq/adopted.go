package activemq

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/adopt"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

var (
	errSharedGroups = errors.New("with share_groups a key can move to another member at any time, so nothing is parked; drop share_groups from the URL")

	errParkedFirst = errors.New("it has parked messages from before share_groups, which come before the queue's; a member finishes those first")
)

// orphans implements adopt.Numbers for a queue. Those numbers begin at 1, so each is one above the lock's. That includes the
// lock of the ordered queue, whose log would otherwise be stranded when the members become unordered.
type orphans struct {
	*queue
	highest int // of the locks
}

// adoptOrphans finishes the parked messages of members that have left, whenever the member wants the queue, until ctx ends.
func (q *queue) adoptOrphans(ctx context.Context) {
	numbers := &orphans{queue: q}
	for ctx.Err() == nil {
		_ = session.TopicWanted(q.Sub, q.Name).While(ctx, func() {}, func(ctx context.Context) error {
			adopt.Run(ctx, numbers, q.Log)
			return nil
		})
	}
}

// highestLock returns the highest number of a queue's locks, given one that is known. Members take the
// lowest free one, so there is no gap.
func (b *Broker) highestLock(ctx context.Context, queue string, known int) (int, error) {
	for ; ; known++ {
		_, err := b.queueStats(ctx, b.numberedLock(queue, known+1))
		if errors.Is(err, broker.ErrNoDestination) {
			return known, nil
		}
		if err != nil {
			return known, err
		}
	}
}

// Highest finds only the ordered queue's lock without management, since the members of a shared queue then park nothing.
func (o *orphans) Highest(ctx context.Context) (n int, err error) {
	o.highest, err = o.broker.highestLock(ctx, o.Name, o.highest)
	if lacksManagement(err) {
		return orderedNumber + 1, nil
	}
	return o.highest + 1, err
}

func (o *orphans) IsFree(ctx context.Context, n int) (bool, error) {
	if n-1 == orderedNumber && o.Sub.Ordered && !o.broker.shareGroups {
		return false, nil // The member takes that lock with the queue.
	}
	state, err := o.broker.queueStats(ctx, o.broker.numberedLock(o.Name, n-1))
	if errors.Is(err, broker.ErrNoDestination) || lacksManagement(err) {
		return true, nil // Hold decides in any case.
	}
	return state.consumers == 0, err
}

func (o *orphans) HasParked(ctx context.Context, n int) (bool, error) {
	return o.hasParked(ctx, n-1)
}

// hasParked reports whether the log of a lock has parked keys. A user who may not read it is taken never to have parked any.
func (q *queue) hasParked(ctx context.Context, number int) (bool, error) {
	return adopt.HasParked(ctx, &parkingLog{broker: q.broker, name: q.broker.parkedName(q.Name, number)})
}

// checkNothingParked fails while an ordered member's log has parked keys, which a member that shares the groups would pass.
func (q *queue) checkNothingParked(ctx context.Context) error {
	parked, err := q.hasParked(ctx, orderedNumber)
	if parked {
		return fmt.Errorf("queue %q: %w", q.broker.parkedName(q.Name, orderedNumber), errParkedFirst)
	}
	return err
}

func (o *orphans) Hold(ctx context.Context, n int) error {
	conn, err := o.broker.dial(ctx, "weir "+o.Sub.Member)
	if err != nil {
		return err
	}
	defer conn.close()
	c := &claim{queue: o.queue, conn: conn}
	if c.lock, err = conn.openLock(ctx, o.broker.numberedLock(o.Name, n-1)); err != nil {
		return err
	}
	c.lock.number = n - 1
	if mine, err := c.lock.tryAcquire(ctx, conn, 2*quietTime); !mine {
		return err
	}
	c.Claim = o.Sink.Open(broker.ClaimInfo{
		Topic: o.Name, Partition: adopt.Partition(0, n), KeepsMarker: true, Marker: c.lock.found[markerSubject], Parking: c.parkingLog(c.lock.number),
	}, c)
	return c.runAdopted(ctx)
}

// runAdopted keeps the lock of a claim that has no messages of its own, until that has ended. The end of ctx revokes it.
func (c *claim) runAdopted(ctx context.Context) error {
	live, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	defer loops.Wait()
	defer fail(nil)
	loops.Go(func() { fail(c.confirm(live)) })
	loops.Go(func() { fail(c.lock.maintain(live)) })
	if c.lock.number == orderedNumber {
		loops.Go(func() { c.makeWay(live) })
	}
	defer context.AfterFunc(ctx, c.Revoke)()
	select {
	case <-c.Ended():
		return nil
	case <-live.Done():
		c.Lose(context.Cause(live))
		return context.Cause(live)
	}
}

// makeWay revokes a claim that has adopted the ordered queue's log, once an ordered member waits for that lock. A held
// key could otherwise keep that member from the queue for good.
func (c *claim) makeWay(ctx context.Context) {
	b := c.queue.broker
	for pause.For(ctx, probeInterval) {
		state, err := b.queueStats(ctx, b.numberedLock(c.queue.Name, orderedNumber))
		if err == nil && state.consumers > 1 {
			c.Revoke()
			return
		}
	}
}
