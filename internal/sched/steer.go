package sched

// Steering is what may change while the scheduler runs.
type Steering struct {
	Paused      bool // nothing starts
	Concurrency int
	Rate        float64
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

func (s *Scheduler) steer(st *Steering) {
	s.paused, s.cfg.Concurrency = st.Paused, st.Concurrency
	if s.cfg.Rate != st.Rate {
		s.cfg.Rate, s.nextRate = st.Rate, 0
	}
	for _, ts := range st.Topics {
		t := s.topicOf(ts.Topic)
		if t.away && !ts.Away {
			t.fresh, t.faults, t.down = 0, 0, false
			t.ramp = ramp{limit: float64(t.ceiling)}
			s.unpark(t, t.parked.len())
		}
		t.guard, t.away = ts.Guard, ts.Away
		ceiling := max(1, int(ts.Part*float64(st.Concurrency)+0.5))
		if int(t.ramp.limit) >= min(t.ceiling, ceiling) {
			t.ramp.limit = float64(ceiling)
		}
		t.ceiling = ceiling
		s.setClock(t)
	}
	for _, c := range s.claims {
		s.touch(c)
	}
}

// divert answers a failure of the canary, which says nothing of the message.
func (s *Scheduler) divert(e *entry, r *Result) {
	e.route = Rescue
	if s.cfg.PassOn {
		e.letter = &Letter{Reason: ReasonCanary, Cause: r.Err}
	}
}
