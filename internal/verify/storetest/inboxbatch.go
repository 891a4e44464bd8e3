package storetest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/internal/verify/testkit"
)

// batchTests are the part of the inbox's suite that is for inbox.Batch.
func (s SQL[Tx]) batchTests(t *testing.T) {
	runAll(t, map[string]func(*testing.T){
		"effects happen once and in key order, whatever fails": s.batchUnderFaults,
		"different messages never share an id":                 func(t *testing.T) { idsAreApart(t, s.countingBatches) },
		"it shares its ids with the inbox of single messages":  s.batchSharesIDs,
		"a batch may be larger than one statement":             s.largeBatch,
		"failures that come one by one end the rounds":         s.failuresOneByOne,
		"a database that is away postpones":                    s.batchAway,
	})
}

func (s SQL[Tx]) batchInbox(t *testing.T, cfg inbox.Config, handler inbox.BatchHandler[Tx]) *inbox.Batch[Tx] {
	box, err := inbox.NewBatch(s.DB, cfg, handler)
	testkit.Must(t, err)
	testkit.Must(t, box.Check(t.Context()))
	return box
}

func (s SQL[Tx]) countingBatches(t *testing.T, group string, id weir.Field, calls *int) weir.Handler {
	box := s.batchInbox(t, inbox.Config{Group: group, ID: id}, func(_ context.Context, _ Tx, batch []*weir.Message) error {
		*calls += len(batch)
		return nil
	})
	return func(ctx context.Context, m *weir.Message) error {
		err := box.Handle(ctx, []*weir.Message{m})
		if singles, ok := errors.AsType[weir.BatchError](err); ok {
			return singles[0]
		}
		return err
	}
}

func messages(n int) (batch []*weir.Message) {
	for i := range n {
		batch = append(batch, message(i))
	}
	return batch
}

// Two members each get every message, and a tenth of them twice. Each message folds its number into its key's
// row, so that the row shows a repeat, a loss and a wrong order alike. The handler writes first and fails afterwards.
func (s SQL[Tx]) batchUnderFaults(t *testing.T) {
	const rows, total, modulus = 20, 600, 1_000_003
	table, random := newCounters(t, s.DB, rows), rand.New(rand.NewPCG(3, 4))
	want := make([]int, rows)
	var msgs []broker.Message
	poison := 0
	for number := range total {
		row, fate := random.IntN(rows), random.IntN(60)
		m := broker.Message{Key: fmt.Append(nil, row), Value: fmt.Append(nil, row, number, fate)}
		msgs = append(msgs, m)
		if fate == 0 {
			poison++
			continue
		}
		want[row] = (want[row]*31 + number) % modulus
		if random.IntN(10) == 0 {
			msgs = append(msgs, m)
		}
	}

	var failedBefore [total]atomic.Bool
	handler := func(ctx context.Context, tx Tx, batch []*weir.Message) error {
		slices.SortStableFunc(batch, func(a, b *weir.Message) int { return slices.Compare(a.Key, b.Key) })
		failures := weir.BatchError{}
		for i, m := range batch {
			var row, number, fate int
			if _, err := fmt.Sscan(string(m.Value), &row, &number, &fate); err != nil {
				t.Errorf("the handler got a changed message: %q", m.Value)
			}
			clear(m.Value)
			fold := fmt.Sprintf("UPDATE %s SET n = (n * 31 + %d) %% %d WHERE id = %d", table.name, number, modulus, row)
			if err := s.Exec(ctx, tx, fold); err != nil {
				return err
			}
			switch {
			case fate == 0:
				failures[i] = weir.Permanent(errors.New("poison"))
			case fate > 3 || failedBefore[number].Swap(true):
			case fate == 1:
				failures[i] = errors.New("once")
			case fate == 2:
				return s.Exec(ctx, tx, "SELECT nothing FROM nowhere")
			case fate == 3:
				panic("once")
			}
		}
		return failures
	}
	cfg := inbox.Config{Group: testkit.Name(), ID: func(m *weir.Message) ([]byte, error) { return m.Value, nil }}
	var members []*testkit.Member
	var boxes []*inbox.Batch[Tx]
	for range 2 {
		b := memory.New("t")
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		box := s.batchInbox(t, cfg, handler)
		boxes = append(boxes, box)
		members = append(members, testkit.Start(t, weir.Config{
			Broker: b, Group: cfg.Group, Topics: []string{"t"}, Backoff: time.Millisecond, BatchHandler: box.Handle, BatchSize: 30, BatchPerKey: 3,
		}))
	}
	for _, m := range members {
		testkit.Wait(t, "every message", func() bool { return m.Count(weir.OutcomeDone)+m.DeadLetters() == len(msgs) })
		testkit.Equal(t, "dead letters", m.DeadLetters(), poison)
	}
	testkit.Equal(t, "rows", table.read(t), fmt.Sprint(want))
	if repeats := int64(2*(len(msgs)-poison) - (total - poison)); boxes[0].Duplicates()+boxes[1].Duplicates() < repeats {
		t.Errorf("%d and %d duplicates were counted, of %d", boxes[0].Duplicates(), boxes[1].Duplicates(), repeats)
	}
}

