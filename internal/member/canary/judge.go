// Package canary decides which messages a second handler gets, and whether it
// does clearly worse than the stable one.
package canary

import (
	"fmt"
	"math"
	"time"
)

const (
	// minFailures keeps one or two bad messages from deciding.
	minFailures = 3

	// The canary is worse when, at z standard errors, it fails more than twice as often
	// as the stable handler, and by the margin.
	z      = 3
	margin = 0.02

	// Or when, over enough messages, it takes this much longer.
	slowFactor  = 5
	slowMargin  = 100 * time.Millisecond
	slowSamples = 20

	// memory is about how many results count, so that a canary that turns bad late is caught soon.
	memory = 200
)

// A Judge compares first attempts. Its zero value is ready.
type Judge struct{ canary, stable tally }

type tally struct{ n, failures, timed, took float64 }

func (t *tally) add(ok bool, took time.Duration) {
	if t.n >= memory {
		*t = tally{t.n / 2, t.failures / 2, t.timed / 2, t.took / 2}
	}
	if t.n++; ok {
		t.timed, t.took = t.timed+1, t.took+float64(took)
	}
}

// Stable takes a result of the stable handler.
func (j *Judge) Stable(ok bool, took time.Duration) {
	if j.stable.add(ok, took); !ok {
		j.stable.failures++
	}
}

// Canary takes a result of the canary. A failure counts only through Blame.
func (j *Judge) Canary(ok bool, took time.Duration) { j.canary.add(ok, took) }

// Blame says that one of the canary's failures was its own doing.
func (j *Judge) Blame() { j.canary.failures = min(j.canary.failures+1, j.canary.n) }

// Assume stands in for results of a stable handler that runs elsewhere.
func (j *Judge) Assume(errors float64, took time.Duration) {
	j.stable = tally{n: memory, failures: errors * memory}
	if took > 0 {
		j.stable.timed, j.stable.took = memory, memory*float64(took)
	}
}

// Verdict returns why the canary is clearly worse, or "".
func (j *Judge) Verdict() string {
	c, s := j.canary, j.stable
	usual := s.failures / max(1, s.n)
	if c.failures >= minFailures && lowerBound(c.failures, c.n) > min(2*usual, (1+usual)/2)+margin {
		return fmt.Sprintf("it fails %.0f%% of its messages, and the stable handler %.0f%%", 100*c.failures/c.n, 100*usual)
	}
	if c.timed >= slowSamples && s.timed >= slowSamples {
		if own, usual := time.Duration(c.took/c.timed), time.Duration(s.took/s.timed); own > slowFactor*usual+slowMargin {
			return fmt.Sprintf("it takes %v, and the stable handler %v", own.Round(time.Millisecond), usual.Round(time.Millisecond))
		}
	}
	return ""
}

// lowerBound is the lower end of Wilson's interval for k in n.
func lowerBound(k, n float64) float64 {
	return (k + z*z/2.0 - z*math.Sqrt(k*(n-k)/n+z*z/4.0)) / (n + z*z)
}
