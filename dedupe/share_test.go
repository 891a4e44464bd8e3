package dedupe_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/internal/verify/testkit"
)

const roundTrip = 400 * time.Microsecond

// memoryStore is a BulkStore whose marks run out.
type memoryStore struct {
	maxIDs int
	before func(context.Context, dedupe.Marks) error // delays or fails a call before it takes effect
	after  func() error                              // loses its reply

	mu    sync.Mutex
	rows  map[dedupe.ID]row
	sizes []int // of each call
}

type row struct {
	owner   int64
	expires time.Time
}

func newMemoryStore() *memoryStore {
	return &memoryStore{
		maxIDs: 100, rows: map[dedupe.ID]row{},
		before: func(context.Context, dedupe.Marks) error { return nil },
		after:  func() error { return nil },
	}
}

func (s *memoryStore) each(ctx context.Context, m dedupe.Marks, change func(id dedupe.ID, live *row)) error {
	time.Sleep(roundTrip)
	if err := s.before(ctx, m); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sizes = append(s.sizes, len(m.IDs))
	for i, id := range m.IDs {
		if slices.Contains(m.IDs[:i], id) {
			panic("a call has an id twice")
		}
		if r := s.rows[id]; r.expires.After(time.Now()) {
			change(id, &r)
		} else {
			change(id, nil)
		}
	}
	return s.after()
}

func (s *memoryStore) Begin(ctx context.Context, m dedupe.Marks, hold time.Duration) (records []dedupe.Record, err error) {
	err = s.each(ctx, m, func(id dedupe.ID, live *row) {
		if live == nil || live.owner == m.Owner {
			s.rows[id] = row{m.Owner, time.Now().Add(hold)}
		}
		records = append(records, dedupe.Record{Owner: s.rows[id].owner})
	})
	return records, err
}

func (s *memoryStore) Finish(ctx context.Context, m dedupe.Marks, keep time.Duration) error {
	return s.each(ctx, m, func(id dedupe.ID, _ *row) { s.rows[id] = row{0, time.Now().Add(keep)} })
}

func (s *memoryStore) Abort(ctx context.Context, m dedupe.Marks) error {
	return s.each(ctx, m, func(id dedupe.ID, live *row) {
		if live != nil && live.owner == m.Owner {
			delete(s.rows, id)
		}
	})
}

func (*memoryStore) Check(context.Context) error { return nil }
func (s *memoryStore) MaxIDs() int               { return s.maxIDs }

// state returns "running", "done" or "unknown".
func (s *memoryStore) state(n int64) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch r := s.rows[idOf(n)]; {
	case !r.expires.After(time.Now()):
		return "unknown"
	case r.owner == 0:
		return "done"
	default:
		return "running"
	}
}

func numbered(n int64) *weir.Message { return &weir.Message{ID: fmt.Sprint(n), Offset: n} }

func idOf(n int64) dedupe.ID {
	id, _ := ids.Of(numbered(n), nil)
	return id
}

func newFilter(t *testing.T, store dedupe.Store) *dedupe.Filter {
	filter, err := dedupe.New(dedupe.Config{Store: store, Group: "g"})
	testkit.Must(t, err)
	return filter
}

// onFakeClock runs test, and then lets the calls that no attempt waits for end.
func onFakeClock(t *testing.T, test func(*testing.T)) {
	synctest.Test(t, func(t *testing.T) {
		defer time.Sleep(time.Minute)
		test(t)
	})
}

// together calls attempt with each number below count, all at once.
func together(count int64, attempt func(n int64)) {
	var attempts sync.WaitGroup
	for n := range count {
		attempts.Go(func() { attempt(n) })
	}
	attempts.Wait()
}

// Two members get the same few ids, singly and in batches. Attempts time out, handlers fail or outlast a mark,
// and the store fails calls, hangs, and loses replies.
func TestSharingKeepsThePromises(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			onFakeClock(t, func(t *testing.T) { shareUnderFaults(t, seed) })
		})
	}
}

