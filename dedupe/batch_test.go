package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/engine/batches"
	"github.com/weir/weir/internal/verify/testkit"
)

// doneStore is a Store for one caller at a time.
type doneStore map[dedupe.ID]bool

func (s doneStore) Begin(_ context.Context, marks dedupe.Marks, _ time.Duration) (records []dedupe.Record, _ error) {
	for _, id := range marks.IDs {
		if s[id] {
			records = append(records, dedupe.Record{})
		} else {
			records = append(records, dedupe.Record{Owner: marks.Owner})
		}
	}
	return records, nil
}

func (s doneStore) Finish(_ context.Context, marks dedupe.Marks, _ time.Duration) error {
	for _, id := range marks.IDs {
		s[id] = true
	}
	return nil
}

func (doneStore) Check(context.Context) error               { return nil }
func (doneStore) Abort(context.Context, dedupe.Marks) error { return nil }

func TestOnlyWhatIsDoneIsRemembered(t *testing.T) {
	errFailed := errors.New("failed")
	for name, c := range map[string]struct {
		order  batches.Order
		handle func([]*weir.Message) error
		again  string
	}{
		"a commit fails too": {again: "[a b c]", handle: func([]*weir.Message) error {
			return errors.Join(weir.BatchError{0: errFailed}, errFailed)
		}},
		"the batch is sorted": {again: "[c]", handle: func(batch []*weir.Message) error {
			slices.Reverse(batch)
			return weir.BatchError{0: errFailed}
		}},
		"a key stops at its failure": {again: "[a b]", order: batches.ByKey, handle: func([]*weir.Message) error {
			return weir.BatchError{0: errFailed}
		}},
		"the keys are sorted": {again: "[b]", order: batches.ByKey, handle: func(batch []*weir.Message) error {
			copy(batch, []*weir.Message{batch[2], batch[0], batch[1]})
			return weir.BatchError{2: errFailed}
		}},
		"a key is put out of order": {again: "[a b c]", order: batches.ByKey, handle: func(batch []*weir.Message) error {
			slices.Reverse(batch)
			return weir.BatchError{1: errFailed}
		}},
		"a run stops at its failure": {again: "[b c]", order: batches.Run, handle: func([]*weir.Message) error {
			return weir.BatchError{1: errFailed}
		}},
	} {
		filter, err := dedupe.New(dedupe.Config{Store: doneStore{}, Group: "g"})
		testkit.Must(t, err)
		ctx := context.WithValue(t.Context(), batches.OrderKey{}, c.order)
		run := func(handle func([]*weir.Message) error) {
			handler := filter.WrapBatch(func(_ context.Context, batch []*weir.Message) error { return handle(batch) })
			_ = handler(ctx, []*weir.Message{{ID: "a", Key: []byte("1")}, {ID: "b", Key: []byte("1")}, {ID: "c", Key: []byte("2")}})
		}
		run(c.handle)
		var again []string
		run(func(batch []*weir.Message) error {
			for _, m := range batch {
				again = append(again, m.ID)
			}
			return nil
		})
		testkit.Equal(t, name, fmt.Sprint(again), c.again)
	}
}
