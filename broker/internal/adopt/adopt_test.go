package adopt

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// A number is one lock and its log.
type number struct {
	taken, adopted, parked bool
	broken                 bool
	reads                  int
}

// A queue implements Numbers.
type queue struct {
	mu      sync.Mutex
	numbers []number
	wanted  chan struct{} // ends an adoption, as a new member does
}

// with calls fn with a number, under the lock.
func (q *queue) with(n int, fn func(*number)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	fn(&q.numbers[n-1])
}

func (q *queue) Highest(context.Context) (int, error) { return len(q.numbers), nil }

func (q *queue) IsFree(_ context.Context, n int) (free bool, _ error) {
	q.with(n, func(x *number) { free = !x.taken && !x.adopted })
	return free, nil
}

func (q *queue) HasParked(_ context.Context, n int) (parked bool, err error) {
	q.with(n, func(x *number) {
		x.reads++
		parked = x.parked
		if x.broken {
			err = errors.New("no answer")
		}
	})
	return parked, err
}

func (q *queue) Hold(ctx context.Context, n int) error {
	q.with(n, func(x *number) { x.adopted = true })
	defer q.with(n, func(x *number) { x.adopted = false })
	select {
	case <-ctx.Done():
	case <-q.wanted:
	}
	return nil
}

// expect lets time pass, and then checks whether a number is adopted.
func (q *queue) expect(t *testing.T, after time.Duration, n int, want bool) {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	var got bool
	q.with(n, func(x *number) { got = x.adopted })
	if got != want {
		t.Fatalf("number %d is adopted: %v, want %v", n, got, want)
	}
}

// run calls test while a member looks after these numbers, on a fake clock.
func run(t *testing.T, numbers []number, test func(*testing.T, *queue)) {
	synctest.Test(t, func(t *testing.T) {
		q := &queue{numbers: numbers, wanted: make(chan struct{})}
		go Run(t.Context(), q, slog.New(slog.DiscardHandler))
		test(t, q)
	})
}

func TestALogIsHeldUntilItIsEmpty(t *testing.T) {
	run(t, []number{{taken: true, parked: true}, {broken: true}, {parked: true}}, func(t *testing.T, q *queue) {
		q.expect(t, Grace+2*lookInterval, 3, true)
		q.expect(t, time.Hour, 3, true)
		q.expect(t, 0, 1, false)
		q.with(3, func(x *number) { x.parked = false })
		q.expect(t, lookInterval, 3, false)
	})
}

func TestAMemberThatRestartsKeepsItsNumber(t *testing.T) {
	run(t, []number{{parked: true}}, func(t *testing.T, q *queue) {
		for range 3 {
			q.expect(t, Grace-lookInterval, 1, false)
			q.with(1, func(x *number) { x.taken = true })
			q.expect(t, 2*lookInterval, 1, false)
			q.with(1, func(x *number) { x.taken = false })
		}
	})
}

func TestANewMemberHasTimeToTakeAnAdoptedNumber(t *testing.T) {
	run(t, []number{{parked: true}}, func(t *testing.T, q *queue) {
		q.expect(t, Grace+2*lookInterval, 1, true)
		q.wanted <- struct{}{}
		q.expect(t, Grace, 1, false)
		q.expect(t, 3*lookInterval, 1, true)
	})
}

func TestAnEmptyLogIsSeldomRead(t *testing.T) {
	run(t, []number{{}}, func(t *testing.T, q *queue) {
		q.expect(t, recheckInterval, 1, false)
		q.with(1, func(x *number) {
			if x.reads != 1 {
				t.Errorf("the log was read %d times", x.reads)
			}
			x.parked = true
		})
		q.expect(t, Grace+2*lookInterval, 1, true)
	})
}
