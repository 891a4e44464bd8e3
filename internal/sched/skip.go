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
	e.deadLetter = &DeadLetter{Reason: ReasonSkipped, Cause: errSkipped, Attempts: e.attempt, Serial: serial}
	if i := s.indexOfProblem(e); i >= 0 {
		e.deadLetter.Cause = fmt.Errorf("%w, after: %w", errSkipped, s.problems[i].Cause)
		e.deadLetter.Attempts = s.problems[i].Attempt
	}
	l := e.lane
	switch {
	case l.busy:
		l.retryEarly = l.retryEarly || e.early.happened
	case l.head == nil || s.endWait(l):
		l.retryEarly = l.retryEarly || e.early.happened
		s.release(l, c.partition)
	}
}

// endWait takes a lane from wherever it waits for its head's next attempt, and reports whether it found it.
func (s *Scheduler) endWait(l *lane) (found bool) {
	c := l.head.claim
	t := c.topic
	match := func(other *lane) bool {
		found = found || other == l
		return other == l
	}
	s.sleepers.removeIf(match)
	if found {
		c.sleeping--
	}
	t.suspended.removeIf(match)
	t.fields.held.removeIf(match)
	t.withheld = slices.DeleteFunc(t.withheld, func(w withheld) bool { return match(w.lane) })
	c.ready.inOrder.removeIf(match)
	c.ready.others.removeIf(match)
	if match(s.isolation.lane) {
		s.isolation = isolation{}
	}
	return found
}
