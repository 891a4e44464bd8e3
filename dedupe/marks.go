package dedupe

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// markTTL is how long a mark lasts unless it is renewed, and so how long a dead member's keeps its message waiting.
	markTTL = 5 * time.Second

	pollInterval = 100 * time.Millisecond

	// endPatience is how long a handler's result waits for its mark.
	endPatience = markTTL
)

var errRunning = errors.New("another attempt at this id is running")

// begin stores the marks, and returns the record of each id, which is either done or marks.Owner's. It
// gets all or none, since a batch may be a run, in which no message may pass another.
//
// It waits for another's mark to run out, and postpones only after that. A message
// that kills the process must do so on each attempt, or quarantine would clear it.
func (f *Filter) begin(ctx context.Context, marks Marks) ([]Record, error) {
	isAnothers := func(r Record) bool { return r.Owner != 0 && r.Owner != marks.Owner }
	start := time.Now()
	for {
		records, err := f.cfg.Store.Begin(ctx, marks, markTTL)
		if err != nil {
			return nil, fmt.Errorf("%w, since the store for dedupe is away: %w", weir.Postpone(0), err)
		}
		if !slices.ContainsFunc(records, isAnothers) {
			return records, nil
		}
		if len(marks.IDs) > 1 {
			_ = f.cfg.Store.Abort(ctx, marks) // or two batches could wait for each other
		}
		if time.Since(start) > markTTL+pollInterval || !pause.For(ctx, pollInterval/2+rand.N(pollInterval/2)) {
			return nil, fmt.Errorf("%w, since %w", weir.Postpone(0), errRunning)
		}
	}
}

// keepRenewed renews marks until it is told to stop, since a handler may run on past its timeout.
func (f *Filter) keepRenewed(ctx context.Context, marks Marks) (stop func()) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var renewer sync.WaitGroup
	renewer.Go(func() {
		for pause.For(ctx, markTTL/4) {
			renewing, cancel := context.WithTimeout(ctx, markTTL/2)
			_, _ = f.cfg.Store.Begin(renewing, marks, markTTL) // at worst, a repeat runs beside this attempt
			cancel()
		}
	})
	return func() {
		cancel()
		renewer.Wait()
	}
}

// end records the messages that are done, and removes the marks of the others. It only logs a failure, since to fail
// a message whose effect has happened would repeat that.
func (f *Filter) end(ctx context.Context, done, undone Marks) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endPatience)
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
