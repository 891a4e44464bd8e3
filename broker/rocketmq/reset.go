package rocketmq

import (
	"context"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/rocketmq/internal/remoting"
)

// An administrator can move a group while it runs, as with mqadmin resetOffsetByTime. A member hears of that in one
// of three ways:
//
//   - RocketMQ 5 answers the group's next pull with the new offset, whoever sends that pull.
//   - RocketMQ 4.9 sends the new offsets to the group's consumers, and leaves it to them to commit those.
//   - The committed offset is no longer the one that the holder committed.
//
// The holder then revokes its claim and commits the new offset, so that the next claim starts there.

// resetTo moves a feed to an offset, in place of all that its ledger knows.
func (c *claim) resetTo(f *feed, offset int64) {
	c.Mu.Lock()
	repeated := f.reset != nil && *f.reset == offset
	f.reset = &offset
	f.Changed()
	c.Mu.Unlock()
	if !repeated {
		c.member.topic.Log.Warn("the group's offset was reset at the broker, and weir goes on from there", "queue", f.String(), "offset", offset)
	}
	c.saveSoon()
	c.Revoke()
}

// noticeReset looks for a reset that no pull has brought. It runs before each commit, which would overwrite one.
func (c *claim) noticeReset(ctx context.Context) error {
	m := c.member
	f := &c.source
	if pushed, has := m.resets.take(f.queue); has {
		c.resetTo(f, pushed.offset)
	}
	position, certain, err := m.queryPosition(ctx, f.queue, m.topic.Sub.Group)
	if err == nil && !certain && position != f.committed {
		position, err = m.newPositionReader().position(ctx, f.queue, m.topic.Sub.Group)
	}
	if err != nil || position == f.committed {
		return err
	}
	f.committed = position
	if position != noPosition && position != c.lateCommit {
		c.resetTo(f, position)
	}
	return nil
}

// pushedResets are those that brokers have sent to a member, and that it has not yet applied.
type pushedResets struct {
	mu      sync.Mutex
	pending map[messageQueue]pushedReset
}

type pushedReset struct {
	offset int64
	at     time.Time
}

// pushedOffset matches one entry of such a request, which is not JSON: its keys are objects.
var pushedOffset = regexp.MustCompile(`\{"brokerName":"([^"]+)","queueId":(\d+),"topic":"([^"]+)"\}"?:(\d+)`)

// receive takes any request that a broker has sent.
func (r *pushedResets) receive(f *remoting.Frame) {
	if f.Code != resetOffsets {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending == nil {
		r.pending = map[messageQueue]pushedReset{}
	}
	for _, match := range pushedOffset.FindAllStringSubmatch(strings.ReplaceAll(string(f.Body), `\"`, `"`), -1) {
		id, badID := strconv.Atoi(match[2])
		offset, badOffset := strconv.ParseInt(match[4], 10, 64)
		if badID == nil && badOffset == nil {
			r.pending[messageQueue{Topic: match[3], Broker: match[1], ID: id}] = pushedReset{offset, time.Now()}
		}
	}
}

// peek returns a queue's pending reset, and leaves it pending.
func (r *pushedResets) peek(q queue) (reset pushedReset, has bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	reset, has = r.pending[messageQueue{q.topic, q.name, q.id}]
	return reset, has
}

// take returns a queue's pending reset, and forgets it.
func (r *pushedResets) take(q queue) (reset pushedReset, has bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := messageQueue{q.topic, q.name, q.id}
	reset, has = r.pending[key]
	delete(r.pending, key)
	return reset, has
}

// applyPushedReset applies a reset for a queue that no member holds, or drops one that its holder has seen
// too. It reports whether it changed the lease.
func (m *member) applyPushedReset(ctx context.Context, q queue, seen *leaseView) (changed bool, err error) {
	reset, has := m.resets.peek(q)
	switch {
	case !has:
		return false, nil
	case seen.isFree():
		err := m.moveLease(ctx, q, m.topic.Sub.Group, reset.offset, *seen)
		if errors.Is(err, session.ErrTaken) { // by another member, which was sent the same
			err = nil
		}
		if err == nil {
			m.resets.take(q)
		}
		return true, err
	case seen.since.Sub(reset.at) > session.MaxWait: // its holder is alive, and was sent the same
		m.resets.take(q)
	}
	return false, nil
}
