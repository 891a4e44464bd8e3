package sched

// Steering is what may change while the scheduler runs.
type Steering struct {
	Paused      bool // nothing starts
	NoParking   bool // nothing more is parked, since another member would not know of it
	Concurrency int
	Rate        float64
	Share       *RateShare // of the group's rate, or nil if that has no limit
	Topics      []TopicSteering
}

// TopicSteering is the part of Steering that is about one topic.
type TopicSteering struct {
	Topic string
	Guard Guard

	// Part, from above 0 to 1, is how much of the concurrency the topic may use.
	Part float64

	// Away says that the member takes no claims on it. What was learnt of the handler
	// is forgotten when it is back.
	Away bool
}

// steer puts new Steering into force.
func (s *Scheduler) steer(st *Steering) {
	if s.paused && !st.Paused {
		for _, c := range s.claims {
			s.awaitReplays(c)
			s.resumeAtFiltered(c)
		}
	}
	s.paused = st.Paused
	s.parked.forbidden = st.NoParking
	s.cfg.Concurrency = st.Concurrency
	s.setRate(st.Rate)
	s.share.set(st.Share)
	for _, ts := range st.Topics {
		t := s.topicOf(ts.Topic)
		if t.away && !ts.Away {
			t.newSetbacks, t.faults = 0, 0
			t.outage = false
			t.ramp = ramp{limit: float64(t.maxRunning)}
			s.resume(t, t.suspended.len())
		}
		t.guard = ts.Guard
		t.away = ts.Away
		maxRunning := max(1, int(ts.Part*float64(st.Concurrency)+0.5))
		if int(t.ramp.limit) >= min(t.maxRunning, maxRunning) {
			t.ramp.limit = float64(maxRunning)
		}
		t.maxRunning = maxRunning
		s.updateClock(t)
	}
	for _, c := range s.claims {
		s.touch(c)
	}
}

// setRate changes the member's own rate limit. What is left of the wait after the last job is scaled to the
// new rate, so that a change neither lets a job through early nor keeps one waiting by the old rate.
func (s *Scheduler) setRate(rate float64) {
	switch {
	case rate == 0:
		s.nextStart = 0
	case rate != s.cfg.Rate && s.nextStart > s.now:
		s.nextStart = s.now + Time(float64(s.nextStart-s.now)*s.cfg.Rate/rate)
	}
	s.cfg.Rate = rate
}
