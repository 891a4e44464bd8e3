package logclaim

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A Lookup lets many claims share one question to the broker, as when they all start at a rebalance. Unlike a
// cache, it never gives a caller an answer that was asked for before the call.
type Lookup[T any] struct {
	ask     func(context.Context) (T, error)
	started atomic.Uint64 // counts the calls of ask

	// turn is held during ask, and guards the fields below.
	turn     *semaphore.Weighted
	answered uint64 // the call of ask that gave value and err
	value    T
	err      error
}

// NewLookup returns a Lookup whose calls of ask never overlap.
func NewLookup[T any](ask func(context.Context) (T, error)) *Lookup[T] {
	return &Lookup[T]{ask: ask, turn: semaphore.NewWeighted(1)}
}

// Get returns the result of a call of ask that began after this call did. Callers must not change the value.
func (l *Lookup[T]) Get(ctx context.Context) (value T, err error) {
	tooOld := l.started.Load()
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return value, err
	}
	defer l.turn.Release(1)
	if l.answered > tooOld {
		return l.value, l.err
	}
	number := l.started.Add(1)
	value, err = l.ask(ctx)
	// That this caller has given up is no answer for the others.
	if ctx.Err() == nil {
		l.answered = number
		l.value = value
		l.err = err
	}
	return value, err
}
