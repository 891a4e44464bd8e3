package sched

import (
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/broker"
)

var errSkipped = errors.New(broker.SkippedError)

// skip makes a dead letter of the claim's message with this serial, if it has one, and needs no budget
// for that. A message that is running becomes one unless that attempt succeeds.
func (s *Scheduler) skip(c *claim, serial int64) {
	e := c.oldest
	for e != nil && e.serial < serial {
		e = e.newer
	}
	if e == nil || e.serial != serial || e.deadLetter != nil || c.state != active {
		return
	}
	l := e.lane
	if l.parked != nil && e.parked == nil {
		return // it is behind parked messages, so nobody has been told of it
	}
	e.markSkipped()
	e.deadLetter.Serial = serial
	if i := s.indexOfProblem(e); i >= 0 {
		e.deadLetter.Attempts = s.problems[i].Attempt
	}
	l.retryEarly = l.retryEarly || e.early.happened
	if !l.busy && l.head == nil {
		s.release(l, c.partition)
	} else {
		s.hasten(c, []*lane{l})
	}
}

// markSkipped has e become a dead letter when it is next the head of its lane.
func (e *entry) markSkipped() {
	e.deadLetter = &DeadLetter{Reason: ReasonSkipped, Cause: errSkipped, Attempts: e.attempt}
	if e.cause != nil {
		e.deadLetter.Cause = fmt.Errorf("%w, after: %w", errSkipped, e.cause)
	} else if e.job == nil {
		e.deadLetter.Attempts-- // e.attempt is the number of one that has not started
	}
}

// hasten takes a claim's lanes from wherever they wait for their heads' next attempts, and lets them go on.
// It leaves alone one that does not wait so. Its cost is that of one lane, however many it is given.
func (s *Scheduler) hasten(c *claim, lanes []*lane) {
	for _, l := range lanes {
		l.marked = !l.busy
	}
	var found []*lane
	take := func(l *lane) bool {
		if !l.marked {
			return false
		}
		l.marked = false
		found = append(found, l)
		return true
	}
	t := c.topic
	s.sleepers.removeIf(take)
	c.sleeping -= len(found)
	t.removeSuspended(take)
	t.fields.held.removeIf(take)
	t.withheld = slices.DeleteFunc(t.withheld, func(w withheld) bool { return take(w.lane) })
	c.ready.removeIf(take)
	c.retries.removeIf(take)
	if s.isolation.lane != nil && take(s.isolation.lane) {
		s.isolation = isolation{}
	}
	for _, l := range lanes {
		if l.yielding && take(l) {
			l.yielding = false
		}
		l.marked = false
	}
	for _, l := range found {
		s.release(l, c.partition)
	}
}
