package dedupe

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/stores/ids"
)

const (
	// markTTL is how long a mark lasts unless it is renewed, and so how long a dead member's keeps its message waiting.
	markTTL = 5 * time.Second

	pollInterval = 100 * time.Millisecond

	// endPatience is how long a handler's result waits for its mark.
	endPatience = markTTL
)

var errRunning = errors.New("another attempt at this id is running")

// begin marks the ids. It returns the owner of the marks, and the record of each id, which is either done or that
// owner's. It gets all or none, since a batch may be a run, in which no message may pass another.
//
// It waits for another's mark to run out, and postpones only after that. A message
// that kills the process must do so on each attempt, or quarantine would clear it.
func (f *Filter) begin(ctx context.Context, own []ID) (owner int64, records []Record, err error) {
	start := time.Now()
	marks := Marks{Group: f.cfg.Group, IDs: own}
	marks.Owner, records, err = f.beginShared(ctx, own)
	isAnothers := func(r Record) bool { return r.Owner != 0 && r.Owner != marks.Owner }
	for {
		if err == nil && records == nil {
			records, err = f.cfg.Store.Begin(ctx, marks, markTTL)
		}
		if err != nil {
			return 0, nil, fmt.Errorf("%w, since the store for dedupe is away: %w", weir.Postpone(0), err)
		}
		if !slices.ContainsFunc(records, isAnothers) {
			return marks.Owner, records, nil
		}
		if len(marks.IDs) > 1 {
			_ = f.cfg.Store.Abort(ctx, marks) // or two batches could wait for each other
		}
		if time.Since(start) > markTTL+pollInterval || !pause.For(ctx, pollInterval/2+rand.N(pollInterval/2)) {
			return 0, nil, fmt.Errorf("%w, since %w", weir.Postpone(0), errRunning)
		}
		records = nil
	}
}

// beginShared tries to mark the ids in a shared call. If it returns neither records nor an error, the attempt must
// call the store itself, under the owner returned. That is how it learns whether a shared call failed over its own ids.
func (f *Filter) beginShared(ctx context.Context, own []ID) (owner int64, records []Record, err error) {
	if err := ctx.Err(); err != nil {
		return 0, nil, err
	}
	c, offset := f.begins.join(ctx, own)
	if c == nil {
		return ids.NewOwner(), nil, nil
	}
	select {
	case <-c.done:
	case <-ctx.Done():
		go f.abortAfter(ctx, c, own)
		return 0, nil, ctx.Err()
	}
	if c.err != nil {
		return c.owner, nil, nil
	}
	return c.owner, c.records[offset : offset+len(own)], nil
}

// abortAfter removes the marks that c stores for an attempt which has left, so that the next attempt need not wait for them to run out.
func (f *Filter) abortAfter(ctx context.Context, c *call, own []ID) {
	<-c.done
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), sharedTimeout)
	defer cancel()
	_ = f.cfg.Store.Abort(ctx, Marks{Group: f.cfg.Group, Owner: c.owner, IDs: own}) // they run out anyway
}

// finishShared reports whether a shared call has recorded the ids as done.
func (f *Filter) finishShared(ctx context.Context, own []ID) bool {
	c, _ := f.finishes.join(ctx, own)
	if c == nil {
		return false
	}
	<-c.done
	return c.err == nil
}

// end records the messages that are done, and removes the marks of the others. It only logs a failure, since to fail
// a message whose effect has happened would repeat that.
func (f *Filter) end(ctx context.Context, done, undone Marks) {
	deadline := time.Now().Add(endPatience)
	if len(done.IDs) > 0 && f.finishShared(ctx, done.IDs) {
		done.IDs = nil
	}
	if len(done.IDs) == 0 && len(undone.IDs) == 0 {
		return
	}
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
	defer cancel()
	for len(done.IDs) > 0 {
		err := f.cfg.Store.Finish(ctx, done, f.cfg.Retention)
		if err == nil {
			break
		}
		if !pause.For(ctx, pollInterval) {
			f.cfg.Logger.Warn("dedupe could not record messages that are done, so a repeat of them would run", "messages", len(done.IDs), "error", err)
			return
		}
	}
	if len(undone.IDs) > 0 {
		_ = f.cfg.Store.Abort(ctx, undone) // they run out anyway
	}
}
