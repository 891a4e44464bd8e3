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

// A verdict is that of a message that has used its attempts. The message is not run
// again while the guard keeps the verdict back.
type verdict struct {
	lane   *lane
	reason Reason
	cause  error
	since  Time
	mark   Time // a job that starts after this and succeeds shows that the handler is well
	inRun  bool
}

// withhold reports whether the guard has taken e's lane. A job that was running
// when e first failed says nothing of the handler since then, even if it succeeds.
func (s *Scheduler) withhold(e *entry, reason Reason, cause error) bool {
	switch t := e.claim.topic; {
	case t.guard == GuardAll:
		s.park(e.lane)
	case t.guard == GuardNone, t.faults < 2 && (e.vouched || t.wellAt > e.failedAt):
		return false
	default:
		e.lane.busy = false
		t.withheld = append(t.withheld, verdict{e.lane, reason, cause, s.now, max(e.failedAt, t.wellAt), t.faults > 1})
	}
	return true
}

// tendWithheld relies on the tick, which goes on while anything is held.
func (s *Scheduler) tendWithheld(t *topic) {
	kept, several := t.withheld[:0], len(t.withheld) > 1
	for _, v := range t.withheld {
		quiet := t.wellAt <= v.mark
		v.inRun = v.inRun || quiet && (several || t.faults > 1)
		switch {
		case t.down || t.guard == GuardAll:
			s.park(v.lane)
		case quiet && (t.guard == GuardAlone || t.guard == GuardRuns && (v.inRun || s.now < v.since+loneWait)):
			kept = append(kept, v)
		case v.inRun && !quiet, !s.exhaust(v.lane.head, v.reason, v.cause): // after a run, the handler may have been unwell
			s.advance(v.lane)
		}
	}
	clear(t.withheld[len(kept):])
	t.withheld = kept
}
