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

// stretch leaves some room, so that it seldom has to store.
func (c *claim) stretch(ctx context.Context, need int) error {
	if !c.sole || !c.conn.classic || need <= c.reach && need >= c.reach/2 {
		return nil
	}
	c.reach = need + need/8
	return c.seat.put(ctx, reachSubject, strconv.AppendInt(nil, int64(c.reach), 10))
}
