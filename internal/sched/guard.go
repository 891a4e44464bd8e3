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
}

// withheld is all that a topic's guard has kept back since its last success.
type withheld struct {
	verdicts  []verdict
	successes int64
	since     Time
	run       bool
}

// withhold reports whether the guard has taken e's lane.
func (s *Scheduler) withhold(e *entry, reason Reason, cause error) bool {
	t := e.claim.topic
	if t.guard == GuardAll {
		s.park(e.lane)
		return true
	}
	if t.guard == GuardNone || t.faults < 2 && (e.vouched || e.troubledAt < t.successes) {
		return false
	}
	w := &t.withheld
	if s.tendWithheld(t); len(w.verdicts) == 0 {
		*w = withheld{successes: t.successes, since: s.now, run: t.faults > 1}
	}
	e.lane.busy, w.verdicts = false, append(w.verdicts, verdict{e.lane, reason, cause})
	return true
}

// tendWithheld relies on the tick, which goes on while anything is held.
func (s *Scheduler) tendWithheld(t *topic) {
	w := &t.withheld
	quiet := w.successes == t.successes
	w.run = w.run || quiet && t.faults > 1
	waits := t.guard == GuardAlone || t.guard == GuardRuns && (w.run || s.now < w.since+loneWait)
	if len(w.verdicts) == 0 || quiet && waits && !t.down {
		return
	}
	verdicts := w.verdicts
	w.verdicts = nil
	for _, v := range verdicts {
		switch {
		case t.down || t.guard == GuardAll:
			s.park(v.lane)
		case w.run && !quiet: // the handler may have been unwell
			s.advance(v.lane)
		case !s.exhaust(v.lane.head, v.reason, v.cause):
			s.advance(v.lane)
		}
	}
}
