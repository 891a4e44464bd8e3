package sched

import "time"

// rateSlack is how far the rate limit lets starts catch up after a late timer.
const rateSlack = 10 * time.Millisecond

func (s *Scheduler) mayStart(c *claim) bool {
	q := &c.quarantine
	return c.state == active && s.now < c.confirmed && c.ready.len()+c.incoming.len() > 0 &&
		q.began && (q.names < maxNames || !q.careful())
}

func (s *Scheduler) offerTurn(c *claim) {
	if !c.hasTurn && s.mayStart(c) {
		c.hasTurn = true
		s.turns.push(c)
	}
}

// startJobs gives the free workers to the claims in turn.
func (s *Scheduler) startJobs() {
	for !s.paused && (s.solo.claim == nil || !s.tendSolo()) && s.running < s.cfg.Concurrency && s.turns.len() > 0 {
		if s.now < s.nextRate {
			s.wakeBy(s.nextRate)
			return
		}
		c := s.turns.pop()
		if s.mayStart(c) {
			if t := c.topic; !t.isOpen(s.now) {
				t.gated.push(c)
				continue
			}
			s.touch(c)
			s.takeTurn(c) // under hasTurn, so that it is not offered another meanwhile
		}
		c.hasTurn = false
		s.offerTurn(c)
	}
}

func (s *Scheduler) takeTurn(c *claim) {
	if !s.hasReady(c) {
		return
	}
	var l *lane
	size := s.cfg.BatchSize
	switch t := c.topic; {
	case t.down:
		l, size = s.takeProbe(c), 1
	case t.ramp.recovering:
		l = s.takeVaried(c)
	default:
		l = c.ready.pop()
	}
	if l.head.suspect {
		s.solo = solo{claim: c, lane: l, until: s.now + s.cfg.Timeout + cancelGrace}
		return
	}
	if q := &c.quarantine; q.careful() {
		size = min(size, maxNames-q.names)
	}
	s.launch(s.takeJob(c, l, size))
}

// takeJob makes a job of a lane's head and, for a batch, of what may run beside
// it: the rest of a Whole lane, or else the heads of other lanes.
func (s *Scheduler) takeJob(c *claim, l *lane, size int) *Job {
	s.running++
	c.jobs++
	c.topic.running++
	job := s.jobs.get()
	job.Claim, job.claim, job.run, job.level = c.id, c, l.id == Whole, c.topic.running
	for e := l.head; e != nil; e = s.nextInBatch(job, size) {
		size = min(size, int(e.maxBatch))
		e.lane.busy, e.running = true, true
		job.copied += e.Size
		job.Items = append(job.Items, Item{Message: e.Message, Attempt: e.attempt, Arrived: e.arrived, Route: e.route, entry: e})
	}

	s.buffer.bytes += job.copied
	if s.cfg.Rate > 0 {
		cost := time.Duration(float64(len(job.Items)) * float64(time.Second) / s.cfg.Rate)
		s.nextRate = max(s.nextRate, s.now-rateSlack) + cost
	}
	return job
}

func (s *Scheduler) nextInBatch(job *Job, size int) (e *entry) {
	c, n := job.claim, len(job.Items)
	switch {
	case n >= size:
	case job.run:
		last := job.Items[n-1].entry
		for last.next == nil && c.incoming.len() > 0 {
			s.admit(c)
		}
		e = last.next
	case s.hasReady(c) && c.ready.first().id != Whole:
		e = c.ready.first().head
	}
	if e == nil || e.letter != nil || e.Invalid != nil || e.suspect || int(e.maxBatch) <= n {
		return nil
	}
	if !job.run {
		c.ready.pop()
	}
	return e
}

func (s *Scheduler) start(job *Job) {
	job.started = s.now
	s.fx.Start = append(s.fx.Start, job)
}
