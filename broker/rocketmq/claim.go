package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

// progressSize is the room for a feed's saved progress in a state.
const progressSize = 8 << 10

// A claim is a logclaim.Claim on one queue, which it holds under a lease. Three goroutines serve it: one pulls
// for each feed (pull.go), and one renews the lease and commits (commit.go).
type claim struct {
	logclaim.Claim
	member        *member
	partition     int32
	lease         *lease
	source, retry feed
	saveNow       chan struct{}
	delivering    sync.Mutex // keeps the feeds' calls of Deliver apart

	// lateCommit is the offset that the last holder may still commit, if it did not release the lease, or else noPosition.
	lateCommit int64

	anchor        anchor // Mu guards it against all but the source's puller, which alone changes it
	anchorChecked time.Time
}

// A feed is a logclaim.Feed with the queue that it pulls from.
type feed struct {
	*logclaim.Feed
	queue
	committed int64         // the group's offset at the broker
	credited  chan struct{} // wakes its puller
	reset     *int64        // where an administrator has moved it, if one has; under the claim's lock
}

// hold takes the lease on a shard, and consumes that until ctx ends. It returns nil once the claim has been handed back.
func (m *member) hold(ctx context.Context, i int) error {
	m.mu.Lock()
	s := *m.shards[i]
	m.mu.Unlock()
	if !s.isFree() {
		return session.ErrTaken
	}
	l, err := m.take(ctx, s.queue, m.topic.Sub.Group, m.topic.Sub.Member, cmp.Or(m.topic.Sub.SessionTimeout, defaultSession), s.leaseView)
	if err != nil {
		return err
	}
	defer l.unlock()

	c := &claim{member: m, partition: int32(i), lease: l, saveNow: make(chan struct{}, 1), lateCommit: noPosition}
	c.Marker = l.state.Marker
	c.Parking = m.parkingLogOf(s.queue, m.topic.Sub.Group, m.topic.Sub.Group)
	if !s.last.Released && s.last.Master != "" {
		c.lateCommit = s.last.Position
	}
	if err := c.openFeeds(ctx, &s); err != nil {
		releasing, cancel := context.WithTimeout(context.WithoutCancel(ctx), finalRequestTimeout)
		defer cancel()
		return errors.Join(err, l.release(releasing))
	}
	// The marker is part of each state.
	c.Open(m.topic.Sink, m.topic.Name, c.partition, logclaim.Hooks{OnCredit: c.wakePullers, OnMarker: c.saveSoon, FindReplays: c.findReplays})
	m.topic.Sink.Rebalanced()
	defer m.topic.Sink.Rebalanced()
	return c.run(ctx)
}

// openFeeds starts both feeds where the shard's last holder left them.
func (c *claim) openFeeds(ctx context.Context, s *shard) (err error) {
	m := c.member
	if err := c.openAnchor(ctx, s); err != nil {
		return err
	}
	positions := m.newPositionReader()
	c.source, err = m.openFeed(ctx, positions, s.queue, &s.leaseView, s.last.Position, s.last.Progress)
	if err != nil {
		return err
	}
	retryQueue := m.side(broker.RoleRetry, s.queue, m.topic.Sub.Group)
	c.retry, err = m.openFeed(ctx, positions, retryQueue, &s.leaseView, s.last.ReplayPosition, s.last.Replays)
	c.Source = c.source.Feed
	c.Retry = c.retry.Feed
	return err
}

// openFeed starts a feed at the group's committed offset. stated and progressText are the position and the
// progress that the lease's last state has for q.
func (m *member) openFeed(ctx context.Context, positions *positionReader, q queue, seen *leaseView, stated int64, progressText string) (f feed, err error) {
	f = feed{queue: q, credited: make(chan struct{}, 1)}
	if f.committed, err = positions.position(ctx, q, m.topic.Sub.Group); err != nil {
		return f, err
	}
	position := f.committed
	// After a failover the state may be ahead: a slave copies the log at once, but the offsets only every 10 s or so.
	if seen.failedOver && stated > position {
		// A topic that was created anew did not have that many messages when the state was stored.
		end, err := m.offset(ctx, searchOffset, q, "timestamp", text(seen.stored.UnixMilli()+1))
		if err != nil {
			return f, err
		}
		if stated <= end {
			position = stated
		}
	}
	s, err := m.span(ctx, q)
	f.Feed = logclaim.NewFeed(savedProgress(position, progressText, s), s.To)
	return f, err
}

// run serves the claim until it has ended. The end of ctx revokes it, and an error of any goroutine loses it.
func (c *claim) run(ctx context.Context) error {
	live, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	defer loops.Wait()
	defer fail(nil)
	loops.Go(func() { fail(c.read(live, &c.source, c.member.broker.tags)) })
	loops.Go(func() { fail(c.read(live, &c.retry, nil)) })
	loops.Go(func() { // A silent broker must not hold up a stop for a whole session.
		select {
		case <-c.Ended():
			pause.For(live, finalRequestTimeout)
			fail(context.DeadlineExceeded)
		case <-live.Done():
		}
	})
	stop := context.AfterFunc(ctx, c.drain)
	defer stop()

	err := c.commitLoop(live)
	if err != nil {
		c.Lose(err)
	}
	return err
}

// drain revokes the claim. A drain parks keys, which it must not if the queue goes to another program.
func (c *claim) drain() {
	if c.member.foreign.Load() {
		c.Foreign(true)
	}
	c.Revoke()
}

func (c *claim) wakePullers() {
	pause.Nudge(c.source.credited)
	pause.Nudge(c.retry.credited)
}

func (c *claim) saveSoon() { pause.Nudge(c.saveNow) }
