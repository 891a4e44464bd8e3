package sched

import "time"

// Some brokers take a claim away when any of its messages has been unsettled for too long, and with it the
// work of every running handler. Under such an acknowledgement timeout, a claim with slow jobs buffers no
// more than it can start at once. And when a message has all the same waited so long that it might not
// finish in time, the claim is handed back in good order; the next claim starts the broker's clocks anew.

// slowJob is the time from which nothing is fetched ahead for such a broker.
const slowJob = 250 * time.Millisecond

// carried is the state that a message keeps from one of this member's claims to the next.
type carried struct {
	attempt       int
	early         time.Duration // how long it has been too early
	buffered      time.Duration // how long this member has had it
	serviceDeaths uint8
	redelivered   bool
}

// jobTime is how long a topic's jobs take. It is kept only under an acknowledgement timeout, and is zero until one has succeeded.
type jobTime struct{ mean, longest time.Duration }

func (j *jobTime) add(took time.Duration) {
	took = max(took, 1)
	if j.mean == 0 {
		j.mean = took
	}
	j.mean += (took - j.mean) / 16
	j.longest = max(j.longest, took)
}

// buffersOnlyWhatRuns reports whether the claim fetches nothing ahead, since its jobs are or may be slow.
func (c *claim) buffersOnlyWhatRuns() bool {
	mean := c.topic.jobTime.mean
	return c.ackTimeout > 0 && (mean == 0 || mean >= slowJob) && !c.topic.hasOnlyFiltered()
}

// handBackIfLate revokes a claim whose oldest message might no longer finish within the acknowledgement timeout.
func (s *Scheduler) handBackIfLate(c *claim) {
	if c.ackTimeout == 0 || c.state != active {
		return
	}
	// A job that waits for a late reply takes the whole drain.
	drain := s.cfg.Timeout + cancelGrace

	// Where one job may need most of the broker's time, it is left to finish. Otherwise a
	// message counts while it runs too, since one that hangs as a probe is always running.
	jobsMayBeLong := drain > c.ackTimeout/2
	e := c.oldest
	for e != nil && (e.parked != nil || e.job != nil && jobsMayBeLong) {
		e = e.newer
	}
	since := s.now
	if e != nil {
		since = e.arrived
	} else if c.incoming.len() > 0 {
		since = c.incoming.first().arrived
	}
	if c.unscreened.Messages > 0 {
		since = min(since, c.unscreened.Since)
	}

	margin := c.ackTimeout/20 + tick
	longest := c.topic.jobTime.longest
	timeToFinish := min(drain, max(c.ackTimeout/2, longest+longest/5))
	if s.now-since > max(margin, c.ackTimeout-timeToFinish-margin) {
		c.handedBack = true
		s.notify(Notice{Kind: HandedBack, Topic: c.topic.name})
		s.revoke(c, s.now+drain)
	}
}

// saveCarried keeps the state of an ending claim's messages for the next claim on its partition.
//
// After a hand-back, that lets a message with long attempts still run out of them. After a member has left
// a topic to the others, it tells which messages had failed. If one of those comes back, the fault was the
// message's, and it must not pass from member to member for good.
func (s *Scheduler) saveCarried(c *claim) {
	kept := map[uint32]carried{}
	for e := c.oldest; e != nil; e = e.newer {
		state := carried{attempt: 1, serviceDeaths: e.crashes.serviceDeaths, redelivered: e.redelivered || e.hadSetback()}
		isOnlySetback := e.hadSetback() && c.topic.retrying == 1
		if c.handedBack || isOnlySetback {
			state.attempt = e.attempt
			if e.early.happened {
				state.early = c.topic.clock.read(s.now) - e.early.since
			}
		}
		if c.handedBack && (e.hadSetback() || e.early.happened) {
			state.buffered = e.bufferedBefore + s.now - e.arrived
		}
		if e.job == nil && e.parked == nil && state != (carried{attempt: 1}) {
			e.takeFingerprint()
			kept[e.crashes.fingerprint] = state
		}
	}
	s.carried[c.partition.id] = kept
}

// restoreCarried gives a newly admitted message the state that saveCarried kept for it, if any.
func (c *claim) restoreCarried(e *entry) {
	state, ok := c.carried[e.crashes.fingerprint]
	if !ok {
		return
	}
	delete(c.carried, e.crashes.fingerprint)
	e.attempt = state.attempt
	e.early.since = -state.early
	e.bufferedBefore = state.buffered
	e.redelivered = state.redelivered
	e.crashes.serviceDeaths = state.serviceDeaths
	e.crashes.suspectIfServiceDied()
}
