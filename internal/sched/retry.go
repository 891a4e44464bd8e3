package sched

import "time"

// This file has the retry rules: what happens to a message after each attempt.
//
// A function that returns waits reports whether it has put the message's lane somewhere to wait. If it
// has not, the caller releases the lane, whose head then runs again or becomes a dead letter.

const (
	// MaxDelay is the longest that a message waits for its next attempt.
	MaxDelay = 7 * 24 * time.Hour

	// noticeableWait is the wait from which people are told when a retry is due.
	noticeableWait = 5 * time.Second

	// freePermanents is how many permanent results in a row become dead letters with no further check.
	// There is a limit because some frameworks give that answer to everything after a bad deploy.
	freePermanents = 100
)

// applyResult acts on the result of a job's item i.
func (s *Scheduler) applyResult(job *Job, i int) (waits bool) {
	e := job.Items[i].entry
	c := e.claim
	r := job.ResultOf(i)
	done := r.Outcome == Done
	switch {
	case c.state == ended, r.Outcome == Unstarted:
		return false
	case !done && c.state == cancelled: // the cancellation may be why it failed
		return false
	case !done && e.deadLetter != nil: // it was skipped while it ran
		return false
	case !done && job.interrupted:
		return s.awaitInterrupted(job, e)
	case r.Outcome == Diverted:
		s.divert(e, r)
		return false
	case r.DownRoute != 0 && (r.Outcome == Failed || r.Outcome == Postponed):
		s.clearSuspicionIfSurvived(e, r.Outcome) // or each probe would run alone, and be blamed for any death
		s.awaitRoute(e, r)
		return true
	case e.downRoute != 0 && r.DownRoute == 0:
		s.leaveRoute(e)
	}

	c.setDownRoute(e, 0)
	if e.route == Fallback {
		e.route = Stable
	}
	s.clearSuspicionIfSurvived(e, r.Outcome)
	if r.Scheduled {
		s.awaitSchedule(e, r)
		return true
	}
	if !done {
		s.recordProblem(e, r.Outcome, r.Err)
		c.topic.forgetScout(e.lane)
	}

	switch {
	case done:
		s.recordSuccess(job, e)
		e.lane.retryEarly = e.lane.earlyHead != nil
		s.settle(e)
		return false
	case r.Outcome == Postponed:
		s.postpone(job, e, r)
		return true
	case r.Outcome == Crashed:
		return s.retryAfterCrash(job, i, r)
	case !job.Itemized && len(job.Ran()) > 1:
		job.halve(i)
		return false
	case r.Outcome == NotYet:
		s.deferEarly(e, r)
		return false
	default:
		return s.retryOrGiveUp(job, e, r)
	}
}

// retryOrGiveUp decides what follows a Failed or Permanent result. The first rule that fits applies.
//
// A new rule that retries must come to an end: have it raise e.attempt, or set a flag so that it applies only once.
//
// For a rule that gives up early, add a condition to the case "It has attempts left", so that the message passes it. Do not call
// deadLetterOrHold: that skips the checks at the end, which are whether a peer may handle it, whether this is an outage, and the budget.
func (s *Scheduler) retryOrGiveUp(job *Job, e *entry, r *Result) (waits bool) {
	t := e.claim.topic
	retryable := r.Outcome != Permanent
	reason := ReasonExhausted
	if !retryable {
		reason = ReasonPermanent
		if !e.expected || !s.cfg.Hold {
			t.permanents++
		}
		switch {
		case s.cfg.Hold && (t.permanents <= freePermanents || e.expected):
			s.withdrawFailure(t, e)
			e.expected = true
			s.hold(e, KeyHeld, r.Err)
			s.sleep(e.lane, Never) // until an operator asks, or another owner takes over
			return true
		case t.permanents <= freePermanents:
			return s.deadLetterOrHold(e, reason, r.Err)
		}
	}
	if retryable && e.wasOnlyPostponed() {
		e.expected = false // so that this failure counts as evidence of an outage
	}
	s.recordSetback(t, e, r)
	s.recordFailure(job, e)

	switch {
	case t.outage:
		// An attempt during an outage is not counted.
		s.suspend(e.lane)
		return true

	case retryable && e.attempt < s.cfg.Attempts:
		// It has attempts left.
		wait := s.backoff(e.attempt, s.cfg.MaxBackoff)
		e.attempt++
		s.retryIn(e, wait)
		return true

	case retryable && e.extraAttempts > 0 && t.othersSucceed(e):
		// An outage used up its attempts, and is over.
		e.extraAttempts--
		used := s.maxExtraAttempts() - int(e.extraAttempts)
		s.retryIn(e, s.backoff(used, s.cfg.MaxBackoff))
		return true

	case s.cfg.Hold:
		// The user wants no dead letters, so this holds it, and its key waits.
		return s.deadLetterOrHold(e, reason, r.Err)

	case e.takeRepeatOfLast(job.started):
		return false
	}

	// The fault may be this member's, and then another can handle the message.
	if s.withhold(job, e, reason, r.Err) {
		return true
	}
	return s.giveUpIfPoison(e, reason, r.Err)
}

