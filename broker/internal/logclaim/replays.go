package logclaim

import (
	"context"

	"github.com/weir/weir/broker"
)

// replayWait is what AwaitReplays needs to know of the retry feed. The claim's lock guards it.
type replayWait struct {
	delivering bool          // the feed has moved past messages that the Consumer does not have yet
	failures   int           // counts the calls of RetryFailed
	waiters    int           // the calls of AwaitReplays that wait
	changed    chan struct{} // is closed, and set to nil, when they should look again
}

// AwaitReplays implements broker.ReplaySource.
func (c *Claim) AwaitReplays(ctx context.Context) {
	select {
	case <-c.opened:
	case <-ctx.Done():
		return
	}
	if err := c.hooks.FindReplays(ctx); err != nil {
		return // the driver reports that when it looks again by itself
	}

	c.Mu.Lock()
	defer c.Mu.Unlock()
	feed := c.Retry
	if feed == nil {
		return
	}
	w := &c.replays
	end := feed.End
	failures := w.failures
	w.waiters++
	for c.Retry == feed && w.failures == failures && ctx.Err() == nil && (w.delivering || feed.Next() < end) {
		c.awaitRetryChange(ctx)
	}
	w.waiters--
}

// awaitRetryChange waits for a call of RetryChanged. The caller holds the lock, which is let go meanwhile.
func (c *Claim) awaitRetryChange(ctx context.Context) {
	if c.replays.changed == nil {
		c.replays.changed = make(chan struct{})
	}
	changed := c.replays.changed
	c.Mu.Unlock()
	defer c.Mu.Lock()
	select {
	case <-changed:
	case <-ctx.Done():
	}
}

// RetryChanged tells AwaitReplays that the driver has replaced or moved the retry feed. The caller holds the lock.
func (c *Claim) RetryChanged() {
	if c.replays.changed != nil {
		close(c.replays.changed)
		c.replays.changed = nil
	}
}

// RetryFailed ends the present calls of AwaitReplays, since the retry feed cannot be read. It takes the lock.
func (c *Claim) RetryFailed() {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.replays.failures++
	c.RetryChanged()
}

// DeliverRetry moves a retry feed on to next, and delivers those of msgs that are not finished yet. Their
// receipts are their offsets in the feed. It takes the lock, and must not overlap with Deliver.
func (c *Claim) DeliverRetry(f *Feed, msgs []broker.Message, next int64) {
	c.Mu.Lock()
	if f != c.Retry { // the topic has been deleted since they were read
		c.Mu.Unlock()
		return
	}
	msgs = f.Advance(msgs, next)
	c.ReportBacklog()
	c.replays.delivering = true
	c.Mu.Unlock()

	for i := range msgs {
		msgs[i].Receipt = RetryReceipt(msgs[i].Receipt)
	}
	if len(msgs) > 0 {
		c.DeliverReplays(msgs)
	}

	c.Mu.Lock()
	defer c.Mu.Unlock()
	c.replays.delivering = false
	c.RetryChanged()
}

// replaysHoldUpClaim reports whether the claim's other messages wait for replays that have no room. The
// caller holds the lock.
func (c *Claim) replaysHoldUpClaim() bool {
	return c.replays.waiters > 0 && c.Retry != nil && (c.Retry.IsCrowded() || c.Retry.Unfinished() > RetryWindow(c.credit)/2)
}
