package handler

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"
	"time"

	"github.com/weir/weir/internal/engine/late"
)

// After its timeout a request stays open for lateTimeouts times as long again, and for at least minLateWait.
// The service may still be working on it, and a retry would run the same key twice at once.
const (
	lateTimeouts = 3
	minLateWait  = 10 * time.Second
)

// A wait is the context of an attempt's requests. Under a Consumer it outlasts the attempt's deadline.
type wait struct {
	context.Context
	cancel       context.CancelCauseFunc
	stopWatching func() bool

	mu   sync.Mutex
	conn io.Closer // see closeAtEnd
}

// extend returns the wait of the attempt with this context. It must be stopped.
// It turns to the engine only at the deadline of ctx, so that a reply in time does not pay for it.
func (h *HTTP) extend(ctx context.Context) *wait {
	w := new(wait)
	deadline, ok := ctx.Deadline()
	inConsumer := ctx.Value(late.Key{}) != nil // any other caller could not end the wait
	if !ok || !inConsumer || ctx.Err() != nil {
		w.Context, w.cancel = context.WithCancelCause(ctx)
		w.stopWatching = context.AfterFunc(ctx, func() { w.end(context.Cause(ctx)) })
		return w
	}
	const longest = math.MaxInt64 / (2 * lateTimeouts) // so that nothing overflows
	extra := max(lateTimeouts*min(time.Until(deadline), longest), h.minLateWait)

	w.Context, w.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	w.stopWatching = context.AfterFunc(ctx, func() {
		if !errors.Is(ctx.Err(), context.DeadlineExceeded) {
			h.awaitRefusal(w)
			w.end(context.Cause(ctx))
			return
		}
		extended, cancel := late.Extend(ctx, extra)
		defer cancel()
		select {
		case <-extended.Done():
			h.awaitRefusal(w)
			w.end(context.Cause(extended))
		case <-w.Done():
		}
	})
	return w
}

// stop ends the wait, and any request that is still open.
func (w *wait) stop() {
	w.stopWatching()
	w.end(nil)
}

func (w *wait) end(cause error) {
	w.cancel(cause)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.conn != nil {
		_ = w.conn.Close() // Its request fails either way.
	}
}

// closeAtEnd names the one connection to close when the wait ends, or with nil none. The caller must then check
// that it has not ended already. context.AfterFunc would allocate a channel and a map for each request.
func (w *wait) closeAtEnd(conn io.Closer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.conn = conn
}
