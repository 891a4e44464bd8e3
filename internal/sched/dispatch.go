package sched

import "time"

// rateSlack is how far the rate limit lets starts catch up after a late timer.
const rateSlack = 10 * time.Millisecond

// mayStart reports whether a claim has messages that wait for a worker, and is allowed to start them.
func (s *Scheduler) mayStart(c *claim) bool {
	return (c.awaitsWorker() && !c.awaitsBatch || s.mayRetry(c)) && s.isOpenForJobs(c)
}

// isOpenForJobs reports whether a claim is allowed to start messages.
func (s *Scheduler) isOpenForJobs(c *claim) bool {
	return c.state == active && s.now < c.confirmed &&
		c.quarantine.allowsStart() && c.parking.state != loadingIndex && c.allowsStartBeforeReplays()
}

// offerTurn queues a claim for a worker, if it can use one and is not queued yet.
func (s *Scheduler) offerTurn(c *claim) {
	if !c.hasTurn && s.mayStart(c) {
		c.hasTurn = true
		s.turns.push(c)
	}
}

// startJobs gives the free workers to the claims in turn.
func (s *Scheduler) startJobs() {
	s.share.endWait(s.now)
	if s.cfg.BatchWait > 0 {
		s.reviewBatches()
	}
	for !s.paused {
		if s.isolation.claim != nil {
			s.advanceIsolation()
		}
		if s.isolation.claim != nil || s.running >= s.cfg.Concurrency || s.turns.len() == 0 {
			return
		}
		if s.now < s.nextStart {
			s.wakeBy(s.nextStart)
			return
		}
		if s.awaitsShare() {
			return
		}
		c := s.turns.pop()
		if s.mayStart(c) {
			if !c.topic.allowsStart(s.now) {
				c.topic.deferred.push(c)
				continue
			}
			s.touch(c)
			s.takeTurn(c) // hasTurn is still set, so the claim is not queued again meanwhile
			if s.cfg.BatchWait > 0 {
				c.readyWork.isStale = true
				s.reviewBatches()
			}
		}
		c.hasTurn = false
		s.offerTurn(c)
	}
}

// takeTurn picks one of a claim's ready lanes, and starts a job on it.
func (s *Scheduler) takeTurn(c *claim) {
	hasFresh := !c.awaitsBatch && s.admitUntilReady(c)
	mayRetry := s.mayRetry(c)
	var l *lane
	size := min(s.cfg.BatchSize, s.shareRoom())
	switch {
	case !hasFresh && !mayRetry:
		return
	case c.topic.outage:
		l = s.takeProbe(c)
		size = 1
	case c.topic.ramp.recovering && !c.awaitsBatch:
		l = s.takeVaried(c)
	case mayRetry && (!hasFresh || !c.lastWasRetry):
		l = c.retries.pop()
	default:
		l = c.ready.pop()
	}
	if c.mustYield(l) {
		s.yield(c, l)
		return
	}
	if l.head.mustRunAlone() {
		s.isolate(c, l)
		return
	}
	if q := &c.quarantine; q.inForce() {
		size = min(size, maxFingerprints-q.recordedMessages)
	}
	s.launch(s.newJob(c, l, size))
}

// newJob makes a job of a lane's head. A batch also gets what may run with that, up to size messages.
func (s *Scheduler) newJob(c *claim, l *lane, size int) *Job {
	s.running++
	c.jobs++
	c.topic.running++
	job := s.jobs.get()
	job.Claim = c.id
	job.claim = c
	job.run = l.id.isPartition()
	job.concurrency = c.topic.running
	c.topic.made++
	job.ordinal = c.topic.made
	s.countRetry(job, l.head)
	job.add(l.head, false)
	if size > 1 {
		s.fillBatch(job, size)
	}

	s.buffer.bytes += job.backupBytes
	s.share.pace(s.now, job)
	if s.cfg.Rate > 0 {
		cost := time.Duration(float64(len(job.Items)) * float64(time.Second) / s.cfg.Rate)
		s.nextStart = max(s.nextStart, s.now-rateSlack) + cost
	}
	return job
}

// add makes e the job's last item. follows says that the one before is of the same lane.
func (j *Job) add(e *entry, follows bool) {
	e.lane.busy = true
	e.job = j
	j.backupBytes += e.Size
	j.Items = append(j.Items, Item{Message: e.Message, Attempt: e.attempt, Arrived: e.arrived, Stamp: e.Stamp, Route: e.route, follows: follows, entry: e})
}

// start hands a job to the caller.
func (s *Scheduler) start(job *Job) {
	job.started = s.now
	s.share.record(s.now, job)
	s.fx.Start = append(s.fx.Start, job)
}
