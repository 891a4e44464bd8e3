package sim

import (
	"slices"

	"github.com/weir/weir/internal/sched"
)

// Some records stand for replayed dead letters. They have no place in their key's order, but
// once their owner has them, no other message of that key may start.

// deliver hands messages to the scheduler. As with a driver, replays come in deliveries of their own.
func (c *claim) deliver(arrivals []sched.Arrival) {
	w := c.process.world
	isReplay := func(a sched.Arrival) bool { return w.recordOf(a.Message).isReplay }
	for {
		end := slices.IndexFunc(arrivals, func(a sched.Arrival) bool { return isReplay(a) != isReplay(arrivals[0]) })
		if end < 0 {
			end = len(arrivals)
		}
		for _, a := range arrivals[:end] {
			w.recordOf(a.Message).deliveredTo = c
		}
		c.process.event(sched.Event{Kind: sched.Deliver, Claim: c.id, Arrivals: arrivals[:end]})
		if arrivals = arrivals[end:]; len(arrivals) == 0 {
			return
		}
	}
}

// checkReplaysGoFirst is called as a job starts.
func (c *claim) checkReplaysGoFirst(job *sched.Job) {
	w, p := c.process.world, c.partition
	for offset, replay := range p.log {
		if !replay.isReplay || replay.done || replay.dead || replay.behaviour == early {
			continue
		}
		isParked := p.isSettled(int64(offset))
		passes := slices.ContainsFunc(job.Items, func(item sched.Item) bool {
			r := w.recordOf(item.Message)
			return !r.isReplay && r.lane == replay.lane
		})
		if passes && (isParked || replay.deliveredTo == c) {
			w.fail("replay-order: a message of its key has passed the replay %v", replay)
		}
	}
}
