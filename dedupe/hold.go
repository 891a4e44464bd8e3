package dedupe

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ids"
)

const (
	// holdTime is how long a dead member's mark keeps its message waiting.
	holdTime = 5 * time.Second

	pollInterval = 100 * time.Millisecond

	// endPatience is how long a handler's result waits for its mark.
	endPatience = 2 * time.Second
)

var errRunning = errors.New("another attempt at this id is running")

// A hold is a "running" mark, which is renewed until it ends.
type hold struct {
	filter  *Filter
	mark    Mark
	stop    context.CancelFunc
	renewer sync.WaitGroup
}

// begin returns neither a hold nor an error for a message that is done.
//
// It waits for another's mark to run out, and postpones only after that. A message
// that kills the process must do so on each attempt, or quarantine would clear it.
func (f *Filter) begin(ctx context.Context, id ids.ID) (*hold, error) {
	mark := Mark{Group: f.cfg.Group, ID: id.Hash, Content: id.Content, Owner: ids.NewOwner()}
	for start := time.Now(); ; {
		record, err := f.cfg.Store.Begin(ctx, mark, holdTime)
		switch {
		case err != nil:
			return nil, fmt.Errorf("%w, since the store for dedupe is away: %w", weir.Postpone(0), err)
		case record.Owner == mark.Owner:
			return f.hold(ctx, mark), nil
		case record.Owner == 0:
			if err = id.Match(record.Content); err == nil {
				f.duplicates.Add(1)
			}
			return nil, err
		case time.Since(start) > holdTime+pollInterval, !sleep(ctx, pollInterval):
			return nil, fmt.Errorf("%w, since %w", weir.Postpone(0), errRunning)
		}
	}
}

// hold outlives ctx, since a handler may run on past its timeout.
func (f *Filter) hold(ctx context.Context, mark Mark) *hold {
	h := &hold{filter: f, mark: mark}
	ctx, h.stop = context.WithCancel(context.WithoutCancel(ctx))
	h.renewer.Go(func() {
		for sleep(ctx, holdTime/4) {
			renewing, cancel := context.WithTimeout(ctx, holdTime/4)
			_, _ = f.cfg.Store.Begin(renewing, mark, holdTime) // at worst, a repeat runs beside this attempt
			cancel()
		}
	})
	return h
}

// end changes no result: to fail a message whose effect has happened would repeat it.
func (h *hold) end(ctx context.Context, done bool) {
	h.stop()
	h.renewer.Wait()
	cfg := &h.filter.cfg
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endPatience)
	defer cancel()
	if !done {
		_ = cfg.Store.Abort(ctx, h.mark) // it runs out anyway
		return
	}
	for {
		err := cfg.Store.Finish(ctx, h.mark, cfg.Retention)
		if err == nil {
			return
		}
		if !sleep(ctx, pollInterval) {
			cfg.Logger.Warn("a message is done, but dedupe could not record that, so a repeat of it would run", "error", err)
			return
		}
	}
}

// sleep reports whether d passed before ctx ended.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
