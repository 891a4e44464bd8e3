package dedupe

import (
	"context"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/engine/batches"
	"github.com/weir/weir/internal/stores/ids"
)

// WrapBatch is Wrap for batches. next gets the messages that are not done yet, in order.
func (f *Filter) WrapBatch(next weir.BatchHandler) weir.BatchHandler {
	return func(ctx context.Context, batch []*weir.Message) error {
		entries, owner := f.entriesOf(batch), ids.NewOwner()
		fresh, err := f.sift(ctx, owner, entries)
		if err == nil && len(fresh) > 0 {
			err = f.run(ctx, owner, fresh, next)
		}
		if err != nil {
			return err
		}
		return f.resultOf(entries)
	}
}

// An entry is one message of a batch.
type entry struct {
	message *weir.Message
	id      ID
	twin    *entry // an earlier one of the same id, whose fate it shares
	done    bool   // by this attempt
	err     error
}

func (f *Filter) marks(owner int64, entries []*entry, include func(*entry) bool) Marks {
	m := Marks{Group: f.cfg.Group, Owner: owner}
	for _, e := range entries {
		if include(e) {
			m.IDs = append(m.IDs, e.id)
		}
	}
	return m
}

func all(*entry) bool { return true }

// sift marks the entries that are not done yet, and returns them.
func (f *Filter) sift(ctx context.Context, owner int64, entries []*entry) (fresh []*entry, err error) {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.err != nil || e.twin != nil })
	if len(entries) == 0 {
		return nil, nil
	}
	records, err := f.begin(ctx, f.marks(owner, entries, all))
	for i, record := range records {
		if record.Owner == owner {
			fresh = append(fresh, entries[i])
		} else {
			f.skip(entries[i], record.Content)
		}
	}
	return fresh, err
}

func (f *Filter) skip(e *entry, earlierContent int64) {
	if e.err = e.id.Match(earlierContent); e.err == nil {
		f.duplicates.Add(1)
	}
}

func (f *Filter) run(ctx context.Context, owner int64, fresh []*entry, next weir.BatchHandler) error {
	stop := f.hold(ctx, f.marks(owner, fresh, all))
	defer func() {
		stop()
		f.end(ctx, f.marks(owner, fresh, func(e *entry) bool { return e.done }), f.marks(owner, fresh, func(e *entry) bool { return !e.done }))
	}()
	batch := make([]*weir.Message, len(fresh))
	for i, e := range fresh {
		batch[i] = e.message
	}
	given := slices.Clone(batch)
	singles, whole := batches.Split[weir.BatchError](ctx, next(ctx, batch), given, batch)
	if whole == nil {
		apply(singles, fresh, batches.IsRun(ctx))
	}
	return whole
}

func (f *Filter) entriesOf(batch []*weir.Message) []*entry {
	entries, first := make([]*entry, len(batch)), map[[32]byte]*entry{}
	for i, m := range batch {
		e := &entry{message: m}
		if e.id, e.err = ids.Of(m, f.cfg.ID); e.err == nil {
			if e.twin = first[e.id.Hash]; e.twin == nil {
				first[e.id.Hash] = e
			}
		}
		entries[i] = e
	}
	return entries
}

// apply gives each entry its part of a handler's result. A run is repeated from its first
// failure, and the handler may have stopped there, so no later message of one is done.
func apply(singles weir.BatchError, entries []*entry, isRun bool) {
	stopped := false
	for i, e := range entries {
		e.err = singles[i]
		if stopped && e.err == nil {
			e.err = weir.Postpone(0)
		}
		e.done = e.err == nil
		stopped = isRun && !e.done
	}
}

func (f *Filter) resultOf(entries []*entry) error {
	failures := weir.BatchError{}
	for i, e := range entries {
		if e.twin != nil && e.twin.err != nil {
			e.err = weir.Postpone(0)
		} else if e.twin != nil {
			f.skip(e, e.twin.id.Content)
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
