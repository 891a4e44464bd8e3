package sched

import (
	"fmt"
	"time"
)

// A suspect is a message that was running when a process died: this member's own (see quarantine.go), or
// the service that the handler calls. It is isolated, which means that it runs alone in the whole member,
// so that another death can only be its doing.
const (
	// deathsToSuspect is how often a message must see the service die to be a suspect. It is above
	// one, so that a restart of the service slows nothing.
	deathsToSuspect = 2

	// deathsToGiveUp includes those, and the rest must come while it runs alone. That takes more deaths than for
	// the member's own process, because other members may be sending their own suspects to the same service.
	deathsToGiveUp = 5

	maxSuspectWait = time.Minute
)

// A suspicion says how far a message is blamed for the deaths of a process.
type suspicion uint8

const (
	notSuspected   suspicion = iota
	suspected                // it runs alone
	awaitingBudget           // it would be convicted, but too little has succeeded; it waits, and is then suspected again
	convicted                // it kills this process, and never runs again
)

// crashHistory is what is known of a message's part in the deaths of processes.
type crashHistory struct {
	suspicion     suspicion
	serviceDeaths uint8

	// fingerprint identifies the message across deliveries.
	hasFingerprint bool
	fingerprint    uint32

	// lastTook is how long it had run when the service last died.
	lastTook time.Duration
}

func (e *entry) mustRunAlone() bool { return e.crashes.suspicion != notSuspected }

// isClearedBy reports whether an outcome shows that a suspect kills nothing. After a death of the service
// a postponement does not, since that may only mean that the service is still away.
func (e *entry) isClearedBy(outcome Outcome) bool {
	return outcome != Crashed && (outcome != Postponed || e.crashes.serviceDeaths == 0)
}

// clearSuspicionIfSurvived clears a suspect whose attempt has shown that it kills nothing.
func (s *Scheduler) clearSuspicionIfSurvived(e *entry, outcome Outcome) {
	if e.mustRunAlone() && e.isClearedBy(outcome) {
		s.clearSuspicion(e)
	}
}

// isolation is the suspect that has the member to itself. It is the zero value while there is none.
type isolation struct {
	phase isolationPhase
	claim *claim
	lane  *lane // during awaitingIdle
	job   *Job  // during runningAlone
	until Time  // when to stop waiting for the end of the phase
}

type isolationPhase uint8

const (
	notIsolating   isolationPhase = iota
	awaitingIdle                  // the other handlers finish
	runningAlone                  // the suspect runs
	awaitingMarker                // the marker that blames the suspect for any death is being replaced
)

// isolate reserves the member for the head of l.
func (s *Scheduler) isolate(c *claim, l *lane) {
	s.isolation = isolation{phase: awaitingIdle, claim: c, lane: l, until: s.now + s.cfg.Timeout + cancelGrace}
}

// advanceIsolation moves the isolation on to its next phase, if that is due.
func (s *Scheduler) advanceIsolation() {
	iso := &s.isolation
	c := iso.claim
	timedOut := s.now >= iso.until
	switch iso.phase {
	case awaitingIdle:
		if c.state != active {
			if c.state != ended {
				s.advance(iso.lane)
			}
			*iso = isolation{}
			return
		}
		if c.mustYield(iso.lane) { // a replay has come meanwhile
			s.yield(c, iso.lane)
			*iso = isolation{}
			return
		}
		idle := s.running+s.overdue == 0
		if s.now < c.confirmed && (idle || timedOut && s.running < s.cfg.Concurrency) && !s.awaitsShare() {
			job := s.newJob(c, iso.lane, 1)
			job.alone = true
			*iso = isolation{phase: runningAlone, claim: c, job: job, until: s.now + s.cfg.Timeout + cancelGrace + markerPatience}
			s.launch(job)
		}
	case runningAlone:
		// A handler that ignores its timeout must not stop all the others.
		if timedOut {
			iso.job.alone = false
			iso.job = nil
			iso.phase = awaitingMarker
			s.queueMarkerWrite(c)
		}
	case awaitingMarker:
		q := &c.quarantine
		if !q.inForce() || q.marker.isStored() || q.marker.state == writeLate && timedOut || c.state == ended {
			*iso = isolation{}
		}
	default:
	}
}

// finishIsolated is called when the job of an isolated suspect has returned.
func (s *Scheduler) finishIsolated(job *Job) {
	c := job.claim
	q := &c.quarantine
	s.isolation = isolation{phase: awaitingMarker, claim: c, until: s.now}
	if q.marker.state != writeLate {
		s.isolation.until += isolationMarkerPatience
	}
	q.forgetAt = s.now + s.crashWindow()
	if q.inForce() {
		s.queueMarkerWrite(c)
	}
}

// retryAfterCrash decides what follows a Crashed result for item i, which says that the service behind the handler has died.
func (s *Scheduler) retryAfterCrash(job *Job, i int, r *Result) (waits bool) {
	e := job.Items[i].entry
	s.recordSetback(e.claim.topic, e, r)
	s.recordFailure(job, e)
	for _, item := range job.stretch(i)[1:] {
		item.entry.crashes.countServiceDeath(false)
	}
	e.crashes.countServiceDeath(job.alone)
	e.crashes.lastTook = s.now - job.started

	deaths := e.crashes.serviceDeaths
	switch {
	case deaths < deathsToSuspect:
		s.sleep(e.lane, s.backoff(1, maxPostpone))
	case deaths < deathsToGiveUp:
		s.sleep(e.lane, s.suspectWait(e))
	case s.cfg.Hold || s.approveDeadLetter(e, r.Err):
		return s.deadLetterOrHold(e, ReasonCrash, fmt.Errorf("the handler died %d times while it had only this message: %w", deaths-deathsToSuspect, r.Err))
	default:
		s.sleep(e.lane, s.crashWindow()/2)
	}
	return true
}

// countServiceDeath counts a death of the service against a message. Once that is a suspect, only
// deaths while it ran alone count.
func (h *crashHistory) countServiceDeath(alone bool) {
	if alone || h.serviceDeaths < deathsToSuspect {
		h.serviceDeaths++
	}
	h.suspectIfServiceDied()
}

// suspectIfServiceDied makes a suspect of a message that has seen the service die often enough.
func (h *crashHistory) suspectIfServiceDied() {
	if h.suspicion == notSuspected && h.serviceDeaths >= deathsToSuspect {
		h.suspicion = suspected
	}
}

// suspectWait returns how long a suspect waits for its next attempt. It is random over many times the
// suspect's own run, so that the suspects of two members seldom meet at the service. The span doubles
// with each death while it ran alone, so that two which have met are less likely to again.
func (s *Scheduler) suspectWait(e *entry) time.Duration {
	deathsAlone := min(max(e.crashes.serviceDeaths, deathsToSuspect), deathsToGiveUp) - deathsToSuspect
	span := (time.Second + 8*e.crashes.lastTook) << deathsAlone
	return time.Duration(s.jitter.Int64N(int64(min(span, maxSuspectWait))))
}
