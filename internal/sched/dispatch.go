package sched

import "time"

// rateSlack is how far the rate limit lets starts catch up after a late timer.
const rateSlack = 10 * time.Millisecond

func (s *Scheduler) mayStart(c *claim) bool {
	return c.state == active && s.now < c.confirmed && c.ready.len()+c.incoming.len() > 0
}

func (s *Scheduler) offerTurn(c *claim) {
	if !c.hasTurn && s.mayStart(c) {
		c.hasTurn = true
		s.turns.push(c)
	}
}

// startJobs gives the free workers to the claims in turn.
func (s *Scheduler) startJobs() {
	for s.running < s.cfg.Concurrency && s.turns.len() > 0 {
		if s.now < s.nextRate {
			s.wakeBy(s.nextRate)
			return
		}
		c := s.turns.pop()
		ready := s.mayStart(c)
		if ready {
			s.touch(c)
			ready = s.hasReady(c) // under hasTurn, so that it is not offered another
		}
		if c.hasTurn = false; !ready {
			continue
		}
		job := s.takeJob(c)
		s.fx.Start = append(s.fx.Start, job)
		s.running++
		s.buffer.bytes += job.copied
		c.jobs++
		if s.cfg.Rate > 0 {
			cost := time.Duration(float64(len(job.Items)) * float64(time.Second) / s.cfg.Rate)
			s.nextRate = max(s.nextRate, s.now-rateSlack) + cost
		}
		s.offerTurn(c)
	}
}

// takeJob makes a job of the oldest ready lane and, for a batch, of what may
// run beside it: the rest of a Whole lane, or else the heads of other lanes.
func (s *Scheduler) takeJob(c *claim) *Job {
	job := s.jobs.get()
	l := c.ready.pop()
	job.Claim, job.claim, job.run = c.id, c, l.id == Whole
	limit := l.head.maxBatch
	for e := l.head; ; {
		e.lane.busy, e.running = true, true
		job.copied += e.Size
		job.Items = append(job.Items, Item{Message: e.Message, Attempt: e.attempt, Arrived: e.arrived, entry: e})
		if len(job.Items) >= int(limit) {
			return job
		}

		switch {
		case job.run:
			for e.next == nil && c.incoming.len() > 0 {
				s.admit(c)
			}
			e = e.next
		case s.hasReady(c) && c.ready.first().id != Whole:
			e = c.ready.first().head
		default:
			return job
		}
		if e == nil || e.letter != nil || int(e.maxBatch) <= len(job.Items) {
			return job
		}
		limit = min(limit, e.maxBatch)
		if !job.run {
			c.ready.pop()
		}
	}
}
