package handler

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/weir/weir/internal/engine/late"
)

// After its timeout a request stays open for lateTimeouts times as long again, and for at least minLateWait.
// The service may still be working on it, and a retry would run the same key twice at once.
const (
	lateTimeouts = 3
	minLateWait  = 10 * time.Second
)

// extend returns the context of an attempt's requests, which outlasts the deadline of ctx.
// It turns to the engine only at that deadline, so that a reply in time does not pay for it.
func (h *HTTP) extend(ctx context.Context) (waiting context.Context, stop func()) {
	deadline, ok := ctx.Deadline()
	inConsumer := ctx.Value(late.Key{}) != nil // any other caller could not end the wait
	if !ok || !inConsumer || ctx.Err() != nil {
		return context.WithCancel(ctx)
	}
	const longest = math.MaxInt64 / (2 * lateTimeouts) // so that nothing overflows
	extra := max(lateTimeouts*min(time.Until(deadline), longest), h.minLateWait)

	detached, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	stopWatching := context.AfterFunc(ctx, func() {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			h.awaitRefusal(detached)
			abort(context.Cause(ctx))
			return
		}
		extended, cancel := late.Extend(ctx, extra)
		defer cancel()
		select {
		case <-extended.Done():
			h.awaitRefusal(detached)
			abort(context.Cause(extended))
		case <-detached.Done():
		}
	})
	return detached, func() {
		stopWatching()
		abort(nil)
	}
}
