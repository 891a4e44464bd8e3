package dedupe

import (
	"context"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
)

// WrapBatch is Wrap for batches. next gets the messages that are not done yet, in order.
func (f *Filter) WrapBatch(next weir.BatchHandler) weir.BatchHandler {
	return func(ctx context.Context, messages []*weir.Message) error {
		batch := ids.NewBatch(ctx, messages, f.cfg.ID)
		owner, fresh, err := f.markFresh(ctx, batch.Distinct())
		if err == nil && len(fresh) > 0 {
			err = f.run(ctx, owner, batch, fresh, next)
		}
		if err != nil {
			return err
		}
		duplicates, err := batch.Result()
		f.duplicates.Add(duplicates)
		return err
	}
}

func (f *Filter) marks(owner int64, entries ids.Batch) Marks {
	return Marks{Group: f.cfg.Group, Owner: owner, IDs: entries.IDs()}
}

// markFresh marks the entries that are not done yet as running, and returns them with the owner of their marks.
func (f *Filter) markFresh(ctx context.Context, entries ids.Batch) (owner int64, fresh ids.Batch, err error) {
	if len(entries) == 0 {
		return 0, nil, nil
	}
	owner, records, err := f.begin(ctx, entries.IDs())
	for i, record := range records {
		if record.Owner == owner {
			fresh = append(fresh, entries[i])
		} else {
			entries[i].Skip(record.Content)
		}
	}
	return owner, fresh, err
}

// run calls next for the fresh entries, and then records which are done, also after a panic. It returns only an error
// for the whole batch.
func (f *Filter) run(ctx context.Context, owner int64, batch, fresh ids.Batch, next weir.BatchHandler) error {
	renewal := f.keepRenewed(ctx, f.marks(owner, fresh))
	defer func() {
		renewal.stop()
		done := fresh.Where(func(e *ids.Entry) bool { return e.Handled })
		undone := fresh.Where(func(e *ids.Entry) bool { return !e.Handled })
		f.end(ctx, f.marks(owner, done), f.marks(owner, undone))
	}()
	return batch.Call(ctx, fresh, next)
}
