package sched

import "time"

// Under Config.BatchWait the ready messages of a topic wait until they fill a batch, or until the first of them
// has waited for that long. They stay in their claims' ready queues meanwhile, so a claim that is
// revoked or lost has nothing to take back. Retries, probes and claims in quarantine do not wait.
//
// A message that was behind its key counts its wait from the end of the batch before, or else each key that comes twice
// would cut the next batch short. But it is due at twice the wait after its arrival, so a key with a backlog runs without pauses.

// ackTimeoutPart divides a claim's acknowledgement timeout. A message waits for its batch no longer
// than that, or the claim would be handed back before anything had run.
const ackTimeoutPart = 20

// readyWork sums up the messages that could join a batch now. It may stop counting once they fill one.
type readyWork struct {
	messages, bytes int
	due             Time // when the first of them has waited enough, if there is one
	isStale         bool // lanes have been taken since they were counted
}

func (w *readyWork) add(more readyWork) {
	if more.messages == 0 {
		return
	}
	if w.messages == 0 || more.due < w.due {
		w.due = more.due
	}
	w.messages += more.messages
	w.bytes += more.bytes
}

func (s *Scheduler) fillsBatch(w *readyWork) bool {
	return w.messages >= s.cfg.BatchSize || w.bytes >= s.cfg.BatchBytes
}

// countMessage adds e to its claim's readyWork.
func (s *Scheduler) countMessage(e *entry) {
	e.claim.readyWork.add(readyWork{messages: 1, bytes: e.Size, due: e.arrived + s.waitForBatch(e)})
}

// waitForBatch returns how long after its arrival a ready message has waited enough.
func (s *Scheduler) waitForBatch(e *entry) time.Duration {
	if e.parked != nil {
		return 0 // it has waited in the log, and its key has to catch up
	}
	wait := min(max(s.cfg.BatchWait, e.lane.dueAt-e.arrived), 2*s.cfg.BatchWait)
	if timeout := e.claim.ackTimeout; timeout > 0 {
		return min(wait, timeout/ackTimeoutPart)
	}
	return wait
}

// countLane adds the stretch of a ready lane to its claim's readyWork.
func (s *Scheduler) countLane(l *lane) {
	e := l.head
	for n := s.longestStretch(l); n > 0 && e != nil; n-- {
		s.countMessage(e)
		e = e.next
	}
}

// countFollower adds a message that has just joined its lane to its claim's readyWork, if a batch could take it.
func (s *Scheduler) countFollower(e *entry) {
	l := e.lane
	isReady := !l.busy && !l.yielding && l.wait == notWaiting && !l.head.hasFailed()
	if isReady && int(l.size) <= s.longestStretch(l) {
		s.countMessage(e)
	}
}

// updateReadyWork brings a claim's readyWork up to date.
func (s *Scheduler) updateReadyWork(c *claim) {
	w := &c.readyWork
	if w.isStale || c.ready.len() == 0 {
		*w = readyWork{}
		for l := range c.ready.all {
			s.countLane(l)
			if s.fillsBatch(w) {
				break
			}
		}
	}
	for !s.fillsBatch(w) && c.incoming.len() > 0 {
		s.admit(c)
	}
}

// expectsNoMore reports whether a claim gets no further message until some are finished, so that waiting would only slow it.
func (s *Scheduler) expectsNoMore(c *claim) bool {
	if c.unscreened.Messages > 0 {
		return s.ScreeningRoom(c.id) == 0
	}
	credit := s.credit(c)
	return c.crowded || credit.Full || c.unsettled() >= min(credit.Want, credit.Max)
}

// reviewBatches decides for each claim whether its ready messages wait for their batch to fill, and sets the timer for those that do.
func (s *Scheduler) reviewBatches() {
	for _, t := range s.topics {
		t.readyWork = readyWork{}
	}
	// Each claim that may wait is first taken to do so, since that decides its credit.
	for _, c := range s.claims {
		c.awaitsBatch = s.isOpenForJobs(c) && !c.quarantine.inForce() && !c.topic.outage
		if !c.awaitsBatch {
			continue
		}
		s.updateReadyWork(c)
		work := c.readyWork
		if work.messages > 0 && s.expectsNoMore(c) {
			work.due = s.now
		}
		c.topic.readyWork.add(work)
	}
	for _, c := range s.claims {
		w := &c.topic.readyWork
		c.awaitsBatch = c.awaitsBatch && c.ready.len() > 0 && s.now < w.due && !s.fillsBatch(w)
		if c.awaitsBatch {
			s.wakeBy(w.due)
		}
		s.offerTurn(c)
	}
}
