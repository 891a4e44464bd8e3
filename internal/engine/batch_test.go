package engine_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

var errBad = weir.Permanent(errors.New("bad"))

// runBatches gives handle three messages in one batch, and returns the keys that it was given in all, and the dead letters.
func runBatches(t *testing.T, order weir.Order, handle func(call int, batch []*weir.Message) error) (calls map[string]int, dead string) {
	b, cfg := setup(t, testkit.Event("first", 0))
	var mu sync.Mutex
	calls, n := map[string]int{}, 0
	cfg.Order = order
	cfg.BatchHandler = func(_ context.Context, batch []*weir.Message) error {
		mu.Lock()
		defer mu.Unlock()
		if string(batch[0].Key) == "first" {
			return nil
		}
		for _, m := range batch {
			calls[string(m.Key)]++
		}
		n++
		if n == 1 {
			testkit.Equal(t, "the size of the first batch", len(batch), 3)
		}
		return handle(n, batch)
	}
	testkit.Start(t, cfg)
	pass(time.Second)
	msgs, _ := testkit.Events(3, 1)
	testkit.Must(t, b.Publish(t.Context(), "t", msgs))
	pass(time.Minute)
	for _, letter := range b.Messages(dlq) {
		dead += string(letter.Key)
	}
	return calls, dead
}

func TestBatchErrorBesideAnotherError(t *testing.T) {
	errCommit := errors.New("the commit failed")
	for name, c := range map[string]struct {
		err         error
		calls, dead string
	}{
		"joined":             {errors.Join(weir.BatchError{0: errBad}, errCommit), "map[k0:2 k1:2 k2:2]", ""},
		"joined and wrapped": {fmt.Errorf("saving: %w", errors.Join(errCommit, weir.BatchError{})), "map[k0:2 k1:2 k2:2]", ""},
		"two verbs":          {fmt.Errorf("%w, then %w", weir.BatchError{0: errBad}, errCommit), "map[k0:2 k1:2 k2:2]", ""},
		"joined with nil":    {errors.Join(weir.BatchError{0: errBad}, nil), "map[k0:1 k1:1 k2:1]", "k0"},
		"wrapped":            {fmt.Errorf("saving: %w", weir.BatchError{0: errBad}), "map[k0:1 k1:1 k2:1]", "k0"},
		"two of them":        {errors.Join(weir.BatchError{0: errBad, 1: nil}, weir.BatchError{0: nil, 1: errCommit}), "map[k0:1 k1:2 k2:1]", "k0"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				calls, dead := runBatches(t, weir.OrderKey, func(call int, _ []*weir.Message) error {
					if call == 1 {
						return c.err
					}
					return nil
				})
				testkit.Equal(t, "calls", fmt.Sprint(calls), c.calls)
				testkit.Equal(t, "dead letters", dead, c.dead)
			})
		})
	}
}

func TestBatchThatIsRearranged(t *testing.T) {
	for name, rearrange := range map[string]func([]*weir.Message){
		"reversed": slices.Reverse[[]*weir.Message],
		"copied": func(batch []*weir.Message) {
			for i, m := range batch {
				batch[i] = new(m.Clone())
			}
		},
		"reversed and copied": func(batch []*weir.Message) {
			slices.Reverse(batch)
			for i, m := range batch {
				batch[i] = new(m.Clone())
			}
		},
	} {
		for _, order := range []weir.Order{weir.OrderKey, weir.OrderPartition} {
			t.Run(fmt.Sprint(name, " by ", order), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					handled := map[string]bool{}
					_, dead := runBatches(t, order, func(_ int, batch []*weir.Message) error {
						rearrange(batch)
						failures := weir.BatchError{}
						for i, m := range batch {
							if string(m.Key) != "k2" {
								handled[string(m.Key)] = true
								continue
							}
							failures[i] = errBad
							if order == weir.OrderPartition {
								break // the rest of a run is repeated
							}
						}
						return failures
					})
					testkit.Equal(t, "dead letters", dead, "k2")
					testkit.Equal(t, "handled", fmt.Sprint(handled), "map[k0:true k1:true]")
				})
			})
		}
	}
}
