package activemq

import (
	"context"
	"strconv"
)

// Classic puts the messages that a consumer leaves at the end of a list, which it delivers before all others.
// So a consumer that takes only a part of that list, and then leaves, changes the order.
//
// The holder of the lock therefore stores its reach, which is the most messages that it can have, before it
// asks for more. The next one asks for that many at once, so the broker hands it the whole list in one step.
const (
	reachSubject = "reach"

	// maxReach bounds what a faulty message in the seat can cost.
	maxReach = 1 << 24
)

func (s *seat) reach() int {
	n, _ := strconv.Atoi(string(s.found[reachSubject])) // zero for a queue's first holder
	return min(max(0, n), maxReach)
}

func (c *claim) keepsReach() bool { return c.sole && c.conn.classic }

// takeWhatWasLeft asks for no more than the queue has, since the rest of that credit would meet later messages of any size.
func (c *claim) takeWhatWasLeft(ctx context.Context) error {
	if !c.keepsReach() {
		return nil
	}
	c.reach = c.seat.reach()
	c.window = c.reach
	if state, err := c.queue.broker.look(ctx, c.queue.Name); err == nil {
		c.window = int(max(0, min(int64(c.reach), state.messages)))
	}
	if c.window == 0 {
		return nil
	}
	return c.receiver.IssueCredit(uint32(c.window))
}

// stretch leaves some room, so that it seldom has to store.
func (c *claim) stretch(ctx context.Context, need int) error {
	if need <= c.reach && need >= c.reach/2 {
		return nil
	}
	return c.storeReach(ctx, need+need/8)
}

// tighten takes that room away again, once the claim asks for no more.
func (c *claim) tighten(ctx context.Context) error {
	c.mu.Lock()
	need := len(c.unsettled) + c.window
	c.mu.Unlock()
	return c.storeReach(ctx, need)
}

func (c *claim) storeReach(ctx context.Context, reach int) error {
	if !c.keepsReach() {
		return nil
	}
	c.reach = reach
	return c.seat.put(ctx, reachSubject, strconv.AppendInt(nil, int64(reach), 10))
}
