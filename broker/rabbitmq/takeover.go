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

	// patience is how long the last holder's messages may take to be back, from when its consumer is first seen.
	patience  time.Duration
	firstSeen time.Time
}

func takeoverFrom(last lockState, classic bool, now time.Time) takeover {
	age := now.Sub(last.Seen)
	switch {
	case classic || age > forgetAfter: // a classic queue forgets a consumer with its node
		return takeover{}
	case !last.Consuming:
		return takeover{lost: last.Lost}
	}
	// A holder that is cut off from the cluster starts handlers until its lease ends.
	t := takeover{lost: last.Lost + 1, patience: time.Duration(last.LeaseMS) * time.Millisecond}
	if age > silentAfter {
		t.patience = max(t.patience, noticeSpread)
	}
	return t
}

// remaining is how much longer the last holder's messages may take. It is for when another consumer has just been seen.
func (t *takeover) remaining() time.Duration {
	if t.firstSeen.IsZero() {
		t.firstSeen = time.Now()
	}
	return t.patience - time.Since(t.firstSeen)
}

// A view is the counts of a queue and its shelf, without this member's consumers.
type view struct{ source, shelf counts }

func (v view) others() int { return max(v.source.consumers, v.shelf.consumers) }

// servedInAttach is how much of the wait for the last holder can pass while this one attaches. With a lost consumer on the queue, that takes a while.
func (v view) servedInAttach() time.Duration {
	if v.source.consumers > 0 {
		return revivalPatience
	}
	return 0
}

// look returns errUnanswered for a queue whose leader is too slow to give its counts.
func (c *claim) look() (v view, err error) {
	if v.source, err = c.conn.countPromptly(c.queue.name); err == nil && c.hasShelf {
		v.shelf, err = c.conn.countPromptly(c.queue.shelfName())
	}
	return v, err
}

// awaitAlone waits until no other consumer seems to have a message. The counts may still be false zeros, so attach checks them again.
func (c *claim) awaitAlone(ctx context.Context) (view, error) {
	q, began := c.queue, time.Now()
	announce := q.standingBy()
	for wait := 5 * time.Millisecond; ; wait = min(2*wait, standbyInterval) {
		v, err := c.look()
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
		case c.takeover.remaining() > v.servedInAttach():
			if lasting {
				q.waiting(errUnreturned)
				c.passOnWait()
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

// passOnWait saves the next holder the time that this one has waited. Shards often change hands again just after a takeover.
func (c *claim) passOnWait() {
	remaining := c.takeover.remaining().Milliseconds()
	c.lock.change(func(s *lockState) {
		if !s.attached {
			s.LeaseMS = min(s.LeaseMS, remaining)
		}
	})
	c.lock.storeSoon()
}

func (c *claim) mayRelay(ctx context.Context) error {
	if !c.hasShelf {
		return errors.New("this member has no right to it; as an administrator, run weir setup with this member's flags, and grant what it lists with --print")
	}
	return c.queue.broker.tryPublishing(ctx, c.queue.name)
}
