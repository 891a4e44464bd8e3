package status

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/base/plain"
)

// This file works out how long the backlog will last, in a way that agrees with the rates and the verdict.

// Arrivals and completions are measured apart. They count as equal within this part of the completions, or within so many a second.
const (
	rateNoisePart = 0.08
	rateNoise     = 0.5
)

// exceeds reports whether one rate is clearly higher than another.
func exceeds(rate, other float64) bool { return rate-other > max(rateNoisePart*other, rateNoise) }

// isPassingThrough reports whether so many messages are only a few seconds of work.
func isPassingThrough(lag int64, completions *float64) bool {
	return completions != nil && float64(lag) <= passingThrough*(*completions)
}

// secondsToDrain returns how long the backlog that can run will last, or nil if it is not shrinking.
// Messages that only pass through at a steady rate are no backlog.
func (v *topicView) secondsToDrain() *float64 {
	lag := v.runnable()
	switch {
	case lag == 0:
		return new(0.0)
	case isPassingThrough(lag, v.completions) && !exceeds(*v.arrivals, *v.completions) && !exceeds(*v.completions, *v.arrivals):
		return new(0.0)
	case v.growth == nil || *v.growth >= 0:
		return nil
	default:
		return new(math.Round(min(float64(lag)/-*v.growth, 1e9)))
	}
}

// isOutpaced reports whether clearly more messages arrive than finish.
func (s *Status) isOutpaced() bool {
	return s.Arrivals != nil && s.Completions != nil && exceeds(*s.Arrivals, *s.Completions)
}

// hasWaitingKeys reports whether some messages wait for a retry or an operator. No rate tells when those will go on.
func (s *Status) hasWaitingKeys() bool { return len(s.Stuck) > 0 || s.Parked.WaitingKeys > 0 }

// refutes reports whether the verdict or the group's rates speak against a time that its topics' rates give.
func (s *Status) refutes(seconds float64) bool {
	isHalted := slices.ContainsFunc(s.Findings, func(f Finding) bool { return slices.Contains(halted, f.Verdict) })
	if seconds == 0 {
		return s.Lag > s.Parked.WaitingMessages && (isHalted || s.isOutpaced())
	}
	return isHalted || s.Arrivals != nil && s.Completions != nil && *s.Arrivals > *s.Completions
}

// halted are the verdicts under which nothing finishes, whatever did a moment ago.
var halted = []Verdict{NoMembers, Paused, Outage, Throttled}

// setTimeToDrain sets SecondsToDrain and TimeToDrain, once all findings are in.
func (s *Status) setTimeToDrain() {
	if s.secondsForRest != nil && s.refutes(*s.secondsForRest) {
		s.secondsForRest = nil
	}
	if !s.Partial && !s.hasWaitingKeys() {
		s.SecondsToDrain = s.secondsForRest
	}
	s.TimeToDrain = s.timeToDrain()
}

// timeToDrain says in words how long the backlog will last.
func (s *Status) timeToDrain() string {
	const depends = "depends on the keys that wait"
	rest := s.secondsForRest
	switch {
	case s.Partial:
		return "unknown"
	case s.SecondsToDrain != nil && *s.SecondsToDrain == 0 && s.Lag > 0:
		return "nothing piles up"
	case s.SecondsToDrain != nil:
		return plain.Span(time.Duration(*s.SecondsToDrain) * time.Second)
	case rest != nil && *rest > 0:
		return plain.Span(time.Duration(*rest)*time.Second) + ", apart from the keys that wait"
	case rest != nil, len(s.Stuck) > 0 && s.Lag-s.Parked.WaitingMessages <= s.stuckInMemory():
		return depends
	case s.isBehind || s.Verdict.rank() < Degraded.rank():
		return "never, at this rate"
	case s.hasWaitingKeys():
		return depends
	default:
		return "unknown"
	}
}

// stuckInMemory counts the stuck messages that are not parked, and those that wait for them.
func (s *Status) stuckInMemory() (n int64) {
	for _, m := range s.Stuck {
		if !m.Parked {
			n += int64(m.Behind) + 1
		}
	}
	return n
}
