package sched

import "time"

// A lane is the FIFO of the messages that share a LaneID.
type lane struct {
	id         LaneID
	head, tail *entry
	size       int32 // includes the early messages

	// busy is true while the caller has a job or dead letter of this lane, even one of an ended claim.
	busy bool

	// The messages that came too early wait in a list of their own. They are older than head.
	earlyHead, earlyTail *entry
	earlyRetryAt         Time // when they are next retried; zero if no timer is set
	retryEarly           bool // they are retried as soon as the lane is released
}

// laneFor returns the lane of p with this id, and makes it if there is none.
func (s *Scheduler) laneFor(p *partition, id LaneID) *lane {
	if id == Unordered {
		return s.lanes.get()
	}
	l := p.lanes[id]
	if l == nil {
		l = s.lanes.get()
		l.id = id
		p.lanes[id] = l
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
// dead letters or a wait. The lane must have a head, and be in no other place.
func (s *Scheduler) advance(l *lane) {
	e := l.head
	c := e.claim
	switch {
	case e.deadLetter != nil:
	case e.Invalid != nil:
		if s.holdIfFieldMistyped(l) || s.deadLetterOrHold(e, ReasonInvalid, e.Invalid) {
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
	default:
		c.ready.push(l)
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
	if l.head != nil {
		s.advance(l)
	}
	if l.head != nil || l.earlyHead != nil {
		return
	}
	if l.id != Unordered {
		delete(p.lanes, l.id)
		s.forgetIfUnused(p)
	}
	*l = lane{}
	s.lanes.put(l)
}

// sleep makes a lane wait for d, which may be Never.
func (s *Scheduler) sleep(l *lane, d time.Duration) {
	l.busy = false
	l.head.claim.sleeping++
	s.sleepers.push(int64(s.now+min(d, Never-s.now)), l)
}

// wakeSleepers advances the lanes whose wait is over.
func (s *Scheduler) wakeSleepers() {
	for s.sleepers.due() <= s.now {
		l := s.sleepers.pop()
		l.head.claim.sleeping--
		s.advance(l)
	}
}

// A readyQueue has the lanes whose heads can run, and yields the one with the oldest head first. That keeps
// the unfinished messages close together, and lets a busy key go on at once. Most lanes become ready in
// order of arrival, and need no heap.
type readyQueue struct {
	inOrder    fifo[*lane]
	lastSerial int64 // of the head of the last lane in inOrder
	others     heap[*lane]
}

func (q *readyQueue) len() int { return q.inOrder.len() + q.others.len() }

func (q *readyQueue) push(l *lane) {
	serial := l.head.serial
	if serial > q.lastSerial || q.inOrder.len() == 0 {
		q.lastSerial = serial
		q.inOrder.push(l)
	} else {
		q.others.push(serial, l)
	}
}

// heapIsFirst reports whether the oldest head is in others.
func (q *readyQueue) heapIsFirst() bool {
	return q.others.len() > 0 && (q.inOrder.len() == 0 || q.others.firstRank() < q.inOrder.first().head.serial)
}

func (q *readyQueue) first() *lane {
	if q.heapIsFirst() {
		return q.others.first()
	}
	return q.inOrder.first()
}

func (q *readyQueue) pop() *lane {
	if q.heapIsFirst() {
		return q.others.pop()
	}
	return q.inOrder.pop()
}
