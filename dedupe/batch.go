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
		owner := ids.NewOwner()
		fresh, err := f.markFresh(ctx, owner, batch.Distinct())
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

// markFresh marks the entries that are not done yet as running, and returns them.
func (f *Filter) markFresh(ctx context.Context, owner int64, entries ids.Batch) (fresh ids.Batch, err error) {
	if len(entries) == 0 {
		return nil, nil
	}
	records, err := f.begin(ctx, f.marks(owner, entries))
	for i, record := range records {
		if record.Owner == owner {
			fresh = append(fresh, entries[i])
		} else {
			entries[i].Skip(record.Content)
		}
	}
	return fresh, err
}

// run calls next for the fresh entries, and then records which are done, also after a panic. It returns only an error
// for the whole batch.
func (f *Filter) run(ctx context.Context, owner int64, batch, fresh ids.Batch, next weir.BatchHandler) error {
	stop := f.keepRenewed(ctx, f.marks(owner, fresh))
	defer func() {
		stop()
		done := fresh.Where(func(e *ids.Entry) bool { return e.Handled })
		undone := fresh.Where(func(e *ids.Entry) bool { return !e.Handled })
		f.end(ctx, f.marks(owner, done), f.marks(owner, undone))
	}()
	return batch.Call(ctx, fresh, next)
}
