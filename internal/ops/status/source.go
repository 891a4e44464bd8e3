package status

import (
	"context"
	"errors"
	"sync"
	"time"
)

const (
	// briefPatience is how long a look waits for a source that made the last look wait in vain.
	briefPatience = time.Second

	// freshFor is how long an answer that came too late for one look is kept for the next.
	freshFor = 5 * time.Second
)

// noAnswer is the error of a read that took too long.
type noAnswer struct{}

func (noAnswer) Error() string { return "the broker does not answer" }
func (noAnswer) Unwrap() error { return context.DeadlineExceeded }

// A source is one of the things that a look reads from the broker. With a node down, any of them may
// hang while the others answer. So each read has a goroutine of its own, which a look can stop
// waiting for. One read runs at a time, however many looks find it under way.
type source[T any] struct {
	ctx      context.Context // ends every read
	patience time.Duration   // how long a look waits
	timeout  time.Duration   // how long a read may run

	mu      sync.Mutex
	pending *reading[T] // nil once a look has taken its result
	slow    bool        // the last look got no answer
}

// A reading is one read of a source. Its other fields are set before done is closed.
type reading[T any] struct {
	done  chan struct{}
	ended time.Time
	value T
	err   error
}

func (s *source[T]) init(ctx context.Context, patience, timeout time.Duration) {
	s.ctx = ctx
	s.patience = patience
	s.timeout = timeout
}

// read returns the result of fn, or of an earlier call of it that was still under way.
func (s *source[T]) read(ctx context.Context, fn func(context.Context) (T, error)) (value T, err error) {
	r, patience := s.join(fn)
	answered := false
	select {
	case <-r.done:
		value, err = r.value, r.err
		answered = true
	case <-time.After(patience):
		err = noAnswer{}
	case <-ctx.Done():
		return value, ctx.Err()
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if answered && s.pending == r {
		s.pending = nil
	}
	s.slow = errors.Is(err, context.DeadlineExceeded)
	if s.slow {
		err = noAnswer{}
	}
	return value, err
}

// join starts a read unless one is pending, and returns how long to wait for it.
func (s *source[T]) join(fn func(context.Context) (T, error)) (*reading[T], time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pending == nil || s.pending.isStale() {
		r := &reading[T]{done: make(chan struct{})}
		s.pending = r
		go func() {
			defer close(r.done)
			ctx, cancel := context.WithTimeout(s.ctx, s.timeout)
			defer cancel()
			r.value, r.err = fn(ctx)
			r.ended = time.Now()
		}()
	}
	if s.slow {
		return s.pending, briefPatience
	}
	return s.pending, s.patience
}

// isStale reports whether the read has ended, and too long ago for its result to be used.
func (r *reading[T]) isStale() bool {
	select {
	case <-r.done:
		return time.Since(r.ended) > freshFor
	default:
		return false
	}
}
