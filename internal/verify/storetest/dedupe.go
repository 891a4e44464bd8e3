package storetest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/internal/verify/testkit"
)

type marks struct{ dedupe.Store }

// Dedupe runs the suite of a dedupe.Store.
func Dedupe(t *testing.T, store dedupe.Store) {
	s := marks{store}
	testkit.Must(t, s.Check(t.Context()))
	runAll(t, map[string]func(*testing.T){
		"different messages never share an id": func(t *testing.T) { idsAreApart(t, s.counting) },
		"only a success is remembered":         s.onlySuccess,
		"repeats at once run once":             s.atOnce,
		"a dead member's mark runs out":        s.deadMember,
		"a batch leaves out what is done":      s.batch,
		"a large batch is renewed":             s.renewal,
		"members share calls and ids":          s.contended,
	})
}

func (s marks) filter(t *testing.T, group string, id weir.Field) *dedupe.Filter {
	f, err := dedupe.New(dedupe.Config{Store: s.Store, Group: group, ID: id})
	testkit.Must(t, err)
	return f
}

func (s marks) counting(t *testing.T, group string, id weir.Field, calls *int) weir.Handler {
	return s.filter(t, group, id).Wrap(func(context.Context, *weir.Message) error {
		*calls++
		return nil
	})
}

func (s marks) onlySuccess(t *testing.T) {
	f, results := s.filter(t, testkit.Name(), nil), []error{errors.New("failed"), weir.Postpone(1), weir.NotYet, nil}
	for _, want := range results {
		testkit.Equal(t, "result", f.Wrap(func(context.Context, *weir.Message) error { return want })(t.Context(), message(1)), want)
	}
	testkit.Must(t, f.Wrap(func(context.Context, *weir.Message) error { return results[0] })(t.Context(), message(1)))
	testkit.Equal(t, "duplicates", f.Duplicates(), 1)
}

func (s marks) atOnce(t *testing.T) {
	var calls atomic.Int64
	handle := s.filter(t, testkit.Name(), nil).Wrap(func(context.Context, *weir.Message) error {
		calls.Add(1)
		return nil
	})
	var callers sync.WaitGroup
	for i := range 80 {
		callers.Go(func() {
			for t.Context().Err() == nil && handle(t.Context(), message(i/8)) != nil {
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	callers.Wait()
	testkit.Equal(t, "calls", calls.Load(), 10)
}

// Three members meet the same ids in different orders, and half of those have marks that have run out.
func (s marks) contended(t *testing.T) {
	const total, members, workers = 600, 3, 32
	group := testkit.Name()
	dead := dedupe.Marks{Group: group, Owner: 1}
	for i := range total / 2 {
		id, err := ids.Of(message(2*i), nil)
		testkit.Must(t, err)
		dead.IDs = append(dead.IDs, id)
	}
	_, err := s.Begin(t.Context(), dead, time.Millisecond)
	testkit.Must(t, err)

	var calls [total]atomic.Int64
	var callers sync.WaitGroup
	for member := range members {
		handle := s.filter(t, group, nil).Wrap(func(_ context.Context, m *weir.Message) error {
			calls[m.Offset].Add(1)
			return nil
		})
		order := rand.New(rand.NewPCG(uint64(member), 0)).Perm(total)
		for share := range slices.Chunk(order, total/workers) {
			callers.Go(func() {
				for _, i := range share {
					for t.Context().Err() == nil && handle(t.Context(), message(i)) != nil {
						time.Sleep(10 * time.Millisecond)
					}
				}
			})
		}
	}
	callers.Wait()
	for i := range calls {
		testkit.Equal(t, fmt.Sprint("calls of message ", i), calls[i].Load(), 1)
	}
}

func (s marks) deadMember(t *testing.T) {
	group, calls := testkit.Name(), 0
	id, err := ids.Of(message(1), nil)
	testkit.Must(t, err)
	dead, sent := dedupe.Marks{Group: group, IDs: []dedupe.ID{id}, Owner: 1}, time.Now()
	_, err = s.Begin(t.Context(), dead, 500*time.Millisecond)
	testkit.Must(t, err, s.counting(t, group, nil, &calls)(t.Context(), message(1)))
	testkit.Equal(t, "the mark was waited for", time.Since(sent) > 490*time.Millisecond, true)

	// A member that was only frozen cannot take back what another has done.
	testkit.Must(t, s.Abort(t.Context(), dead), s.counting(t, group, nil, &calls)(t.Context(), message(1)))
	testkit.Equal(t, "calls", calls, 1)
}

func (s marks) batch(t *testing.T) {
	f, failure := s.filter(t, testkit.Name(), nil), errors.New("failed")
	run := func(result error, ids ...int) string {
		var batch []*weir.Message
		for _, id := range ids {
			batch = append(batch, message(id))
		}
		var seen []string
		err := f.WrapBatch(func(_ context.Context, batch []*weir.Message) error {
			for _, m := range batch {
				seen = append(seen, m.ID)
			}
			return result
		})(t.Context(), batch)
		if singles, ok := errors.AsType[weir.BatchError](err); ok {
			return fmt.Sprint(seen, map[int]error(singles))
		}
		return fmt.Sprint(seen, err)
	}
	testkit.Equal(t, "twins", run(nil, 1, 2, 1), "[1 2] <nil>")
	testkit.Equal(t, "a whole failure", run(failure, 1, 3, 4), "[3 4] failed")
	testkit.Equal(t, "a single failure", run(weir.BatchError{1: failure}, 2, 3, 4, 4), "[3 4] map[2:failed 3:postponed]")
	testkit.Equal(t, "its retry", run(nil, 1, 2, 3, 4), "[4] <nil>")
	testkit.Equal(t, "nothing new", run(failure, 1, 4), "[] <nil>")
}

func (s marks) renewal(t *testing.T) {
	own := dedupe.Marks{Group: testkit.Name(), Owner: 1}
	for i := range 1500 {
		id, err := ids.Of(message(i), nil)
		testkit.Must(t, err)
		own.IDs = append(own.IDs, id)
	}
	const brief = 200 * time.Millisecond
	rival, owned := own, 0
	rival.Owner = 2
	_, first := s.Begin(t.Context(), own, brief)
	_, renewed := s.Begin(t.Context(), own, time.Hour)
	time.Sleep(brief) // the store's own clock must pass the first hold
	records, err := s.Begin(t.Context(), rival, time.Hour)
	testkit.Must(t, first, renewed, err)
	for _, r := range records {
		if r.Owner == own.Owner {
			owned++
		}
	}
	testkit.Equal(t, "marks that are still the owner's", owned, len(own.IDs))
}
