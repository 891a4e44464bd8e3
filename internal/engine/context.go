package engine

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/engine/batches"
	"github.com/weir/weir/internal/engine/late"
	"github.com/weir/weir/internal/sched"
)

// An attemptContext is context.WithDeadline(parent(), deadline), made only
// when the handler first waits for it. Its timer and allocations would otherwise
// cost more than all the rest that happens to a message.
type attemptContext struct {
	claim    *claim
	deadline sched.Time
	batch    *batch // nil unless the job has several messages
	made     atomic.Pointer[cancelable]
}

// A cancelable is the real context behind an attemptContext.
type cancelable struct {
	ctx       context.Context
	cancel    context.CancelFunc
	extension atomic.Pointer[extension]
}

// An extension is a handler's announcement that it waits for a reply past its deadline.
type extension struct {
	extra time.Duration
	abort context.CancelCauseFunc
}

// A contextSlab hands out attemptContexts that are allocated many at a time.
type contextSlab []attemptContext

func (s *contextSlab) next() *attemptContext {
	if len(*s) == 0 {
		*s = make(contextSlab, 64)
	}
	ctx := &(*s)[0]
	*s = (*s)[1:]
	return ctx
}

// unused marks the context of an attempt that returned without looking at it.
var unused = &cancelable{cancel: func() {}}

// parent returns the context that ends when any of the job's claims is lost, or its drain is over.
func (a *attemptContext) parent() context.Context {
	if a.batch != nil {
		return a.batch.ctx
	}
	return a.claim.ctx
}

func (a *attemptContext) Deadline() (time.Time, bool) {
	return a.claim.engine.clock.wallTime(a.deadline), true
}

func (a *attemptContext) Done() <-chan struct{} { return a.real().Done() }

func (a *attemptContext) Err() error {
	if a.made.Load() == nil && a.parent().Err() == nil && a.claim.engine.clock.now() < a.deadline {
		return nil
	}
	return a.real().Err()
}

func (a *attemptContext) Value(key any) any {
	switch key.(type) {
	case late.Key:
		return a
	case batches.OrderKey:
		if a.batch == nil {
			return batches.Independent
		}
		return a.batch.order
	}
	// The real context adds one value to its parent's: itself, which is how package context finds what to cancel with.
	value := a.parent().Value(key)
	if _, isContext := value.(context.Context); isContext {
		return a.real().Value(key)
	}
	return value
}

// Extend implements late.Attempt.
func (a *attemptContext) Extend(extra time.Duration, abort context.CancelCauseFunc) context.Context {
	a.real()
	a.made.Load().extension.Store(&extension{extra, abort})
	return a.parent()
}

// extra returns how long past its deadline the handler has said that it may wait.
func (a *attemptContext) extra() time.Duration {
	if made := a.made.Load(); made != nil {
		if x := made.extension.Load(); x != nil {
			return x.extra
		}
	}
	return 0
}

// isStuck reports whether the handler should have returned a while ago.
func (a *attemptContext) isStuck(now sched.Time) bool { return now-a.deadline-stuckAfter > a.extra() }

// real returns the real context, and makes it at the first call. After the attempt, it is made cancelled.
func (a *attemptContext) real() context.Context {
	for {
		old := a.made.Load()
		if old != nil && old != unused {
			return old.ctx
		}
		deadline, _ := a.Deadline()
		ctx, cancel := context.WithDeadline(a.parent(), deadline)
		if old == unused {
			cancel()
		}
		if a.made.CompareAndSwap(old, &cancelable{ctx: ctx, cancel: cancel}) {
			return ctx
		}
		cancel()
	}
}

// finish cancels the context. It may be called twice.
func (a *attemptContext) finish() {
	if !a.made.CompareAndSwap(nil, unused) {
		a.made.Load().cancel()
	}
}

// abort cancels the context of an attempt that may be running.
func (a *attemptContext) abort() {
	a.real()
	made := a.made.Load()
	made.cancel()
	if x := made.extension.Load(); x != nil {
		x.abort(context.Canceled)
	}
}
