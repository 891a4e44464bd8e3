package sched

import "github.com/weir/weir/broker"

// An entry is a buffered message that has been put in its lane.
type entry struct {
	delivery

	claim        *claim
	lane         *lane
	next         *entry // the next in its lane
	older, newer *entry // its neighbours in its claim, by arrival

	serial   int64 // numbers the entries in order of arrival
	attempt  int   // the number of the attempt that is running, or comes next
	maxBatch int32 // the largest batch it may join; halved when one fails as a whole
	route    Route

	// job is the one that has it, or nil. Its Message must not be read meanwhile.
	job *Job

	// parked is its key, if it has been loaded from the parking log. Its Receipt is then its number there.
	parked *parkedKey

	// outcome and cause are those of its last attempt that did not succeed.
	outcome Outcome
	cause   error

	detached  bool // it no longer counts as sharing memory with its neighbours
	isProblem bool // it is in Scheduler.problems

	// deadLetter is set once the message is to become a dead letter.
	deadLetter *DeadLetter

	// original is the stored message from before an operator corrected its body, or nil.
	original *broker.Message

	// held says that it has used its attempts, and stays all the same.
	held bool

	// expected says that its key is known to fail, so its setbacks are no evidence of an outage.
	expected bool

	// redelivered says that this member gave it back after a setback, and no other member finished it.
	// That points to the message, so its further setbacks do not count against this member.
	redelivered bool

	// downRoute is the route that its last result said was down, or zero.
	downRoute RouteID

	// These are the attempts that it gets beyond Config.Attempts; see retryOrGiveUp.
	extraAttempts uint8
	repeatedLast  bool

	// Each of these belongs to one set of rules, and is declared beside them.
	setback       setback       // outage.go
	failure       failure       // poison.go
	postponements postponements // postponed.go
	early         earliness     // early.go
	crashes       crashHistory  // isolation.go

	// bufferedBefore is how long this member had the message under its earlier claims.
	bufferedBefore Time
}

// add appends e to the claim's list of entries.
func (c *claim) add(e *entry) {
	e.older = c.newest
	if e.older != nil {
		e.older.newer = e
	} else {
		c.oldest = e
	}
	c.newest = e
	if c.oldestShared == nil {
		c.oldestShared = e
	}
}

// remove takes e out of the claim's list of entries, and out of its count of them.
func (c *claim) remove(e *entry) {
	if e.older != nil {
		e.older.newer = e.newer
	} else {
		c.oldest = e.newer
	}
	if e.newer != nil {
		e.newer.older = e.older
	} else {
		c.newest = e.older
	}
	if c.oldestShared == e {
		c.oldestShared = e.newer
	}
	if e.early.happened {
		c.early--
	}
	c.buffered--
	c.bytes -= e.Size
}

// uncount takes a message that has had trouble out of the counts of such.
func (c *claim) uncount(e *entry) {
	c.topic.forgetSetback(e)
	if e.held {
		c.held--
	}
	if e.postponements.singledOut {
		c.singledOut--
	}
	c.setDownRoute(e, 0)
}

// free takes an entry out of the buffer, and keeps its memory for reuse. It must be in no lane.
func (s *Scheduler) free(e *entry) {
	s.forgetProblem(e)
	if e.parked != nil {
		s.unload(e)
	}
	if t := e.claim.topic; t.awaited == e {
		t.awaited = nil
	}
	e.claim.remove(e)
	s.buffer.remove(e)
	*e = entry{}
	s.entries.put(e)
}

// settle finishes e, which is the head of its lane, and has the driver or the parking log told of that.
func (s *Scheduler) settle(e *entry) {
	c := e.claim
	e.lane.popHead()
	e.lane.size--
	if e.parked != nil {
		s.finishParked(e)
	} else {
		c.settled = append(c.settled, e.Receipt)
	}
	c.traffic.finished++
	if e.crashes.suspicion == convicted {
		s.clearSuspicion(e)
	}
	s.withdrawFailure(c.topic, e)
	c.uncount(e)
	s.free(e)
}
