package weir

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/lease"
)

// An Outcome is what came of an attempt.
type Outcome string

// The outcomes.
const (
	OutcomeDone      Outcome = "done"
	OutcomeFailed    Outcome = "failed"
	OutcomePermanent Outcome = "permanent"
	OutcomePostponed Outcome = "postponed"
	OutcomeTooEarly  Outcome = "too-early"
	OutcomeCrashed   Outcome = "crashed"
)

// outcomes translates the scheduler's outcomes.
var outcomes = [...]Outcome{
	sched.Done:      OutcomeDone,
	sched.Failed:    OutcomeFailed,
	sched.Permanent: OutcomePermanent,
	sched.Postponed: OutcomePostponed,
	sched.NotYet:    OutcomeTooEarly,
	sched.Crashed:   OutcomeCrashed,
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

// MaxDelay is the longest that a message waits for its next attempt. A longer delay is cut to it.
const MaxDelay = sched.MaxDelay

// Postpone asks for the message again after d, and costs it no attempt. Its key
// waits with it, also through a restart. With zero, the wait is a short backoff. If postponements come
// with load, concurrency is lowered to what the handler takes.
func Postpone(d time.Duration) error { return postponeError(d) }

type postponeError time.Duration

func (e postponeError) Error() string {
	if e <= 0 {
		return "postponed"
	}
	return "postponed for " + time.Duration(e).String()
}

// Throttled is Postpone for a service that limits its rate, as with HTTP 429. When every message
// is throttled, the member waits and probes sparingly, and all go on as soon as the service lets them in.
func Throttled(d time.Duration) error { return throttledError{postponeError(d)} }

type throttledError struct{ postponeError }

func (e throttledError) Error() string { return "throttled, and " + e.postponeError.Error() }
func (e throttledError) Unwrap() error { return e.postponeError }

// Scheduled is Postpone for a job that is not due for another d, as with a countdown. It says nothing against
// the handler, so any number of them lower no concurrency and are no outage, and the other keys go on.
func Scheduled(d time.Duration) error {
	if d <= 0 {
		return Postpone(0)
	}
	return scheduledError{postponeError(d)}
}

type scheduledError struct{ postponeError }

func (e scheduledError) Error() string        { return sched.ErrScheduled.Error() }
func (e scheduledError) Unwrap() error        { return e.postponeError }
func (e scheduledError) Is(target error) bool { return target == sched.ErrScheduled }

// NotYet says that the message came too early, as "shipped" may before "paid".
// The later messages of its key go on, and it is retried after each of
// them. It costs no attempt, and after Config.MaxWait is a dead letter.
var NotYet = errors.New("too early") //nolint:staticcheck // an outcome, read as "return weir.NotYet"

// Crashed says that the process to which the handler passed the message has
// died. It costs no attempt. A message that meets a second death is retried alone,
// so that only the message that kills it becomes a dead letter. Crashed(nil) is nil.
func Crashed(err error) error {
	if err == nil {
		return nil
	}
	return &crashError{err}
}

type crashError struct{ error }

func (e *crashError) Unwrap() error { return e.error }

// A BatchError gives the errors of single messages of a batch, by their index.
// Every other message is done. Each error means what it would from a Handler.
//
// An index is into the batch as it is when the handler returns, so the handler may sort it first.
// A BatchError may be wrapped. If it is joined with any other error, the whole batch has failed.
type BatchError map[int]error

func (e BatchError) Error() string {
	if len(e) == 0 {
		return "no message of the batch failed"
	}
	first := slices.Min(slices.Collect(maps.Keys(e)))
	return fmt.Sprintf("%d of the batch failed; message %d: %v", len(e), first, e[first])
}

// resultOf turns a handler's error into the scheduler's result.
func resultOf(err error) sched.Result {
	if err == nil {
		return sched.Result{Outcome: sched.Done}
	}
	if down, ok := errors.AsType[*sched.RouteDownError](err); ok {
		result := resultOf(down.Err)
		result.Err = err
		result.DownRoute = down.Route
		result.AllRoutesDown = down.All
		result.NoCause = !down.Called
		return result
	}
	if _, ok := errors.AsType[*permanentError](err); ok {
		return sched.Result{Outcome: sched.Permanent, Err: err}
	}
	if d, ok := errors.AsType[postponeError](err); ok {
		_, bare := err.(postponeError) //nolint:errorlint // a wrapped one has a cause to show
		_, throttled := errors.AsType[throttledError](err)
		scheduled := errors.Is(err, sched.ErrScheduled)
		return sched.Result{Outcome: sched.Postponed, NoCause: bare || scheduled, Throttled: throttled, Scheduled: scheduled, Delay: time.Duration(d), Err: err}
	}
	if errors.Is(err, lease.ErrStale) { // the fault is the leader's, and not the message's
		return sched.Result{Outcome: sched.Postponed, Err: err}
	}
	if _, ok := errors.AsType[*crashError](err); ok {
		return sched.Result{Outcome: sched.Crashed, Err: err}
	}
	if errors.Is(err, NotYet) {
		return sched.Result{Outcome: sched.NotYet, Err: err}
	}
	return sched.Result{Outcome: sched.Failed, Err: err}
}
