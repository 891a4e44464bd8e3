package sched

import "time"

const (
	// rampStep is how much one success raises a limit that has been refused.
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
	refused    bool // since the last restart
	recovering bool // from an outage, and not yet at full concurrency
	changed    Time
}

// restart lets the limit double with each round of successes.
func (r *ramp) restart(now Time) { *r = ramp{limit: 1, recovering: true, changed: now} }

func (r *ramp) succeeded(level, ceiling int) {
	if r.limit >= float64(ceiling) && !r.recovering {
		return
	}
	step := 1.0
	if r.refused {
		step = rampStep
	}
	r.limit = min(max(r.limit+step, float64(level)), float64(ceiling))
	r.recovering = r.recovering && !r.refused && r.limit < float64(ceiling)
}

func (r *ramp) postponed(now Time, level int) {
	r.limit, r.refused, r.changed = max(1, min(r.limit, float64(level-1))), true, now
}

func (r *ramp) pass(now Time, ceiling int) {
	if now-r.changed >= rampInterval {
		// A second with no refusal earns one step, and the next a doubling.
		if r.limit++; !r.refused {
			r.limit *= 2
		}
		r.limit, r.refused, r.changed = min(r.limit, float64(ceiling)), false, now
	}
}
