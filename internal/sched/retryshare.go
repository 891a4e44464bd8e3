package sched

// A message that has hung once will likely hang again, for a whole timeout each time. So retries get only a
// part of the workers. That is kept free ahead of time, since a job that has started cannot make way.
const (
	// These divide the concurrency. Retries get the first part while other messages come, the second while jobs
	// that outlast their timeout pile up, and otherwise all but the third.
	retryPart       = 4
	scarceRetryPart = 16
	reservePart     = 8
)

// A retryShare counts the jobs whose messages have failed before.
type retryShare struct {
	jobs      int  // includes those that have given up their workers
	lastFresh Time // when any other job last started
}

// hasFailed reports whether e's next attempt counts as a retry.
func (e *entry) hasFailed() bool { return e.failure.state != notFailed || e.expected }

// countRetry counts a new job, of which head is the first message.
func (s *Scheduler) countRetry(job *Job, head *entry) {
	job.isRetry = head.hasFailed()
	job.claim.lastWasRetry = job.isRetry
	if job.isRetry {
		s.retrying.jobs++
	} else {
		s.retrying.lastFresh = s.now
	}
}

// mayRetry reports whether a claim has a retry that may start. There is no limit while the
// handler is down or just back, since then all messages fail alike.
func (s *Scheduler) mayRetry(c *claim) bool {
	if c.retries.len() == 0 {
		return false
	}
	workers := s.cfg.Concurrency
	limit := workers - workers/reservePart
	switch {
	case c.topic.outage || c.topic.ramp.recovering:
		return true
	case !c.awaitsWorker() && !s.othersHaveWork(c.topic):
	case 2*s.overdue >= max(minOverdue, workers):
		limit = workers / scarceRetryPart
	default:
		limit = workers / retryPart
	}
	return s.retrying.jobs < max(1, limit)
}

// othersHaveWork reports whether messages that have not failed are to be expected: one has started within a timeout, and some succeed.
func (s *Scheduler) othersHaveWork(t *topic) bool {
	return s.now-s.retrying.lastFresh < s.cfg.Timeout && (t.successes > 0 || len(s.topics) > 1)
}

// offerRetries gives a turn to each claim whose retries have waited for their share.
func (s *Scheduler) offerRetries() {
	for _, c := range s.claims {
		if c.retries.len() > 0 {
			s.offerTurn(c)
		}
	}
}
