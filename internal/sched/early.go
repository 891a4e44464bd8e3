package sched

import (
	"errors"
	"fmt"
)

// A message that came too early moves to its lane's early list, and the later messages of its key go on.
// It returns to the front of the lane after each of them that is done, and also on a timer, since what
// it waits for may come by another way.

var errBufferFull = errors.New("too early, and the buffer is full of such messages, so the oldest make room for later ones")

// earliness records whether a message has come too early, and since when.
type earliness struct {
	happened bool

	// since is on its topic's clock. Until happened, it is minus the time waited under earlier claims.
	since Time
}

// deferEarly answers a NotYet result. The message moves to the early list, or after Config.MaxWait becomes a dead letter.
func (s *Scheduler) deferEarly(e *entry, r *Result) {
	c, l := e.claim, e.lane
	s.withdrawFailure(c.topic, e) // the handler has given a proper answer
	e.failure = failure{}
	clock := c.topic.clock.read(s.now)
	if !e.early.happened {
		e.early.happened = true
		e.early.since += clock
		c.early++
	}
	e.postponements.count++
	wait := s.backoff(int(e.postponements.count), s.cfg.MaxBackoff)
	if left := e.early.since + s.cfg.MaxWait - clock; left > 0 {
		wait = min(wait, left)
	} else {
		cause := fmt.Errorf("still too early after %v: %w", s.cfg.MaxWait, r.Err)
		if !s.cfg.Hold {
			e.deadLetter = &DeadLetter{Reason: ReasonTooEarly, Cause: cause, Attempts: e.attempt}
			return
		}
		s.hold(e, KeyHeld, cause)
	}

	l.popHead()
	if l.parked != nil {
		s.stepAside(e)
	}
	if l.earlyHead == nil {
		l.earlyHead = e
	} else {
		l.earlyTail.next = e
	}
	l.earlyTail = e
	if at := s.now + wait; l.earlyRetryAt == 0 || at < l.earlyRetryAt {
		l.earlyRetryAt = at
		s.earlyTimers.push(int64(at), l)
	}
}

// restoreEarly moves the early messages back to the front of the lane, which must have some.
func (l *lane) restoreEarly() {
	l.earlyTail.next = l.head
	if l.head == nil {
		l.tail = l.earlyTail
	}
	l.head = l.earlyHead
	l.earlyHead, l.earlyTail = nil, nil
}

// wakeEarly retries the early messages of each lane whose timer is due.
func (s *Scheduler) wakeEarly() {
	for s.earlyTimers.due() <= s.now {
		at := s.earlyTimers.due()
		l := s.earlyTimers.pop()
		if l.earlyRetryAt != at {
			continue // the lane has dropped or replaced this timer
		}
		l.earlyRetryAt = 0
		l.retryEarly = l.earlyHead != nil
		if l.retryEarly && l.head == nil && !l.busy {
			s.release(l, l.earlyHead.claim.partition)
		}
	}
}

// evictEarly makes dead letters of the oldest early messages, if early ones are most of what a full claim
// has buffered. Otherwise they would shut out the messages that they wait for. driverFull says that the
// driver can take no more, even if the buffer has room.
func (s *Scheduler) evictEarly(c *claim, driverFull bool) {
	if c.early == 0 || c.state != active || s.cfg.Hold || c.awaitsWorker() {
		return
	}
	staying := c.buffered - c.deadLetters
	mostlyEarly := 2*(c.early-c.deadLetters) >= staying
	full := driverFull || 8*staying > 7*s.capacity(c)
	if !mostlyEarly || !full {
		return
	}
	n := max(1, c.early/16)
	for e := c.oldest; e != nil && n > 0; e = e.newer {
		l := e.lane
		if l.earlyHead != e {
			continue
		}
		n--
		l.size--
		l.earlyHead = e.next
		e.next = nil
		if l.earlyHead == nil && l.head == nil && !l.busy {
			s.release(l, c.partition)
		}
		// It waits to be stored in a lane of its own.
		e.deadLetter = &DeadLetter{Reason: ReasonTooEarly, Cause: errBufferFull, Attempts: e.attempt}
		e.lane = s.laneFor(c.partition, Unordered)
		e.lane.head, e.lane.tail = e, e
		e.lane.size = 1
		s.advance(e.lane)
	}
}
