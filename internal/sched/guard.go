package sched

import "time"

// A Guard keeps a member from making dead letters of messages that another
// member may be able to handle.
type Guard uint8

// The guards. Each withholds what the one before does.
const (
	GuardNone  Guard = iota
	GuardRuns        // when several messages have failed, with no success between them
	GuardAlone       // when nothing has succeeded since the message first failed
	GuardAll
)

// loneWait is how long a lone message waits to see whether it is the first of a run.
const loneWait = time.Second

// A lone message has used its attempts, and no other has failed or succeeded since
// it began to fail. It is not run again while weir waits for one that does.
type lone struct {
	lane   *lane
	reason Reason
	cause  error
	until  Time
}

func (t *topic) guardsRun() bool { return t.guard == GuardAll || t.guard >= GuardRuns && t.faults > 1 }

// withhold reports whether the guard has taken e's lane.
func (s *Scheduler) withhold(e *entry, reason Reason, cause error) bool {
	switch t := e.claim.topic; {
	case t.guardsRun():
		t.withheld = true
		s.park(e.lane)
	case t.guard != GuardNone && e.troubledAt == t.successes && t.lone.lane == nil:
		e.lane.busy, t.lone = false, lone{e.lane, reason, cause, s.now + loneWait}
	default:
		return false
	}
	return true
}

// tendLone relies on the tick, which goes on while anything is held.
func (s *Scheduler) tendLone(t *topic) {
	l := t.lone
	e := l.lane.head
	switch quiet := e.troubledAt == t.successes; {
	case t.guardsRun():
		t.lone, t.withheld = lone{}, true
		s.park(l.lane)
	case quiet && t.guard == GuardAlone:
		t.withheld = true
	case quiet && s.now < l.until:
	default:
		if t.lone, t.withheld = (lone{}), false; !s.exhaust(e, l.reason, l.cause) {
			s.advance(l.lane)
		}
	}
}
