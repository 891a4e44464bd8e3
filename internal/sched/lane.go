package sched

import "time"

// A lane is the FIFO of the messages that share a LaneID.
type lane struct {
	id         LaneID
	head, tail *entry
	size       int32 // its entries, among them the early ones and those behind its parked messages

	// busy is true while the caller has a job or dead letter of this lane, even one of an ended claim.
	busy bool

	givenUp    bool // it sleeps because a service may still be at work on it, in a batch that was cancelled
	yielding   bool // it waits for its key's other lane; see replays.go
	throttled  bool // it sleeps for the delay that a throttled handler has asked for
	marked     bool // for the length of one search
	retryEarly bool // its early messages are retried as soon as it is released

	// wait says whether its head waits for a later attempt, and dueAt until when, if it is asleep.
	// After a success, dueAt is until when its next messages may wait for their batch to fill.
	wait  waitKind
	dueAt Time

	nextInBucket *lane // of its partition's laneTable

	// parked is set while any of its messages is parked. Those that are in memory are the lane, so head may be nil.
	parked *parkedKey

	// The messages that came too early wait in a list of their own. They are older than head.
	earlyHead, earlyTail *entry
	earlyRetryAt         Time // when they are next retried; zero if no timer is set
}

type waitKind uint8

const (
	notWaiting waitKind = iota
	asleep              // it is in Scheduler.sleepers
	suspended           // it is in its topic's suspended, or in the lanes of a downRoute
)

// claim returns the claim of a lane that has a head, or is parked.
func (l *lane) claim() *claim {
	if l.parked != nil {
		return l.parked.claim
	}
	return l.head.claim
}

// append adds e at the lane's end, and reports whether it is the head.
func (l *lane) append(e *entry) (isHead bool) {
	if l.head == nil {
		l.head = e
	} else {
		l.tail.next = e
	}
	l.tail = e
	return l.head == e
}

// laneFor returns the lane of p with this id, and makes it if there is none.
func (s *Scheduler) laneFor(p *partition, id LaneID) *lane {
	if id == Unordered {
		return s.lanes.get()
	}
	l := p.lanes.get(id)
	if l == nil {
		l = s.lanes.get()
		l.id = id
		p.lanes.add(l)
		if id&ReplayBit != 0 {
			p.replayLanes++
		}
	}
	return l
}

// popHead unlinks the lane's first message.
func (l *lane) popHead() {
	e := l.head
	l.head = e.next
	e.next = nil
	if l.head == nil {
		l.tail = nil
	}
}

// advance sends a lane to where its head goes next: usually the ready queue, or else the queue of
// dead letters or a wait. The lane must have a head or be parked, and be in no other place.
func (s *Scheduler) advance(l *lane) {
	l.wait = notWaiting
	l.throttled = false
	if l.givenUp {
		l.givenUp = false
		s.wakeOtherLane(l.claim().partition, l.id, false)
	}
	if l.parked != nil {
		s.wakeParked(l.parked)
	}
	e := l.head
	if e == nil {
		return
	}
	c := e.claim
	switch {
	case e.deadLetter != nil:
	case e.isUndecided():
		s.sleep(l, reloadWait)
		return
	case e.Invalid != nil:
		if s.holdIfFieldMistyped(l) || s.deadLetterOrHold(e, ReasonInvalid, e.Invalid.Err) {
			return
		}
	case e.crashes.suspicion == convicted:
		if s.deadLetterOrHold(e, ReasonCrash, errKillsProcess) {
			return
		}
	case e.crashes.suspicion == awaitingBudget:
		// While it sleeps, the other messages can earn the budget, or show an outage.
		e.crashes.suspicion = suspected
		s.hold(e, MayBeOutage, errKillsProcess)
		s.sleep(l, s.crashWindow()/2)
		return
	case e.hasFailed():
		c.retries.push(l)
		s.offerTurn(c)
		return
	default:
		c.ready.push(l)
		if s.cfg.BatchWait > 0 {
			s.countLane(l)
		}
		s.offerTurn(c)
		return
	}
	c.deadLetters++
	s.unstored.push(l)
}

// release lets a lane of p go on after a job or dead letter, and frees it if it is empty.
func (s *Scheduler) release(l *lane, p *partition) {
	if l.retryEarly && l.earlyHead != nil {
		l.restoreEarly()
	}
	l.busy = false
	l.retryEarly = false
	if l.head != nil || l.parked != nil {
		s.advance(l)
		return
	}
	if l.earlyHead != nil {
		return
	}
	if l.id != Unordered {
		p.forget(l)
		s.forgetIfUnused(p)
	}
	*l = lane{}
	s.lanes.put(l)
}

// sleep makes a lane wait for d, which may be Never.
func (s *Scheduler) sleep(l *lane, d time.Duration) {
	l.busy = false
	l.wait = asleep
	l.dueAt = s.now + min(d, Never-s.now)
	l.claim().sleeping++
	s.sleepers.push(int64(l.dueAt), l)
	s.noteWait(l)
}

// wakeSleepers advances the lanes whose wait is over.
func (s *Scheduler) wakeSleepers() {
	for s.sleepers.due() <= s.now {
		l := s.sleepers.pop()
		l.claim().sleeping--
		s.advance(l)
	}
}
