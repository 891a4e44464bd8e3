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

// A Guard keeps a member from making dead letters of messages that another
// member may be able to handle.
type Guard uint8

// The guards. Each withholds what the one before does.
const (
	GuardNone  Guard = iota
	GuardRuns        // when several messages have failed, with no success between them
	GuardAlone       // when nothing has succeeded since the message first failed
	GuardAll
)

func (s *Scheduler) steer(st *Steering) {
	s.paused, s.cfg.Concurrency = st.Paused, st.Concurrency
	if s.cfg.Rate != st.Rate {
		s.cfg.Rate, s.nextRate = st.Rate, 0
	}
	for _, ts := range st.Topics {
		t := s.topicOf(ts.Topic)
		if t.away && !ts.Away {
			t.fresh, t.faults, t.withheld, t.down = 0, 0, false, false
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

// withholds reports whether the guard keeps e from becoming a dead letter now.
func (t *topic) withholds(e *entry) bool {
	switch {
	case t.guard >= GuardRuns && t.faults > 1, t.guard >= GuardAlone && e.troubledAt == t.successes, t.guard == GuardAll:
		t.withheld = true
		return true
	default:
		return false
	}
}

// divert answers a failure of the canary, which says nothing of the message.
func (s *Scheduler) divert(e *entry, r *Result) {
	e.route = Rescue
	if s.cfg.PassOn {
		e.letter = &Letter{Reason: ReasonCanary, Cause: r.Err}
	}
}
