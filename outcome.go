package weir

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/sched"
)

// An Outcome is what came of an attempt.
type Outcome string

// The outcomes.
const (
	OutcomeDone      Outcome = "done"
	OutcomeFailed    Outcome = "failed"
	OutcomePermanent Outcome = "permanent"
	OutcomePostponed Outcome = "postponed"
)

var outcomes = [...]Outcome{
	sched.Done:      OutcomeDone,
	sched.Failed:    OutcomeFailed,
	sched.Permanent: OutcomePermanent,
	sched.Postponed: OutcomePostponed,
}

// OutcomeOf returns what a handler's error asks for.
func OutcomeOf(err error) Outcome { return outcomes[resultOf(err).Outcome] }

// Permanent marks err as one that no retry can cure: the message becomes a
// dead letter at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanentError{err}
}

type permanentError struct{ error }

func (e *permanentError) Unwrap() error { return e.error }

// Postpone asks for the message again after d, and costs it no attempt. Its key
// waits with it. With zero, the wait is a short backoff.
func Postpone(d time.Duration) error { return postponeError(d) }

type postponeError time.Duration

func (e postponeError) Error() string {
	if e <= 0 {
		return "postponed"
	}
	return "postponed for " + time.Duration(e).String()
}

// A BatchError gives the errors of single messages of a batch, by their index.
// Every other message is done. Each error means what it would from a Handler.
type BatchError map[int]error

func (e BatchError) Error() string {
	if len(e) == 0 {
		return "no message of the batch failed"
	}
	first := slices.Min(slices.Collect(maps.Keys(e)))
	return fmt.Sprintf("%d of the batch failed; message %d: %v", len(e), first, e[first])
}

func resultOf(err error) sched.Result {
	if err == nil {
		return sched.Result{Outcome: sched.Done}
	}
	if _, ok := errors.AsType[*permanentError](err); ok {
		return sched.Result{Outcome: sched.Permanent, Err: err}
	}
	if d, ok := errors.AsType[postponeError](err); ok {
		return sched.Result{Outcome: sched.Postponed, Delay: time.Duration(d), Err: err}
	}
	return sched.Result{Outcome: sched.Failed, Err: err}
}

// setResults records what a handler returned for job.
func setResults(job *sched.Job, err error, batch bool) {
	job.Result = resultOf(err)
	if err == nil || !batch {
		return
	}
	singles, ok := errors.AsType[BatchError](err)
	if !ok {
		return
	}
	for i, err := range singles {
		if i < 0 || i >= len(job.Items) {
			// The handler's count is off, so its silence on the others proves nothing.
			job.Result = resultOf(fmt.Errorf("BatchError names message %d of a batch of %d", i, len(job.Items)))
			return
		}
		job.Items[i].Result = resultOf(err)
	}
	job.Itemized = true
}
