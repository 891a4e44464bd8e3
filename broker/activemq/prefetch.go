package activemq

import (
	"context"
	"strconv"
)

// Classic puts the messages that a consumer leaves at the end of a list, which it delivers before all others.
// So a consumer that takes only a part of that list, and then leaves, changes the order.
//
// The holder of the lock therefore stores its prefetch bound, which is the most messages that it can have, before it
// asks for more. The next one asks for that many at once, so the broker hands it the whole list in one step.
const (
	boundSubject = "reach"

	// maxBound bounds what a faulty message in the lock can cost.
	maxBound = 1 << 24
)

// bound returns the prefetch bound that the last holder stored.
func (l *lock) bound() int {
	n, _ := strconv.Atoi(string(l.found[boundSubject])) // zero for a queue's first holder
	return min(max(0, n), maxBound)
}

// storesBound reports whether the claim has to store its prefetch bound.
func (c *claim) storesBound() bool { return c.exclusive && c.conn.classic }

// requestLeftovers asks in one step for all that the last holder may have left. It asks for no more than the
// queue has, since the rest of that credit would meet later messages of any size.
func (c *claim) requestLeftovers(ctx context.Context) error {
	if !c.storesBound() {
		return nil
	}
	c.bound = c.lock.bound()
	c.window = c.bound
	if state, err := c.queue.broker.queueStats(ctx, c.queue.Name); err == nil {
		c.window = int(max(0, min(int64(c.bound), state.messages)))
	}
	if c.window == 0 {
		return nil
	}
	return c.receiver.IssueCredit(uint32(c.window))
}

// adjustBound stores a new bound if need is above the present one, or far below it. It adds some room, so that
// it seldom has to store.
func (c *claim) adjustBound(ctx context.Context, need int) error {
	if need <= c.bound && need >= c.bound/2 {
		return nil
	}
	return c.storeBound(ctx, need+need/8)
}

// shrinkBound takes that room away again, once the claim asks for no more.
func (c *claim) shrinkBound(ctx context.Context) error {
	c.mu.Lock()
	need := len(c.unsettled) + c.window
	c.mu.Unlock()
	return c.storeBound(ctx, need)
}

func (c *claim) storeBound(ctx context.Context, bound int) error {
	if !c.storesBound() {
		return nil
	}
	c.bound = bound
	return c.lock.put(ctx, boundSubject, strconv.AppendInt(nil, int64(bound), 10))
}
