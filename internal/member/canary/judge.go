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

	// The canary is worse if it fails more than twice as often as the stable handler, plus the margin.
	// Its rate of failures is first lowered by z standard errors, so that bad luck does not decide.
	z      = 3
	margin = 0.02

	// It is also worse if, over slowSamples successes, it takes slowFactor times as long, plus slowMargin.
	slowFactor  = 5
	slowMargin  = 100 * time.Millisecond
	slowSamples = 20

	// memory is about how many results count, so that a canary that turns bad late is caught soon.
	memory = 200
)

// A Judge compares the first attempts of the canary with those of the stable handler. Its zero value is ready.
type Judge struct{ canary, stable tally }

// A tally sums up one handler's recent results.
type tally struct {
	n, failures     float64
	successes, took float64 // took is the time of the successes, in nanoseconds
}

// add counts a result, but leaves failures to the caller. A full tally is halved, so that old results fade.
func (t *tally) add(ok bool, took time.Duration) {
	if t.n >= memory {
		*t = tally{t.n / 2, t.failures / 2, t.successes / 2, t.took / 2}
	}
	t.n++
	if ok {
		t.successes++
		t.took += float64(took)
	}
}

// latency returns the mean time of a success.
func (t *tally) latency() time.Duration { return time.Duration(t.took / t.successes) }

// Stable records a result of the stable handler.
func (j *Judge) Stable(ok bool, took time.Duration) {
	j.stable.add(ok, took)
	if !ok {
		j.stable.failures++
	}
}

// Canary records a result of the canary. A failure counts only through Blame, since the message may be at fault.
func (j *Judge) Canary(ok bool, took time.Duration) { j.canary.add(ok, took) }

// Blame counts one of the canary's failures against it.
func (j *Judge) Blame() { j.canary.failures = min(j.canary.failures+1, j.canary.n) }

// Assume sets the stable handler's rate of failures and its latency, for one that runs on other members.
func (j *Judge) Assume(errors float64, took time.Duration) {
	j.stable = tally{n: memory, failures: errors * memory}
	if took > 0 {
		j.stable.successes = memory
		j.stable.took = memory * float64(took)
	}
}

// Verdict returns why the canary is clearly worse, or "".
func (j *Judge) Verdict() string {
	c, s := j.canary, j.stable
	usual := s.failures / max(1, s.n)
	if c.failures >= minFailures && lowerBound(c.failures, c.n) > min(2*usual, (1+usual)/2)+margin {
		return fmt.Sprintf("it fails %.0f%% of its messages, and the stable handler %.0f%%", 100*c.failures/c.n, 100*usual)
	}
	if c.successes >= slowSamples && s.successes >= slowSamples && c.latency() > slowFactor*s.latency()+slowMargin {
		return fmt.Sprintf("it takes %v, and the stable handler %v", c.latency().Round(time.Millisecond), s.latency().Round(time.Millisecond))
	}
	return ""
}

// lowerBound returns the lowest rate of failures that is likely after k in n: the lower end of Wilson's score interval.
func lowerBound(k, n float64) float64 {
	return (k + z*z/2.0 - z*math.Sqrt(k*(n-k)/n+z*z/4.0)) / (n + z*z)
}
