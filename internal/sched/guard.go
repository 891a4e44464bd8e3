package sched

import "time"

// A Guard keeps a member from making dead letters of messages that another member may be able to handle.
// It says when the dead letter of a message that has used its attempts is withheld.
type Guard uint8

// The guards. Each withholds what the one before does.
const (
	GuardNone  Guard = iota
	GuardRuns        // when it is one of a run of failures: several messages, with no success between them
	GuardAlone       // when nothing has succeeded since the message first failed
	GuardAll         // always
)

// loneWait is how long a lone failure is withheld under GuardRuns, to see whether others follow it.
const loneWait = time.Second

// withheld is a dead letter that the guard keeps back. Its message is not run meanwhile.
type withheld struct {
	lane   *lane
	reason Reason
	cause  error
	since  Time

	// started is when its last attempt began.
	started Time

	// proofAfter is the time after which a job must start for its success to show that the handler is well.
	proofAfter Time

	// amongOthers says that other messages failed too, with no success between.
	amongOthers bool
}

// withhold lets the guard take the lane of a message that has used its attempts, and reports whether it did.
func (s *Scheduler) withhold(job *Job, e *entry, reason Reason, cause error) bool {
	t := e.claim.topic
	// A job that was already running when e first failed says nothing of the handler since then.
	wellSince := t.lastSuccessStart > e.setback.at
	switch {
	case t.guard == GuardAll:
		s.suspend(e.lane)
	case t.guard == GuardNone, t.faults < 2 && (e.redelivered || e.expected || wellSince):
		return false
	default:
		e.lane.busy = false
		t.withheld = append(t.withheld, withheld{
			lane: e.lane, reason: reason, cause: cause, since: s.now, started: job.started,
			proofAfter: max(e.setback.at, t.lastSuccessStart), amongOthers: t.faults > 1,
		})
	}
	return true
}

// reviewWithheld lets go of the withheld dead letters that the guard no longer covers. It needs no timer,
// since the tick goes on while anything is buffered.
func (s *Scheduler) reviewWithheld(t *topic) {
	kept := t.withheld[:0]
	several := len(t.withheld) > 1 || t.faults > 1
	for _, w := range t.withheld {
		well := t.lastSuccessStart > w.proofAfter
		if several && !well {
			w.amongOthers = true
		}
		guarded := t.guard == GuardAlone || t.guard == GuardRuns && (w.amongOthers || s.now < w.since+loneWait)
		switch {
		case t.outage || t.guard == GuardAll:
			s.suspend(w.lane)
		case guarded && !well:
			kept = append(kept, w)
		case w.amongOthers && well, w.lane.head.takeRepeatOfLast(w.started):
			s.advance(w.lane) // the handler may have been unwell, so the message runs again
		default:
			if waits := s.giveUpIfPoison(w.lane.head, w.reason, w.cause); !waits {
				s.advance(w.lane)
			}
		}
	}
	clear(t.withheld[len(kept):])
	t.withheld = kept
}
