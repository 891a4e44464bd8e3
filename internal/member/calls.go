package member

import "time"

// CallsWindow is how far back the recent Calls of a Report go, at most.
const CallsWindow = time.Minute

// Calls count how a handler's calls have ended.
type Calls struct {
	// Calls counts the first attempts that succeeded or failed, and Failures those that failed.
	Calls    int64 `json:"calls"`
	Failures int64 `json:"failures"`

	// Finished counts the messages that succeeded or became dead letters, and DeadLetters the latter.
	Finished    int64 `json:"finished"`
	DeadLetters int64 `json:"dead_letters"`
}

// Plus returns the sum.
func (c Calls) Plus(d Calls) Calls {
	return Calls{c.Calls + d.Calls, c.Failures + d.Failures, c.Finished + d.Finished, c.DeadLetters + d.DeadLetters}
}

// Minus returns the difference.
func (c Calls) Minus(d Calls) Calls {
	return Calls{c.Calls - d.Calls, c.Failures - d.Failures, c.Finished - d.Finished, c.DeadLetters - d.DeadLetters}
}

// FailureRate returns the part of the calls that failed, or zero if there were none.
func (c Calls) FailureRate() float64 { return float64(c.Failures) / float64(max(1, c.Calls)) }

// DeadLetterRate returns the part of the finished messages that became dead letters, or zero if there were none.
func (c Calls) DeadLetterRate() float64 { return float64(c.DeadLetters) / float64(max(1, c.Finished)) }
