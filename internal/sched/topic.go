package sched

import "time"

// A topic is what the scheduler has learnt of the handler, on one topic.
type topic struct {
	name string

	// These limit how many of its jobs run at once.
	running    int
	maxRunning int // the limit when all is well
	ramp       ramp
	deferred   fifo[*claim] // claims whose turn came while the topic could start nothing

	readyWork readyWork // of its claims together; see reviewBatches

	// These count its results.
	made               int64 // jobs
	lastSuccessOrdinal int64 // the highest of a job that succeeded
	successes          int64
	lastSuccessAt      Time
	lastCaughtUp       Time // when a success last left its key with no other message; zero if none has
	setbacks           int64
	filtered           int64         // messages that were finished with no call, which are no successes
	permanents         int           // permanent results since the last success
	jobs               int64         // jobs that succeeded
	busy               time.Duration // the time spent in those
	timeouts           Timeouts
	jobTime            jobTime

	outageState // outage.go
	evidence    // poison.go
	budget      budget
	fields      fieldCheck

	// These belong to downroute.go.
	downRoutes    []*downRoute
	allRoutesDown bool

	// away and guard are from the last Steering.
	away     bool
	guard    Guard
	withheld []withheld

	// clock measures Config.MaxWait. It stands still during a pause, an outage or what may be one, and while a route is down.
	clock stopwatch
}

// topicOf returns the topic with this name, and makes it if there is none.
func (s *Scheduler) topicOf(name string) *topic {
	for _, t := range s.topics {
		if t.name == name {
			return t
		}
	}
	t := &topic{name: name, budget: budget{left: FullBudget}, maxRunning: s.cfg.Concurrency, ramp: ramp{limit: float64(s.cfg.Concurrency)}}
	s.topics = append(s.topics, t)
	return t
}

// allowsStart reports whether the topic may start another job now.
func (t *topic) allowsStart(now Time) bool {
	if t.outage {
		return now >= t.nextProbe
	}
	return t.running < int(t.ramp.limit)
}

// recordSuccess counts a message that is done. A success ends an outage, and lets suspended lanes try again.
func (s *Scheduler) recordSuccess(job *Job, e *entry) {
	t := e.claim.topic
	t.successes++
	t.lastSuccessAt = s.now
	t.lastSuccessOrdinal = max(t.lastSuccessOrdinal, job.ordinal)
	t.newSetbacks, t.faults, t.permanents = 0, 0, 0
	if t.successes%SuccessesPerDeadLetter == 0 {
		t.budget.earn(t.retrying)
	}
	if e.lane.size == 1 && e.parked == nil {
		t.lastCaughtUp = s.now
	}
	s.clearFailures(t, job.started)
	if len(t.throttle.lanes) > 0 || t.throttle.active {
		s.easeThrottle(t, e)
	}
	switch {
	case t.isDown():
		t.allRoutesDown = false
		s.notify(Notice{Kind: OutageEnded, Topic: t.name})
		s.endOutage(t)
	case t.suspended.len() == 0:
	case e.held: // what was wrong with it may be mended for the others too
		s.resume(t, t.suspended.len())
	case t.budget.total() > 0 && !s.cfg.Hold:
		s.resume(t, 1)
	}
}

// advanceTopics retries suspended lanes that are due, and gives deferred claims their turns back.
func (s *Scheduler) advanceTopics() {
	for _, t := range s.topics {
		if len(t.withheld) > 0 {
			s.reviewWithheld(t)
		}
		if len(t.downRoutes) > 0 {
			s.probeRoutes(t)
		}
		// In an outage, the messages of deferred claims were never tried, and make the better probes.
		hasBetterProbes := t.outage && t.deferred.len() > 0
		if t.suspended.len() > 0 && s.now >= t.nextProbe && !hasBetterProbes {
			s.resume(t, 1)
			if !t.outage {
				t.nextProbe = s.now + maxProbeWait
			}
		}
		if t.outage && t.throttle.active && s.now >= t.nextProbe && t.deferred.len() == 0 {
			s.sendScout(t)
		}
		if t.deferred.len() > 0 {
			t.ramp.riseWithTime(s.now, t.maxRunning)
			for t.allowsStart(s.now) && t.deferred.len() > 0 {
				s.turns.push(t.deferred.pop())
			}
		}
	}
}

// A stopwatch is a clock that can stand still.
type stopwatch struct {
	stopped   bool
	stoppedAt Time
	lost      time.Duration // in all earlier stops
}

// read returns now, less all the time that the stopwatch has stood still.
func (w *stopwatch) read(now Time) Time {
	if w.stopped {
		now = w.stoppedAt
	}
	return now - w.lost
}

// updateClock stops or starts a topic's clock, to match its state.
func (s *Scheduler) updateClock(t *topic) {
	w := &t.clock
	if w.stopped {
		w.lost += s.now - w.stoppedAt
	}
	w.stopped = t.outage || t.mayBeOutage() || len(t.downRoutes) > 0 || s.paused
	w.stoppedAt = s.now
}
