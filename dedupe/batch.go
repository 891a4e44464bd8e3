package dedupe

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/ids"
)

// WrapBatch is Wrap for batches. next gets the messages that are not done yet, in order.
func (f *Filter) WrapBatch(next weir.BatchHandler) weir.BatchHandler {
	return func(ctx context.Context, batch []*weir.Message) error {
		entries := f.entriesOf(batch)
		defer func() {
			var ends sync.WaitGroup
			for _, e := range entries {
				if e.hold != nil {
					ends.Go(func() { e.hold.end(ctx, e.done) })
				}
			}
			ends.Wait()
		}()
		if err := f.beginAll(ctx, entries); err != nil {
			return err
		}

		var fresh []*weir.Message
		var owners []*entry
		for i, e := range entries {
			if e.hold != nil {
				fresh, owners = append(fresh, batch[i]), append(owners, e)
			}
		}
		if len(fresh) > 0 {
			if err := apply(next(ctx, fresh), owners); err != nil {
				return err
			}
		}
		return f.resultOf(entries)
	}
}

// An entry is one message of a batch.
type entry struct {
	id   ids.ID
	twin *entry // an earlier one of the same id, whose fate it shares
	hold *hold
	done bool
	err  error
}

func (f *Filter) entriesOf(batch []*weir.Message) []*entry {
	entries, first := make([]*entry, len(batch)), map[[32]byte]*entry{}
	for i, m := range batch {
		e := &entry{}
		if e.id, e.err = ids.Of(m, f.cfg.ID); e.err == nil {
			if e.twin = first[e.id.Hash]; e.twin == nil {
				first[e.id.Hash] = e
			}
		}
		entries[i] = e
	}
	return entries
}

// beginAll postpones all if it must postpone one, since the batch may be a run, in
// which none may pass another.
func (f *Filter) beginAll(ctx context.Context, entries []*entry) error {
	var group errgroup.Group
	for _, e := range entries {
		if e.err == nil && e.twin == nil {
			group.Go(func() error {
				if e.hold, e.err = f.begin(ctx, e.id); weir.OutcomeOf(e.err) == weir.OutcomePostponed {
					return e.err
				}
				return nil
			})
		}
	}
	return group.Wait()
}

// apply gives each entry its part of a handler's result. It returns one that is for all.
func apply(result error, entries []*entry) error {
	singles, itemized := errors.AsType[weir.BatchError](result)
	if result != nil && !itemized {
		return result
	}
	for i := range singles {
		if i < 0 || i >= len(entries) {
			return fmt.Errorf("BatchError names message %d of a batch of %d", i, len(entries))
		}
	}
	for i, e := range entries {
		e.err, e.done = singles[i], singles[i] == nil
	}
	return nil
}

func (f *Filter) resultOf(entries []*entry) error {
	failures := weir.BatchError{}
	for i, e := range entries {
		if e.twin != nil && e.twin.err != nil {
			e.err = weir.Postpone(0)
		} else if e.twin != nil {
			if e.err = e.id.Match(e.twin.id.Content); e.err == nil {
				f.duplicates.Add(1)
			}
		}
		if e.err != nil {
			failures[i] = e.err
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return failures
}
