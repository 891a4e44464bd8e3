package sched

import "time"

// minOverdue is how many jobs past their timeout may give up their workers, where the concurrency is lower.
const minOverdue = 64

// Timeouts describe the jobs of a topic that have outlasted Config.Timeout.
type Timeouts struct {
	Count   int64
	Last    Time          // when the latest was noticed or ended
	Longest time.Duration // of those that succeeded all the same
}

// freeWorker lets another job start in place of one that runs past its timeout. The job keeps its
// lanes until it returns, so no key runs twice at once, and its result counts like any other.
func (s *Scheduler) freeWorker(job *Job) {
	if job.overdue || s.overdue >= max(minOverdue, s.cfg.Concurrency) {
		return
	}
	c := job.claim
	job.overdue = true
	s.overdue++
	c.overdueJobs++
	c.overdueMessages += len(job.Items)
	s.running--
	c.topic.running--
	c.topic.timeouts.Count++
	c.topic.timeouts.Last = s.now
	if c.state != ended {
		s.touch(c)
	}
	if !s.mayHang(job) {
		return
	}
	c.topic.setbacks++ // so that the member sees a failure while its peers succeed
	if e := job.Items[0].entry; e.hadSetback() || e.redelivered || e.expected {
		return // it has been counted
	}
	if began := s.countTowardsOutage(c.topic); began {
		s.notify(Notice{Kind: HandlerHangs, Topic: c.topic.name, Count: s.overdue})
	}
}

// mayHang reports whether an overdue job is a sign that the handler hangs, rather than that jobs are long:
// they have always finished in time, and none has succeeded in the later half of this one's timeout.
// The earlier half does not count, since the last jobs before a hang finish after the first that hang.
func (s *Scheduler) mayHang(job *Job) bool {
	t := job.claim.topic
	return t.jobs > 0 && t.timeouts.Longest == 0 && t.lastSuccessAt <= job.started+s.cfg.Timeout/2
}

// IsOverdue reports whether the job has given up its worker.
func (j *Job) IsOverdue() bool { return j.overdue }

// returnWorker frees the worker of a job that has returned, and counts the job if it outlasted the timeout.
func (s *Scheduler) returnWorker(job *Job) {
	t := job.claim.topic
	if job.overdue {
		s.overdue--
		job.claim.overdueJobs--
		job.claim.overdueMessages -= len(job.Items)
	} else {
		s.running--
		t.running--
	}

	took := s.now - job.started
	outcome := job.ResultOf(0).Outcome
	if took < s.cfg.Timeout || outcome == Unstarted {
		return
	}
	t.timeouts.Last = s.now
	if !job.overdue {
		t.timeouts.Count++
	}
	if outcome == Done {
		t.timeouts.Longest = max(t.timeouts.Longest, took)
	}
}

// Overdue counts the jobs that have given up their workers.
func (s *Scheduler) Overdue() int { return s.overdue }
