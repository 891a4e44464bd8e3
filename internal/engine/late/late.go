// Package late lets a handler wait for a reply past its attempt's timeout. A service does not stop
// working when its caller gives up, so a retry at the timeout would run the same key twice at once.
package late

import (
	"context"
	"errors"
	"time"
)

// Key is the context key under which the engine offers an Attempt.
type Key struct{}

// An Attempt is the engine's side of one call of a handler.
type Attempt interface {
	// Extend announces that the handler may return up to extra after its deadline. The engine calls
	// abort if the message is skipped. The result ends when the claim is lost or the drain is over.
	Extend(extra time.Duration, abort context.CancelCauseFunc) context.Context
}

// Extend returns a context with the values of ctx, whose deadline is later by extra. It still ends
// at once when the claim or the lease is lost, the drain is over or the message is skipped, also
// after the first deadline. Until the new deadline the engine does not take the handler for stuck.
//
// The caller must call cancel before the handler returns.
func Extend(ctx context.Context, extra time.Duration) (extended context.Context, cancel context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	detached, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	extended, stopTimer := context.WithDeadline(detached, deadline.Add(extra))

	// ctx can report a cancellation only until its deadline. After that the claim does.
	stopCaller := context.AfterFunc(ctx, func() {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			abort(context.Cause(ctx))
		}
	})
	stopClaim := func() bool { return false }
	if attempt, ok := ctx.Value(Key{}).(Attempt); ok {
		claim := attempt.Extend(extra, abort)
		stopClaim = context.AfterFunc(claim, func() { abort(context.Cause(claim)) })
	}

	return extended, func() {
		stopCaller()
		stopClaim()
		stopTimer()
		abort(nil)
	}
}
