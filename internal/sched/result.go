package sched

import "time"

const (
	maxBackoff = time.Minute

	// maxPostpone caps the backoff of a message that was postponed with no
	// delay. It is short, so that a handler that comes back is soon noticed.
	maxPostpone = 4 * time.Second
)

func (s *Scheduler) finishJob(job *Job) {
	s.running--
	s.buffer.bytes -= job.copied
	c := job.claim
	c.jobs--
	if c.state != ended {
		s.touch(c)
	}

	for i := range job.Items {
		item := &job.Items[i]
		item.entry.Message, item.entry.running = item.Message, false
	}
	if job.run {
		s.finishRun(job)
	} else {
		for i := range job.Items {
			l := job.Items[i].entry.lane
			if !s.judge(job, i) {
				s.release(l, c.partition)
			}
		}
	}
	clear(job.Items)
	*job = Job{Items: job.Items[:0]}
	s.jobs.put(job)
}

// finishRun settles a run up to its first message that is not done. The ones
// after that run again, whatever the handler said of them.
func (s *Scheduler) finishRun(job *Job) {
	l := job.Items[0].entry.lane
	for i := range job.Items {
		if s.judge(job, i) {
			return
		}
		if job.ResultOf(i).Outcome != Done {
			break
		}
	}
	s.release(l, job.claim.partition)
}

// ResultOf returns the result that holds for item i.
func (j *Job) ResultOf(i int) *Result {
	if j.Itemized {
		return &j.Items[i].Result
	}
	return &j.Result
}

// judge applies the result of one item, and reports whether that has put its
// lane to sleep.
func (s *Scheduler) judge(job *Job, i int) (asleep bool) {
	e, r := job.Items[i].entry, job.ResultOf(i)
	switch {
	case job.claim.state == ended:
	case r.Outcome == Done:
		s.settle(e)
	case r.Outcome == Unstarted, job.claim.state == cancelled:
	case r.Outcome == Postponed:
		e.postponed++
		delay := r.Delay
		if delay <= 0 {
			delay = s.backoff(int(e.postponed), maxPostpone)
		}
		s.sleep(e.lane, delay)
		return true
	case !job.Itemized && len(job.Items) > 1:
		job.halve(i)
	case r.Outcome == Permanent:
		e.letter = &Letter{Reason: ReasonPermanent, Cause: r.Err, Attempts: e.attempt}
	case e.attempt >= s.cfg.Attempts:
		e.letter = &Letter{Reason: ReasonExhausted, Cause: r.Err, Attempts: e.attempt}
	default:
		s.sleep(e.lane, s.backoff(e.attempt, maxBackoff))
		e.attempt++
		return true
	}
	return false
}

// halve answers the failure of a whole batch, which says nothing of any one
// message: nobody is charged, and item i comes back in a batch half the size.
func (j *Job) halve(i int) {
	items := j.Items[i : i+1]
	if j.run {
		items = j.Items
	}
	for _, item := range items {
		item.entry.maxBatch = int32(len(j.Items)+1) / 2
	}
}

// backoff is the wait after the nth failure: it doubles up to limit, and
// jitter takes off up to a quarter.
func (s *Scheduler) backoff(n int, limit time.Duration) time.Duration {
	limit = max(limit, s.cfg.Backoff)
	d := s.cfg.Backoff
	for ; n > 1 && d < limit; n-- {
		d *= 2
	}
	d = min(d, limit)
	return d - time.Duration(s.jitter.Int64N(int64(d/4)+1))
}

func (s *Scheduler) sleep(l *lane, d time.Duration) {
	l.busy = false
	l.head.claim.sleeping++
	s.sleepers.push(int64(s.now+min(d, Never-s.now)), l)
}

func (s *Scheduler) wakeSleepers() {
	for s.sleepers.len() > 0 {
		if at := Time(s.sleepers.firstRank()); at > s.now {
			s.wakeBy(at)
			return
		}
		l := s.sleepers.pop()
		l.head.claim.sleeping--
		s.advance(l)
	}
}