func (s SQL[Tx]) batchSharesIDs(t *testing.T) {
	group, calls := testkit.Name(), 0
	single, batched := s.counting(t, group, nil, &calls), s.countingBatches(t, group, nil, &calls)
	testkit.Must(t, single(t.Context(), message(1)), batched(t.Context(), message(1)))
	testkit.Must(t, batched(t.Context(), message(2)), single(t.Context(), message(2)))
	testkit.Equal(t, "calls", calls, 2)
}

// A statement takes at most 32,766 parameters on SQLite, and each id has four.
func (s SQL[Tx]) largeBatch(t *testing.T) {
	var sizes []int
	box := s.batchInbox(t, inbox.Config{Group: testkit.Name()}, func(_ context.Context, _ Tx, batch []*weir.Message) error {
		sizes = append(sizes, len(batch))
		return nil
	})
	testkit.Must(t, box.Handle(t.Context(), messages(1500)), box.Handle(t.Context(), messages(8500)))
	testkit.Equal(t, "the handler's batches", fmt.Sprint(sizes), "[1500 7000]")
	testkit.Equal(t, "duplicates", box.Duplicates(), 1500)
}

func (s SQL[Tx]) failuresOneByOne(t *testing.T) {
	calls := 0
	box := s.batchInbox(t, inbox.Config{Group: testkit.Name()}, func(context.Context, Tx, []*weir.Message) error {
		calls++
		return weir.BatchError{0: weir.Permanent(errors.New("poison"))}
	})
	err := box.Handle(t.Context(), messages(100))
	_, singly := errors.AsType[weir.BatchError](err)
	testkit.Equal(t, "only some messages have failed", singly, false)
	testkit.Equal(t, "the outcome of the batch", weir.OutcomeOf(err), weir.OutcomeFailed)
	testkit.Equal(t, "calls", calls, 3)

	failures, _ := errors.AsType[weir.BatchError](box.Handle(t.Context(), messages(3)))
	testkit.Equal(t, "the failures of a batch that three rounds use up", len(failures), 3)
}

func (s SQL[Tx]) batchAway(t *testing.T) {
	var away atomic.Bool
	calls := 0
	s.DB = flaky[Tx]{s.DB, &away}
	box := s.batchInbox(t, inbox.Config{Group: testkit.Name()}, func(context.Context, Tx, []*weir.Message) error {
		calls++
		if calls == 1 {
			away.Store(true)
			return errAway
		}
		return nil
	})
	for _, when := range []string{"in mid-handler", "before it"} {
		testkit.Equal(t, "the outcome when it goes "+when, weir.OutcomeOf(box.Handle(t.Context(), messages(2))), weir.OutcomePostponed)
	}
	away.Store(false)
	testkit.Must(t, box.Handle(t.Context(), messages(2)))
	testkit.Equal(t, "calls", calls, 2)
}
