package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// The lock and the queue have leaders of their own, so the lock can pass before the last holder's messages
// are back. They are back for certain once the queue no longer lists its consumer. But a quorum queue goes
// on listing a consumer that was lost with its node, until that node returns, and does not show whether it has
// noticed the loss. So a new holder gives it the time to notice, and then reads through a relay.
const (
	// silentAfter tells a node that fell silent from one that died. The others notice a death at once, and
	// silence after about a minute, each on its own clock, at up to noticeSpread apart.
	silentAfter  = 3 * stateInterval
	noticeSpread = 20 * time.Second

	// forgetAfter is when a consumer is more likely to be another program's than a lost one.
	forgetAfter = 10 * time.Minute
)

var errUnreturned = errors.New("the queue still lists the last holder's consumer, as when its node is down, so its messages may not be back yet")

// A takeover is what a holder knows of the queue's other consumers.
type takeover struct {
	// lost is how many of them can be earlier holders'.
	lost int

	// timeout is how long the last holder's messages may take to be back, from when its consumer is first seen.
	timeout   time.Duration
	firstSeen time.Time
}

// takeoverFrom works out, from the state that the last holder left, how many lost consumers the queue may list and how
// long to wait for their messages.
func takeoverFrom(last lockState, classic bool, now time.Time) takeover {
	age := now.Sub(last.Seen)
	switch {
	case classic || age > forgetAfter: // a classic queue forgets a consumer with its node
		return takeover{}
	case !last.Consuming:
		return takeover{lost: last.Lost}
	}
	// A holder that is cut off from the cluster starts handlers until its lease ends.
	t := takeover{lost: last.Lost + 1, timeout: time.Duration(last.LeaseMS) * time.Millisecond}
	if age > silentAfter {
		t.timeout = max(t.timeout, noticeSpread)
	}
	return t
}

// remaining returns how much longer the last holder's messages may take. Call it only when another consumer has just
// been seen, since the first call starts the clock.
func (t *takeover) remaining() time.Duration {
	if t.firstSeen.IsZero() {
		t.firstSeen = time.Now()
	}
	return t.timeout - time.Since(t.firstSeen)
}

// A queueCounts is the counts of a queue and its shelf, without this member's consumers.
type queueCounts struct{ source, shelf counts }

// others returns how many consumers the queue or its shelf has, whichever is more.
func (v queueCounts) others() int { return max(v.source.consumers, v.shelf.consumers) }

// waitSpentInAttach returns how much of the wait for the last holder passes anyway while this member attaches. With a
// lost consumer on the queue, attaching takes a while.
func (v queueCounts) waitSpentInAttach() time.Duration {
	if v.source.consumers > 0 {
		return revivalTimeout
	}
	return 0
}

// countOthers returns the counts of the queue and its shelf, before this member consumes them. It returns errUnanswered
// if a queue's leader is too slow to give them.
func (c *claim) countOthers() (v queueCounts, err error) {
	if v.source, err = c.conn.countOrUnanswered(c.queue.name); err == nil && c.hasShelf {
		v.shelf, err = c.conn.countOrUnanswered(c.queue.shelfName())
	}
	return v, err
}

// awaitAlone waits until no other consumer seems to have a message. The counts may still be false zeros, so attach checks them again.
func (c *claim) awaitAlone(ctx context.Context) (queueCounts, error) {
	q := c.queue
	began := time.Now()
	announce := q.standbyReporter()
	for wait := 5 * time.Millisecond; ; wait = min(2*wait, standbyInterval) {
		v, err := c.countOthers()
		if errors.Is(err, errUnanswered) && ctx.Err() == nil {
			q.waiting(err)
			continue
		}
		if err != nil || v.others() == 0 {
			return v, err
		}
		// A consumer whose channel has closed is listed for a moment longer.
		lasting := time.Since(began) > standbyInterval
		switch {
		case v.others() > c.takeover.lost:
			if lasting {
				announce()
			}
		case c.takeover.remaining() > v.waitSpentInAttach():
			if lasting {
				q.waiting(errUnreturned)
				c.recordRemainingWait()
			}
		case v.source.consumers == 0:
			return v, nil
		default:
			err := c.mayRelay(ctx)
			if err == nil {
				return v, nil
			}
			q.waiting(fmt.Errorf("the queue lists a consumer on a node that is down, so until that is back, order needs the shelf: %w", err))
			wait = standbyInterval
		}
		if !pause.For(ctx, wait) {
			return v, ctx.Err()
		}
	}
}

// recordRemainingWait writes into the lock how much of the wait is left, so that the next holder does not begin it
// again. Shards often change hands again just after a takeover.
func (c *claim) recordRemainingWait() {
	remaining := c.takeover.remaining().Milliseconds()
	c.lock.change(func(s *lockState) {
		if !s.attached {
			s.LeaseMS = min(s.LeaseMS, remaining)
		}
	})
	c.lock.storeSoon()
}

// mayRelay returns why this member cannot move messages through the shelf, or nil.
func (c *claim) mayRelay(ctx context.Context) error {
	if !c.hasShelf {
		return errors.New("this member has no permission to use it; as an administrator, run weir setup with this member's flags, and grant what it lists with --print")
	}
	return c.queue.broker.tryPublishing(ctx, c.queue.name)
}
