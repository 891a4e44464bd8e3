package ids

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/engine/batches"
)

// A Batch is the messages of one call of a batch handler, with their ids and with what has come of each so far.
type Batch []*Entry

// An Entry is one message of a Batch.
type Entry struct {
	Message *weir.Message
	ID      ID
	Err     error // why it is not done
	Handled bool  // the handler has finished it in this call

	duplicate bool
	sameID    *Entry // an earlier one in the batch with the same id, whose result it shares
	sequence  int    // see batches.Sequences
}

// NewBatch takes the id of each message, and finds those that repeat one within the batch.
func NewBatch(ctx context.Context, messages []*weir.Message, businessKey weir.Field) Batch {
	batch := make(Batch, len(messages))
	entries := make([]Entry, len(messages))
	sequences := batches.Sequences(ctx, messages)
	first := make(map[[sha256.Size]byte]*Entry, len(messages))
	for i, m := range messages {
		e := &entries[i]
		e.Message = m
		e.sequence = sequences[i]
		e.ID, e.Err = Of(m, businessKey)
		if e.Err == nil {
			e.sameID = first[e.ID.Hash]
			if e.sameID == nil {
				first[e.ID.Hash] = e
			}
		}
		batch[i] = e
	}
	return batch
}

// Distinct returns the first entry of each id, unless it has failed.
func (b Batch) Distinct() Batch {
	return b.Where(func(e *Entry) bool { return e.Err == nil && e.sameID == nil })
}

// Where returns the entries that include picks. If it picks all, that is b itself.
func (b Batch) Where(include func(*Entry) bool) Batch {
	exclude := func(e *Entry) bool { return !include(e) }
	switch {
	case !slices.ContainsFunc(b, exclude):
		return b
	case !slices.ContainsFunc(b, include):
		return nil
	default:
		return slices.DeleteFunc(slices.Clone(b), exclude)
	}
}

// IDs returns the id of each entry.
func (b Batch) IDs() []ID {
	ids := make([]ID, len(b))
	for i, e := range b {
		ids[i] = e.ID
	}
	return ids
}

// Skip notes that e's id has been handled before. That fails e if the earlier message had other content.
func (e *Entry) Skip(earlierContent int64) {
	e.Err = e.ID.Match(earlierContent)
	e.duplicate = true
}

// Call gives next those of the fresh entries that follow no failure, and notes what has come of each.
// It returns only an error for the whole batch.
func (b Batch) Call(ctx context.Context, fresh Batch, next weir.BatchHandler) error {
	b.postponeAfterFailures()
	running := fresh.Distinct()
	if len(running) == 0 {
		return nil
	}
	messages := make([]*weir.Message, len(running))
	for i, e := range running {
		messages[i] = e.Message
	}
	given := slices.Clone(messages)
	if err := next(ctx, messages); err != nil {
		singles, whole := batches.Split[weir.BatchError](ctx, err, given, messages)
		if whole != nil {
			return whole
		}
		for i, err := range singles {
			running[i].Err = err
		}
		b.postponeAfterFailures()
	}
	for _, e := range running {
		e.Handled = e.Err == nil
	}
	return nil
}

// postponeAfterFailures postpones each entry that comes after a failure in its sequence. Such a message
// must not overtake the one that failed, and a handler may have passed over it, so it is not done.
func (b Batch) postponeAfterFailures() {
	failed := make([]bool, len(b))
	for _, e := range b {
		if failed[e.sequence] && e.Err == nil {
			e.Err = weir.Postpone(0)
		}
		failed[e.sequence] = e.Err != nil
	}
}

// Result returns how many messages were skipped as duplicates, and the batch's error. A message that repeats
// an id within the batch is a duplicate if the first one is done, and is otherwise postponed.
func (b Batch) Result() (duplicates int64, err error) {
	var failures weir.BatchError
	for i, e := range b {
		if e.sameID != nil && e.sameID.Err != nil {
			e.Err = weir.Postpone(0)
		} else if e.sameID != nil {
			e.Skip(e.sameID.ID.Content)
		}
		if e.Err != nil {
			if failures == nil {
				failures = weir.BatchError{}
			}
			failures[i] = e.Err
		} else if e.duplicate {
			duplicates++
		}
	}
	if len(failures) == 0 {
		return duplicates, nil
	}
	return duplicates, failures
}

// WrapOne applies a wrapper of batch handlers to a handler of single messages.
func WrapOne(wrap func(weir.BatchHandler) weir.BatchHandler, next weir.Handler) weir.Handler {
	handle := wrap(func(ctx context.Context, batch []*weir.Message) error {
		if err := next(ctx, batch[0]); err != nil {
			return weir.BatchError{0: err}
		}
		return nil
	})
	return func(ctx context.Context, m *weir.Message) error {
		err := handle(ctx, []*weir.Message{m})
		if singles, ok := errors.AsType[weir.BatchError](err); ok {
			return singles[0]
		}
		return err
	}
}