func shareUnderFaults(t *testing.T, seed uint64) {
	const total = 120
	errInjected := errors.New("injected")
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	below := func(n int64) int64 {
		mu.Lock()
		defer mu.Unlock()
		return random.Int64N(n)
	}

	store := newMemoryStore()
	store.maxIDs = 2 + int(below(30))
	store.before = func(ctx context.Context, m dedupe.Marks) error {
		// Only a call that is too large for one attempt is refused, since a renewal that fails does allow a repeat.
		if len(m.IDs) > 3 && below(4) == 0 {
			if below(4) == 0 {
				<-ctx.Done()
			}
			return errInjected
		}
		time.Sleep(time.Duration(below(3000)) * time.Microsecond)
		return nil
	}
	store.after = func() error {
		if below(20) == 0 {
			return errInjected
		}
		return nil
	}

	var running, effects [total]atomic.Int64
	handler := func(_ context.Context, batch []*weir.Message) error {
		for _, m := range batch {
			if running[m.Offset].Add(1) > 1 {
				t.Errorf("message %d runs twice at once", m.Offset)
			}
			defer running[m.Offset].Add(-1)
		}
		checkMarked := func() {
			for _, m := range batch {
				if state := store.state(m.Offset); state != "running" {
					t.Errorf("message %d is %s in the store while its handler runs", m.Offset, state)
				}
			}
		}
		checkMarked()
		time.Sleep([]time.Duration{0, 0, 0, time.Millisecond, 1250 * time.Millisecond, 12 * time.Second}[below(6)])
		checkMarked()
		if below(3) == 0 {
			return errInjected
		}
		for _, m := range batch {
			effects[m.Offset].Add(1)
		}
		return nil
	}

	members := []weir.BatchHandler{newFilter(t, store).WrapBatch(handler), newFilter(t, store).WrapBatch(handler)}
	together(100, func(worker int64) {
		var batch []*weir.Message
		for range 1 + below(3) {
			batch = append(batch, numbered(below(total)))
		}
		for done := false; !done; {
			ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{time.Millisecond, time.Second, time.Minute}[below(3)])
			done = members[worker%2](ctx, slices.Clone(batch)) == nil
			cancel()
		}
		for _, m := range batch {
			if state, n := store.state(m.Offset), effects[m.Offset].Load(); state != "done" || n != 1 {
				t.Errorf("message %d has succeeded, but is %s in the store, with %d effects", m.Offset, state, n)
			}
		}
	})
}

func TestAttemptsShareCalls(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		store := newMemoryStore()
		handle := newFilter(t, store).Wrap(testkit.Succeed)
		start := time.Now()
		testkit.Must(t, handle(t.Context(), numbered(-1)))
		testkit.Equal(t, "the time of an attempt that is alone", time.Since(start), 2*roundTrip)

		together(1000, func(n int64) { _ = handle(t.Context(), numbered(n)) })
		testkit.Equal(t, "the largest call", slices.Max(store.sizes), store.maxIDs)
		if len(store.sizes) > 200 {
			t.Errorf("1,000 attempts made %d calls", len(store.sizes))
		}
	})
}

func TestPlainStoreGetsOneAttemptInACall(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		store := newMemoryStore()
		handle := newFilter(t, struct{ dedupe.Store }{store}).Wrap(testkit.Succeed)
		together(50, func(n int64) { _ = handle(t.Context(), numbered(n)) })
		testkit.Equal(t, "calls", len(store.sizes), 100)
	})
}

func TestOneAttemptsTroubleIsItsOwn(t *testing.T) {
	const troubled, timeout = 7, 3 * time.Second
	for name, c := range map[string]struct {
		timeout time.Duration
		fault   func(context.Context) error
	}{
		"it times out in a shared call": {roundTrip / 2, func(context.Context) error { return nil }},
		"its mark cannot be read":       {timeout, func(context.Context) error { return errors.New("unreadable") }},
		"its row is locked": {timeout, func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeClock(t, func(t *testing.T) {
				store := newMemoryStore()
				store.before = func(ctx context.Context, m dedupe.Marks) error {
					if slices.Contains(m.IDs, idOf(troubled)) {
						return c.fault(ctx)
					}
					return nil
				}
				handle := newFilter(t, store).Wrap(testkit.Succeed)
				start := time.Now()
				together(20, func(n int64) {
					ctx, want := t.Context(), weir.OutcomeOf(nil)
					if n == troubled {
						limited, cancel := context.WithTimeout(ctx, c.timeout)
						defer cancel()
						ctx, want = limited, weir.OutcomePostponed
					}
					if err := handle(ctx, numbered(n)); weir.OutcomeOf(err) != want {
						t.Errorf("message %d: %v", n, err)
					}
					if took := time.Since(start); n == troubled && took > c.timeout {
						t.Errorf("the attempt was held for %v", took)
					}
				})
				time.Sleep(10 * roundTrip)
				testkit.Equal(t, "the troubled message", store.state(troubled), "unknown")
			})
		})
	}
}

func TestSilentCallHoldsUpNoLaterOne(t *testing.T) {
	onFakeClock(t, func(t *testing.T) {
		store := newMemoryStore()
		store.before = func(_ context.Context, m dedupe.Marks) error {
			if m.IDs[0] == idOf(0) {
				time.Sleep(10 * time.Second) // as a client does that heeds no context
			}
			return nil
		}
		handle := newFilter(t, store).Wrap(testkit.Succeed)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		start := time.Now()
		testkit.Equal(t, "the first outcome", weir.OutcomeOf(handle(ctx, numbered(0))), weir.OutcomePostponed)
		testkit.Must(t, handle(t.Context(), numbered(1)))
		testkit.Equal(t, "the time of both", time.Since(start), 100*time.Millisecond+time.Millisecond+2*roundTrip)
	})
}
