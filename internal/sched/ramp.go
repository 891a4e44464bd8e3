package sched

import "time"

const (
	// rampStep is how much one success raises a limit that a postponement has lowered.
	rampStep = 0.1

	// rampInterval is how often a limit rises by itself, so that a few slow
	// messages cannot keep it down.
	rampInterval = time.Second
)

// A ramp limits a topic's concurrency while its handler is just back or says
// that it is busy.
//
// A postponement lowers the limit below the concurrency at which that job
// started, and a success raises it to at least that at which its job did. So it
// settles where the handler has room, and postponements that have nothing to do
// with load leave it where it is.
type ramp struct {
	limit      float64
	lowered    bool // by a postponement, since it last rose by itself
	recovering bool // from an outage, and not yet at full concurrency
	changed    Time
}

// restart drops the limit to one, from where it doubles with each round of successes.
func (r *ramp) restart(now Time) { *r = ramp{limit: 1, recovering: true, changed: now} }

// succeeded raises the limit, up to most, for a job that started at this concurrency.
func (r *ramp) succeeded(concurrency, most int) {
	if r.limit >= float64(most) && !r.recovering {
		return
	}
	step := 1.0
	if r.lowered {
		step = rampStep
	}
	r.limit = min(max(r.limit+step, float64(concurrency)), float64(most))
	r.recovering = r.recovering && !r.lowered && r.limit < float64(most)
}

// postponed lowers the limit below the concurrency at which a postponed job started.
func (r *ramp) postponed(now Time, concurrency int) {
	r.limit = max(1, min(r.limit, float64(concurrency-1)))
	r.lowered = true
	r.changed = now
}

// riseWithTime raises the limit, up to most. One interval with no postponement adds one, and each further one also doubles it.
func (r *ramp) riseWithTime(now Time, most int) {
	if now-r.changed < rampInterval {
		return
	}
	r.limit++
	if !r.lowered {
		r.limit *= 2
	}
	r.limit = min(r.limit, float64(most))
	r.lowered = false
	r.changed = now
}
