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
		entries := f.entriesOf(ctx, batch)
		owner := ids.NewOwner()
		fresh, err := f.markFresh(ctx, owner, entries)
		if err == nil && len(fresh) > 0 {
			err = f.run(ctx, owner, entries, fresh, next)
		}
		if err != nil {
			return err
		}
		return f.resultOf(entries)
	}
}

// An entry is one message of a batch.
type entry struct {
	message  *weir.Message
	id       ID
	sameID   *entry // an earlier one in the batch with the same id, whose result it shares
	sequence int    // see batches.Sequences
	done     bool   // by this attempt
	err      error
}

// marks returns the Marks of the entries that include picks.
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

// markFresh marks the entries that are not done yet as running, and returns them.
func (f *Filter) markFresh(ctx context.Context, owner int64, entries []*entry) (fresh []*entry, err error) {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.err != nil || e.sameID != nil })
	if len(entries) == 0 {
		return nil, nil
	}
	records, err := f.begin(ctx, f.marks(owner, entries, all))
	for i, record := range records {
		if record.Owner == owner {
			fresh = append(fresh, entries[i])
		} else {
			f.skipDuplicate(entries[i], record.Content)
		}
	}
	return fresh, err
}

// skipDuplicate counts e as a duplicate, or fails it if the earlier message of that id had other content.
func (f *Filter) skipDuplicate(e *entry, earlierContent int64) {
	e.err = e.id.Match(earlierContent)
	if e.err == nil {
		f.duplicates.Add(1)
	}
}

// run calls next for the fresh entries, and then records which are done, also after a panic. It returns only an error
// for the whole batch.
func (f *Filter) run(ctx context.Context, owner int64, entries, fresh []*entry, next weir.BatchHandler) error {
	stop := f.keepRenewed(ctx, f.marks(owner, fresh, all))
	defer func() {
		stop()
		done := f.marks(owner, fresh, func(e *entry) bool { return e.done })
		undone := f.marks(owner, fresh, func(e *entry) bool { return !e.done })
		f.end(ctx, done, undone)
	}()
	postponeAfterFailures(entries)
	running := slices.DeleteFunc(slices.Clone(fresh), func(e *entry) bool { return e.err != nil })
	if len(running) == 0 {
		return nil
	}
	batch := make([]*weir.Message, len(running))
	for i, e := range running {
		batch[i] = e.message
	}
	given := slices.Clone(batch)
	err := next(ctx, batch)
	singles, whole := batches.Split[weir.BatchError](ctx, err, given, batch)
	if whole != nil {
		return whole
	}
	for i, err := range singles {
		running[i].err = err
	}
	postponeAfterFailures(entries)
	for _, e := range running {
		e.done = e.err == nil
	}
	return nil
}

// entriesOf takes the id of each message, and finds those that repeat one within the batch.
func (f *Filter) entriesOf(ctx context.Context, batch []*weir.Message) []*entry {
	entries := make([]*entry, len(batch))
	sequences := batches.Sequences(ctx, batch)
	first := map[[32]byte]*entry{}
	for i, m := range batch {
		e := &entry{message: m, sequence: sequences[i]}
		e.id, e.err = ids.Of(m, f.cfg.ID)
		if e.err == nil {
			e.sameID = first[e.id.Hash]
			if e.sameID == nil {
				first[e.id.Hash] = e
			}
		}
		entries[i] = e
	}
	return entries
}

// postponeAfterFailures postpones each entry that comes after a failure in its sequence. Such a message
// must not overtake the one that failed, and a handler may have passed over it, so it is not done.
func postponeAfterFailures(entries []*entry) {
	failed := make([]bool, len(entries))
	for _, e := range entries {
		if failed[e.sequence] && e.err == nil {
			e.err = weir.Postpone(0)
		}
		failed[e.sequence] = e.err != nil
	}
}

// resultOf returns the batch's result. A message that repeats an id is a duplicate if the first one is done, and is
// otherwise postponed.
func (f *Filter) resultOf(entries []*entry) error {
	failures := weir.BatchError{}
	for i, e := range entries {
		if e.sameID != nil && e.sameID.err != nil {
			e.err = weir.Postpone(0)
		} else if e.sameID != nil {
			f.skipDuplicate(e, e.sameID.id.Content)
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
