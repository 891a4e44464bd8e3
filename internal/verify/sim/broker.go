package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/progress"
	"github.com/weir/weir/internal/sched"
)

// A partition is the broker's side: a log with commits, or a queue with
// acknowledgements, which are here commits that never wait or fail.
type partition struct {
	index     int32
	log       []*record
	visibleAt []time.Duration
	left      int // records that the broker has not heard to be finished

	saved  progress.Snapshot
	marker []byte
	parked *parkingLog
	owner  *claim
}

// A claim is the driver's side.
type claim struct {
	id        sched.ClaimID
	process   *process
	partition *partition
	ledger    *progress.Ledger
	store     *parking.Store
	credit    broker.Credit
	offsets   []int64         // by receipt
	since     []time.Duration // by receipt; zero once settled
	heard     time.Duration   // by the broker
	fetching  bool
	revoked   bool
	ended     bool // as far as the process knows
}

// coordinate assigns and revokes partitions, as the broker does for a process that it hears from.
func (w *world) coordinate(p *process) {
	var live []*process
	for _, m := range w.members {
		if m.process != nil && !m.process.stopping && w.now-m.process.heard < session {
			live = append(live, m.process)
		}
	}
	for i, part := range w.partitions {
		mine := len(live) > 0 && live[i%len(live)] == p
		if c := part.owner; c != nil && w.now-c.heard >= session {
			part.owner = nil
		}
		switch c := part.owner; {
		case c == nil && mine:
			p.open(part)
		case c != nil && c.process == p && !mine && !c.revoked:
			c.revoked = true
			p.event(sched.Event{Kind: sched.Revoke, Claim: c.id, Until: w.now + drainTimeout})
		}
	}
}

// owns reports whether the broker still has the claim as the owner of its partition.
func (c *claim) owns() bool { return c.partition.owner == c }

// heartbeat confirms or loses the claim, and then commits and fetches.
func (c *claim) heartbeat() {
	w := c.process.world
	late := func(since time.Duration) bool { return since > 0 && w.now-since > w.ackTimeout }
	if w.ackTimeout > 0 && w.cleanOnly && slices.ContainsFunc(c.since, late) {
		w.fail("a message stayed unsettled for longer than %v", w.ackTimeout)
	}
	if !c.owns() || w.now-c.heard >= session {
		c.process.lose(c)
		return
	}
	c.heard = w.now
	c.process.event(sched.Event{Kind: sched.Confirm, Claim: c.id, Until: w.now + session - longestCall})
	if !w.injectsFaults() || !w.oneIn(3) {
		c.commit()
	}
	c.fetch()
}

// commit saves the claim's progress at the broker.
func (c *claim) commit() {
	if !c.owns() {
		return
	}
	p := c.partition
	p.saved = c.ledger.Snapshot()
	p.left = 0
	for offset := range p.log {
		if !p.isSettled(int64(offset)) {
			p.left++
		}
	}
}

// isSettled reports whether the broker has heard that a record is finished or parked.
func (p *partition) isSettled(offset int64) bool {
	_, listed := slices.BinarySearch(p.saved.Unfinished, offset)
	return !listed && offset < p.saved.Through
}

func (c *claim) settle(receipt int64) {
	if receipt >= 0 && receipt < int64(len(c.offsets)) {
		c.ledger.Finish(c.offsets[receipt])
		c.since[receipt] = 0
	}
}

// hasRoom reports whether there is a message to fetch, and credit for it.
func (c *claim) hasRoom() bool {
	next := c.ledger.Next()
	return c.ledger.Unfinished() < min(c.credit.Want, c.credit.Max) &&
		next < int64(len(c.partition.log)) && c.partition.visibleAt[next] <= c.process.world.now
}

// fetch delivers as many messages as the credit allows, after a delay.
func (c *claim) fetch() {
	if c.fetching || !c.hasRoom() {
		return
	}
	c.fetching = true
	p, w := c.process, c.process.world
	p.later(w.upTo(10*time.Millisecond), func() {
		c.fetching = false
		var arrivals []sched.Arrival
		for !c.ended && c.hasRoom() {
			if offset := c.ledger.Next(); c.ledger.Read(offset) {
				arrivals = append(arrivals, c.arrival(offset))
			}
		}
		if w.flaw == CommitsFirst {
			for _, a := range arrivals {
				c.settle(a.Receipt)
			}
		}
		c.deliver(arrivals)
	})
}

func (c *claim) arrival(offset int64) sched.Arrival {
	w := c.process.world
	r := c.partition.log[offset]
	a := w.arrivalOf(&broker.Message{ID: r.String(), Key: []byte(r.Key), Offset: offset})
	if w.isQueue {
		a.Message.Offset = -1
	}
	a.Receipt = int64(len(c.offsets))
	c.offsets = append(c.offsets, offset)
	c.since = append(c.since, w.now)
	return a
}

// arrivalOf stands in for the engine's intake.
func (w *world) arrivalOf(m *broker.Message) sched.Arrival {
	r := w.recordOf(m)
	a := sched.Arrival{Message: m, Size: messageSize, Lane: r.lane}
	if w.cfg.Tenants {
		a.Tenant = parking.TextOf(fmt.Sprint(min(r.lane%5, 2)))
	}
	switch {
	case w.flaw == IgnoresKeys:
		a.Lane = sched.Unordered
	case w.partitionOrder:
		a.Lane = sched.PartitionLane
	}
	if r.isReplay && a.Lane != sched.Unordered && w.flaw != QueuesReplays {
		a.Lane |= sched.ReplayBit
	}
	if r.behaviour == invalid {
		a.Invalid = &sched.Invalid{Err: errHandler}
	}
	return a
}
