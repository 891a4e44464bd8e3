package sched

import (
	"slices"
	"time"
)

// A replayed dead letter is older than the other messages of its key, so it runs before those that have not
// started. The replays of a key have a lane of their own, whose id has the ReplayBit. The key's two lanes never run at once, and
// the other one yields for as long as there are replays. So each can be retried and parked like any lane.

// replayPatience is how long other messages wait for the driver's next replay.
const replayPatience = 3 * time.Second

// A replayWait keeps a claim's other messages back until the driver has delivered the replays that were
// stored before the claim began, or before the end of a pause.
type replayWait struct {
	possible  bool // the driver can tell
	pending   int  // the calls of AwaitReplays that have not returned
	active    bool
	delivered bool // the claim has been delivered some
	until     Time
	lanes     []*lane // those that have yielded meanwhile
}

// awaitReplays starts a claim's wait for replays.
func (s *Scheduler) awaitReplays(c *claim) {
	w := &c.replays
	if !w.possible || c.state != active {
		return
	}
	w.pending++
	w.active = true
	w.until = s.now + replayPatience
	s.fx.AwaitReplays = append(s.fx.AwaitReplays, c.id)
}

// endReplayWait is called when the driver has caught up.
func (s *Scheduler) endReplayWait(c *claim) {
	c.replays.pending--
	if c.replays.pending == 0 && !c.unscreened.Replays {
		s.resumeAfterReplays(c)
	}
}

// endReplayWaitIfLate gives up on a driver that has had nothing to show for a while.
func (s *Scheduler) endReplayWaitIfLate(c *claim) {
	w := &c.replays
	if w.active && s.now >= w.until && !c.unscreened.Replays {
		s.resumeAfterReplays(c)
	}
}

func (s *Scheduler) resumeAfterReplays(c *claim) {
	w := &c.replays
	w.active = false
	for _, l := range w.lanes {
		s.stopYielding(l)
	}
	w.lanes = nil
	s.offerTurn(c)
}

// allowsStartBeforeReplays reports whether the claim waits for no replay, or has some to run.
func (c *claim) allowsStartBeforeReplays() bool {
	return !c.replays.active || c.partition.replayLanes > 0
}

// mustYield reports whether a ready lane has to wait for its key's other lane, or for replays that may yet come.
func (c *claim) mustYield(l *lane) bool {
	p := c.partition
	if p.replayLanes == 0 && !c.replays.active || l.id == Unordered {
		return false
	}
	other := p.lanes.get(l.id ^ ReplayBit)
	switch {
	case l.id&ReplayBit != 0:
		return other != nil && (other.busy || other.givenUp)
	case c.replays.active:
		return true
	case other == nil:
		return false
	}
	// A replay that came too early waits for the other messages, and so must not keep them back. The replays after it do.
	k := other.parked
	return other.busy || other.givenUp || other.head != nil || k != nil && (other.earlyHead == nil || k.next < k.end || k.behind != nil)
}

// passesReplay reports whether a job that has not started has a message that must now yield.
func (c *claim) passesReplay(job *Job) bool {
	return slices.ContainsFunc(job.Items, func(item Item) bool { return c.mustYield(item.entry.lane) })
}

// yield sets a lane aside that was taken from the ready ones.
func (s *Scheduler) yield(c *claim, l *lane) {
	l.yielding = true
	s.noteWait(l)
	if c.replays.active {
		c.replays.lanes = append(c.replays.lanes, l)
	} else if l.id&ReplayBit == 0 && l.head != nil {
		s.setFailureAside(c.topic, l.head)
	}
}

// setFailureAside takes a message that waits for its key's replays out of the evidence of an outage. It cannot be
// retried meanwhile, so a replay that is poison would wait for its success for good. It counts anew when it fails again.
func (s *Scheduler) setFailureAside(t *topic, e *entry) {
	if t.outage || e.failure.isPoison() {
		return
	}
	s.withdrawFailure(t, e)
	if t.failedSinceLastSuccess(e) {
		e.failure = failure{}
	}
}

// stopYielding makes a lane ready again, if it has yielded. It is checked anew when its turn comes.
func (s *Scheduler) stopYielding(l *lane) {
	if l.yielding {
		l.yielding = false
		s.advance(l)
	}
}

// wakeOtherLane is called when the lane with this id has finished some work. After a success, the early
// messages of the key's other lane are retried too.
func (s *Scheduler) wakeOtherLane(p *partition, id LaneID, succeeded bool) {
	if p.replayLanes == 0 && id&ReplayBit == 0 || id == Unordered {
		return
	}
	other := p.lanes.get(id ^ ReplayBit)
	if other == nil {
		return
	}
	if other.yielding && p.claim.mustYield(other) {
		s.yield(p.claim, other)
	} else {
		s.stopYielding(other)
	}
	if succeeded && other.earlyHead != nil {
		other.retryEarly = true
		if other.head == nil && !other.busy {
			s.release(other, p)
		}
	}
}
