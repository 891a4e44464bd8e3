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
	if job.run {
		id := job.Items[0].entry.lane.id
		s.finishRun(job)
		s.wakeOtherLane(c.partition, id, job.ResultOf(0).Outcome == Done)
	} else {
		for i := range job.Items {
			l := job.Items[i].entry.lane
			id := l.id
			if waits := s.applyResult(job, i); !waits {
				s.release(l, c.partition)
			}
			s.wakeOtherLane(c.partition, id, job.ResultOf(i).Outcome == Done)
		}
	}
	clear(job.Items)
	*job = Job{Items: job.Items[:0]}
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

// finishRun settles a run up to its first message that is not done. The ones
// after that run again, whatever the handler said of them.
func (s *Scheduler) finishRun(job *Job) {
	l := job.Items[0].entry.lane
	for i := range job.Items {
		if waits := s.applyResult(job, i); waits {
			return
		}
		if job.ResultOf(i).Outcome != Done {
			break
		}
	}
	s.release(l, job.claim.partition)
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

// IsRun reports whether the items are a run: consecutive messages of one lane, which must be handled in their order.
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
