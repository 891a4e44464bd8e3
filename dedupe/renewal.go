package dedupe

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

const renewInterval = markTTL / 4

// A renewal keeps an attempt's marks from running out. Most handlers end before the first renewal is due,
// so until then it is only a timer.
type renewal struct {
	first   *time.Timer
	renewer sync.WaitGroup

	mu      sync.Mutex
	stopped bool
	cancel  context.CancelFunc // nil until the first renewal
}

// keepRenewed renews marks until it is told to stop, since a handler may run on past its timeout.
func (f *Filter) keepRenewed(ctx context.Context, marks Marks) *renewal {
	r := &renewal{}
	r.renewer.Add(1)
	r.first = time.AfterFunc(renewInterval, func() {
		defer r.renewer.Done()
		ctx := r.untilStopped(ctx)
		for ctx.Err() == nil {
			renewing, cancel := context.WithTimeout(ctx, markTTL/2)
			_, _ = f.cfg.Store.Begin(renewing, marks, markTTL) // at worst, a repeat runs beside this attempt
			cancel()
			pause.For(ctx, renewInterval)
		}
	})
	return r
}

// untilStopped returns a context with the values of ctx, which only stop ends.
func (r *renewal) untilStopped(ctx context.Context) context.Context {
	r.mu.Lock()
	defer r.mu.Unlock()
	ctx, r.cancel = context.WithCancel(context.WithoutCancel(ctx))
	if r.stopped {
		r.cancel()
	}
	return ctx
}

// stop waits for a renewal that is under way, which could otherwise store a mark again after its removal.
func (r *renewal) stop() {
	if r.first.Stop() {
		return
	}
	r.mu.Lock()
	r.stopped = true
	if r.cancel != nil {
		r.cancel()
	}
	r.mu.Unlock()
	r.renewer.Wait()
}
