package sched

import (
	"errors"
	"time"
)

// ErrScheduled is the cause of a Scheduled result. Its text is what a parked key has stored as its error.
var ErrScheduled = errors.New("it is scheduled for later")

// maxPostpone caps the backoff of a message that was postponed with no delay. It is short, so that a
// handler that comes back is soon noticed.
const maxPostpone = 4 * time.Second

// A message is singled out when it is postponed again and again while other messages succeed.
//
// A postponement costs no attempt, so a message that is always postponed never becomes a dead letter. That
// is right while the handler is busy or away. But a proxy also answers 503 for a message that kills the
// service behind it, and people must hear of that one.
const (
	singledOutAfter    = 3 // postponements, each with a success since the one before
	singledOutPatience = 10 * time.Second
)

// postponements is the record of how a message has been postponed.
type postponements struct {
	successes  int64 // its topic's count of successes at the last one
	count      int32 // includes the times that it came too early, which share the backoff
	overtaken  int32 // how many had a success since the one before
	singledOut bool
}

// postpone puts a message to sleep for the delay that the handler asked for, or else for a short backoff.
func (s *Scheduler) postpone(job *Job, e *entry, r *Result) {
	t := e.claim.topic
	if first := s.recordSetback(t, e, r); first {
		t.ramp.postponed(s.now, job.concurrency)
	}
	e.postponements.count++
	s.checkSingledOut(e, r)
	switch {
	case r.Delay > 0:
		s.retryIn(e, min(r.Delay, MaxDelay))
		if r.Throttled {
			t.throttle.add(e.lane)
		}
	case e.crashes.serviceDeaths >= deathsToSuspect:
		s.sleep(e.lane, s.suspectWait(e))
	default:
		s.sleep(e.lane, s.backoff(int(e.postponements.count), maxPostpone))
	}
}

// awaitSchedule puts a message to sleep until it is due. That is no setback and no problem, so it is no evidence of an outage.
func (s *Scheduler) awaitSchedule(e *entry, r *Result) {
	e.outcome = Postponed
	e.cause = r.Err
	e.claim.topic.forgetScout(e.lane)
	s.sleep(e.lane, min(r.Delay, MaxDelay))
}

// checkSingledOut gives notice, once, of a message that is singled out.
func (s *Scheduler) checkSingledOut(e *entry, r *Result) {
	c := e.claim
	p := &e.postponements
	if p.count > 1 && c.topic.successes > p.successes {
		p.overtaken++
	}
	p.successes = c.topic.successes
	if p.singledOut || p.overtaken < singledOutAfter || s.now-e.setback.at < singledOutPatience {
		return
	}
	p.singledOut = true
	c.singledOut++
	s.recordProblem(e, Postponed, r.Err)
	s.notify(Notice{Kind: SingledOut, Topic: c.topic.name, Message: e.Message, Cause: r.Err, Count: int(p.count), Unordered: e.Lane == Unordered})
}
