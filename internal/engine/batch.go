package engine

import (
	"context"
	"slices"

	"github.com/weir/weir/internal/engine/batches"
	"github.com/weir/weir/internal/sched"
)

// A batch is what an attempt needs beyond its claim if its job has several messages.
type batch struct {
	claims []*claim // all that it has messages of, the job's own first

	// These are set by begin.
	order batches.Order
	ctx   context.Context // ends as soon as that of any of the claims does
}

// liveClaimsOf appends to claims those of a job that have not ended. It needs the lock.
func (e *Engine) liveClaimsOf(job *sched.Job, claims []*claim) []*claim {
	if c := e.claims.byID[job.Claim]; c != nil {
		claims = append(claims, c)
	}
	for _, id := range job.Others {
		if c := e.claims.byID[id]; c != nil {
			claims = append(claims, c)
		}
	}
	return claims
}

// mayStart reports whether every claim lets a handler start now.
func (b *batch) mayStart(now sched.Time) bool {
	return !slices.ContainsFunc(b.claims, func(c *claim) bool { return !c.mayStart(now) })
}

// begin readies the batch for its handler, and returns the function that releases its context.
func (b *batch) begin(job *sched.Job) (end func()) {
	switch {
	case job.IsRun():
		b.order = batches.Run
	case slices.ContainsFunc(job.Items, func(item sched.Item) bool { return item.Follows() }):
		b.order = batches.ByKey
	}
	b.ctx = b.claims[0].ctx
	if len(b.claims) == 1 {
		return func() {}
	}

	ctx, cancel := context.WithCancelCause(b.ctx)
	b.ctx = ctx
	var stops []func() bool
	for _, c := range b.claims[1:] {
		stops = append(stops, context.AfterFunc(c.ctx, func() { cancel(context.Cause(c.ctx)) }))
	}
	return func() {
		for _, stop := range stops {
			stop()
		}
		cancel(nil)
	}
}
