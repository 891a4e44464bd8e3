package sched

// A message that has used its attempts is either poison, or the victim of an outage. Only successes can
// tell, so it becomes a dead letter only in one of two cases:
//
//   - Another message has succeeded since it first failed, in a job that began no earlier than its own.
//   - It is the only one that has failed since the last success. That is unproven and may be wrong, so it is done once.
//
// It is held, whatever else is true, while two or more messages have first failed since the last success.

// maxExtraAttempts is how many attempts a message gets back once a success has ended the outage that used
// up its own. A service often recovers unevenly, as when one of its instances is back before the others.
const maxExtraAttempts = 4

// A failure records the first time that a message failed. A postponement is no failure.
type failure struct {
	state     failureState
	started   Time  // when its job started
	successes int64 // its topic's count of successes by then
}

type failureState uint8

const (
	notFailed      failureState = iota
	failing                     // it is retried or held
	provenPoison                // it is to be a dead letter, and others have succeeded meanwhile
	unprovenPoison              // it is to be a dead letter, and is the one that evidence.unproven tells of
)

func (f *failure) isPoison() bool { return f.state == provenPoison || f.state == unprovenPoison }

// evidence is what a topic's results say about whether its handler works.
type evidence struct {
	// failures counts the messages that have first failed since the last success. It includes those that
	// have become dead letters, and not those that were skipped or that the broker will deliver again.
	failures int

	// lastSuccessStart is the latest start of a job that succeeded. The handler was well then.
	lastSuccessStart Time

	// unproven says that a message has become a dead letter with no success to show that the handler
	// works. A job that began at unprovenFrom or later, and succeeds, ends that.
	unproven     bool
	unprovenFrom Time

	// unprovenCrash says that this message is one that killed the process. Only that goes into markers.
	unprovenCrash bool

	// awaited is the next message of the key that has had the latest dead letter. No other is made until it has
	// failed or anything has succeeded, or several keys could each lose a message before the first of them shows an outage.
	awaited *entry

	// recoveredAt is when a success last ended what may have been an outage.
	recoveredAt Time
}

// mayBeOutage reports whether too many messages have failed since the last success to blame any one of them.
func (t *topic) mayBeOutage() bool { return t.failures >= 2 }

// failedSinceLastSuccess reports whether e is among the topic's failures.
func (t *topic) failedSinceLastSuccess(e *entry) bool {
	return e.failure.state != notFailed && e.failure.successes == t.successes && !e.expected
}

// othersSucceed reports whether the handler has been seen to work since e first failed.
func (t *topic) othersSucceed(e *entry) bool {
	return t.successes > e.failure.successes && t.lastSuccessStart >= e.failure.started
}

// isProven reports whether a job that began after e's first setback has succeeded. Unlike othersSucceed,
// that cannot be true of a message that met the start of an outage.
func (t *topic) isProven(e *entry) bool {
	return e.hadSetback() && t.lastSuccessOrdinal > e.setback.made
}

// inDoubt reports whether the handler is down, or may be.
func (t *topic) inDoubt() bool { return t.isDown() || t.mayBeOutage() }

// recordFailure adds to the topic's evidence that e has failed in job.
func (s *Scheduler) recordFailure(job *Job, e *entry) {
	t := e.claim.topic
	if t.awaited == e {
		t.awaited = nil
	}
	if e.failure.state == notFailed {
		e.failure = failure{state: failing, started: job.started, successes: t.successes}
		if e.expected {
			// It does not count towards a possible outage, so only a job that starts after it has ended may show that there is none.
			e.failure.started = s.now + 1
			return
		}
		t.failures++
		s.updateClock(t)
	}
}

// clearFailures adds to the topic's evidence that a job which began at started has succeeded.
func (s *Scheduler) clearFailures(t *topic, started Time) {
	t.lastSuccessStart = max(t.lastSuccessStart, started)
	t.awaited = nil
	if t.unproven && started >= t.unprovenFrom {
		t.unproven, t.unprovenCrash = false, false
		t.recoveredAt = s.now
	}
	if t.mayBeOutage() {
		t.recoveredAt = s.now
	}
	if t.failures > 0 {
		t.failures = 0
		s.updateClock(t)
	}
}

// withdrawFailure takes e out of its topic's evidence, unless it has become a dead letter for failing.
func (s *Scheduler) withdrawFailure(t *topic, e *entry) {
	if t.awaited == e {
		t.awaited = nil
	}
	if t.failedSinceLastSuccess(e) && !e.failure.isPoison() {
		t.failures--
		s.updateClock(t)
	}
}

// mayBlame reports whether e, which has used its attempts, is poison by the rule at the top of this file.
func (t *topic) mayBlame(e *entry) bool {
	switch {
	case t.mayBeOutage() || t.awaited != nil:
		return false
	case t.othersSucceed(e):
		return true
	default:
		isOnlyFailure := t.failures == 0 || t.failedSinceLastSuccess(e)
		return isOnlyFailure && !t.unproven && t.permanents <= freePermanents
	}
}

// approveDeadLetter reports whether e may become a dead letter now, and if so pays for that from the
// budget. Otherwise it holds e.
func (s *Scheduler) approveDeadLetter(e *entry, cause error) bool {
	t := e.claim.topic
	if !t.mayBlame(e) {
		e.repeatedLast = false
		if !t.othersSucceed(e) {
			e.extraAttempts = uint8(s.maxExtraAttempts())
		}
		s.hold(e, MayBeOutage, cause)
		return false
	}
	if !s.spendBudget(t, e) {
		s.hold(e, NoBudget, cause)
		return false
	}
	e.failure.state = provenPoison
	if !t.othersSucceed(e) {
		e.failure.state = unprovenPoison
		t.unproven = true
		t.unprovenFrom = e.failure.started
	}
	t.awaited = e.next
	return true
}

// cancelApproval takes back the approval for a message whose claim has ended before its dead letter was
// stored. Otherwise it would come back, and be held as the second message that fails.
func (s *Scheduler) cancelApproval(t *topic, e *entry) {
	if !e.failure.isPoison() {
		return
	}
	if e.failure.state == unprovenPoison && t.unprovenFrom == e.failure.started {
		t.unproven = false
	}
	e.failure.state = failing
	s.withdrawFailure(t, e)
}

// maxExtraAttempts returns how many attempts a message gets back after an outage.
func (s *Scheduler) maxExtraAttempts() int { return min(maxExtraAttempts, s.cfg.Attempts-1) }
