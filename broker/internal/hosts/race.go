package hosts

import (
	"context"
	"slices"
	"time"
)

// An Outcome is what a Race found.
type Outcome[T any] struct {
	// Winner is the host that answered first, and Value is its answer.
	Winner string
	Value  T

	// Silent are the hosts that were asked before the winner, and had neither answered nor failed by then.
	Silent []string

	// Errors are those of the hosts that failed before there was a winner, in the order of their arrival.
	Errors []error
}

// Race asks the hosts in order until one answers. It asks the next one when one fails, or when none has
// answered for the time stagger. If all fail, it returns the last error. There must be at least one host.
//
// ask gets an index into addresses, and must return soon after its context ends, since Race waits for every
// call. discard, unless it is nil, gets any answer that comes after the winner's, such as a connection to close.
func Race[T any](ctx context.Context, addresses []string, stagger time.Duration, ask func(ctx context.Context, i int) (T, error), discard func(T)) (Outcome[T], error) {
	type reply struct {
		index int
		value T
		err   error
	}
	replies := make(chan reply, len(addresses))
	var waitingFor []int

	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		for range waitingFor {
			if late := <-replies; late.err == nil && discard != nil {
				discard(late.value)
			}
		}
	}()

	var outcome Outcome[T]
	for next := 0; len(outcome.Errors) < len(addresses); next++ {
		var askNext <-chan time.Time
		if next < len(addresses) {
			waitingFor = append(waitingFor, next)
			go func(i int) {
				value, err := ask(ctx, i)
				replies <- reply{i, value, err}
			}(next)
			askNext = time.After(stagger)
		}
		select {
		case <-askNext:
		case r := <-replies:
			waitingFor = slices.DeleteFunc(waitingFor, func(i int) bool { return i == r.index })
			if r.err != nil {
				outcome.Errors = append(outcome.Errors, r.err)
				continue
			}
			outcome.Winner = addresses[r.index]
			outcome.Value = r.value
			for _, i := range waitingFor {
				if i < r.index {
					outcome.Silent = append(outcome.Silent, addresses[i])
				}
			}
			return outcome, nil
		}
	}
	return outcome, outcome.Errors[len(outcome.Errors)-1]
}
