package sched

// finishJob takes back a job that has returned, and applies its results.
func (s *Scheduler) finishJob(job *Job) {
	c := job.claim
	s.returnWorker(job)
	s.buffer.bytes -= job.backupBytes
	c.jobs--
	if job.isRetry {
		s.retrying.jobs--
	}
	if c.state != ended {
		s.touch(c)
	}
	if len(job.Others) > 0 {
		s.leaveOthers(job)
	}
	if job.recorded {
		s.finishRecorded(job)
	}
	if job.alone {
		s.finishIsolated(job)
	}
	if job.ResultOf(0).Outcome == Done {
		s.measureJob(job)
	}

	for i := range job.Items {
		item := &job.Items[i]
		item.entry.Message = item.Message
		item.entry.job = nil
	}
	job.DiscardAfterFailures()
	for i := range job.Items {
		if !job.Items[i].follows {
			s.finishStretch(job, i)
		}
	}
	clear(job.Items)
	*job = Job{Items: job.Items[:0], Others: job.Others[:0]}
	s.jobs.put(job)
}

// measureJob adds a job that has succeeded to its topic's figures.
func (s *Scheduler) measureJob(job *Job) {
	t := job.claim.topic
	took := s.now - job.started
	t.ramp.succeeded(job.concurrency, t.maxRunning)
	t.jobs++
	t.busy += took
	t.lastSuccessStart = max(t.lastSuccessStart, job.started)
	if job.claim.ackTimeout > 0 {
		t.jobTime.add(took)
	}
}

// finishStretch settles the messages of one lane, from item first up to the first that is not done.
// The ones after that run again, whatever the handler said of them.
func (s *Scheduler) finishStretch(job *Job, first int) {
	head := job.Items[first].entry
	l, p := head.lane, head.claim.partition
	id := l.id
	waits := false
	for i, end := first, job.stretchEnd(first); i < end; i++ {
		waits = s.applyResult(job, i)
		if job.ResultOf(i).Outcome != Done {
			break
		}
		l.dueAt = s.now + s.cfg.BatchWait
	}
	if !waits {
		s.release(l, p)
	}
	s.wakeOtherLane(p, id, job.ResultOf(first).Outcome == Done)
}

// unstarted is the result of an item that the caller left out.
var unstarted = Result{Outcome: Unstarted}

// Ran returns the items that were not left out.
func (j *Job) Ran() []Item { return j.Items[:len(j.Items)-j.LeftOut] }

// IndexOf returns the index of the item with this serial, or -1.
func (j *Job) IndexOf(serial int64) int {
	for i := range j.Items {
		if j.Items[i].entry.serial == serial {
			return i
		}
	}
	return -1
}

// IsRun reports whether the items are a run: consecutive messages of each of their partitions, which must all be handled in their order.
func (j *Job) IsRun() bool { return j.run }

// ResultOf returns the result that holds for item i.
func (j *Job) ResultOf(i int) *Result {
	if i >= len(j.Items)-j.LeftOut {
		return &unstarted
	}
	if j.Itemized {
		return &j.Items[i].Result
	}
	return &j.Result
}