// takeRepeatOfLast reports whether e's last attempt, which began at started, is repeated at once because the handler has recovered since.
// That is granted once until its attempts are given back, or a slow poison message would be retried for as long as others keep failing.
func (e *entry) takeRepeatOfLast(started Time) bool {
	if e.repeatedLast || started >= e.claim.topic.recoveredAt {
		return false
	}
	e.repeatedLast = true
	return true
}

// retryIn has e, which is the head of its lane, run again after a wait, and gives notice of a long one.
func (s *Scheduler) retryIn(e *entry, wait time.Duration) {
	s.sleep(e.lane, wait)
	if wait >= noticeableWait {
		s.notify(Notice{Kind: RetryDue, Topic: e.claim.topic.name, Message: e.Message, Wait: wait, Count: e.attempt})
	}
}

// giveUpIfPoison gives up on a message that has used its attempts. If the fault may be the
// handler's, the message is held instead, and retried from time to time.
func (s *Scheduler) giveUpIfPoison(e *entry, reason Reason, cause error) (waits bool) {
	if s.cfg.Hold || s.approveDeadLetter(e, cause) {
		return s.deadLetterOrHold(e, reason, cause)
	}
	s.suspend(e.lane)
	return true
}

// deadLetterOrHold makes a dead letter of e, which is the head of its lane. Under Config.Hold it holds e instead,
// unless e is invalid and no other message waits for it.
func (s *Scheduler) deadLetterOrHold(e *entry, reason Reason, cause error) (waits bool) {
	if !s.cfg.Hold || reason == ReasonInvalid && e.Lane == Unordered {
		e.deadLetter = &DeadLetter{Reason: reason, Cause: cause, Attempts: e.attempt}
		if reason == ReasonInvalid {
			e.deadLetter.Attempts = 0
		}
		return false
	}
	s.hold(e, KeyHeld, cause)
	if reason == ReasonCrash || reason == ReasonInvalid {
		s.sleep(e.lane, Never) // another attempt cannot help, or would kill the process
	} else {
		s.suspend(e.lane)
	}
	return true
}

// hold records that e has used its attempts and stays all the same, and gives notice the first time.
func (s *Scheduler) hold(e *entry, why NoticeKind, cause error) {
	if e.held {
		return
	}
	e.held = true
	e.claim.held++
	s.recordProblem(e, Failed, cause)
	s.notify(Notice{Kind: why, Topic: e.claim.topic.name, Message: e.Message, Cause: cause, Unordered: e.Lane == Unordered})
}

// halve makes the stretch that begins at item i come back in a batch of half the size. It answers the failure of a whole batch,
// which says nothing of any one message, so none is charged an attempt.
func (j *Job) halve(i int) {
	for _, item := range j.stretch(i) {
		item.entry.maxBatch = int32(len(j.Ran())+1) / 2
	}
}

// divert sends a message to the stable handler after the canary has failed it. That costs no attempt,
// since the failure says nothing of the message.
func (s *Scheduler) divert(e *entry, r *Result) {
	e.route = Fallback
	if s.cfg.PassOn {
		e.deadLetter = &DeadLetter{Reason: ReasonCanary, Cause: r.Err}
	}
}

// backoff returns the wait after the nth failure. It doubles up to limit, and jitter takes off up to a quarter.
func (s *Scheduler) backoff(n int, limit time.Duration) time.Duration {
	limit = max(limit, s.cfg.Backoff)
	d := s.cfg.Backoff
	for ; n > 1 && d < limit; n-- {
		d *= 2
	}
	d = min(d, limit)
	return d - time.Duration(s.jitter.Int64N(int64(d/4)+1))
}
