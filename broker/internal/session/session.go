// Package session decides when a driver holds a queue or partition: it connects again after a
// failure, lets go when the member's share says so, and takes what the others have left.
package session

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// The wait before trying again doubles from MinWait to MaxWait.
const (
	MinWait = 100 * time.Millisecond
	MaxWait = time.Second
)

type finalError struct{ error }

func (f finalError) Unwrap() error { return f.error }

// Final marks an error that waiting cannot cure.
func Final(err error) error { return finalError{err} }

// IsFinal reports whether Final has marked err.
func IsFinal(err error) bool {
	_, final := errors.AsType[finalError](err)
	return final
}

// Keep calls try again and again, until ctx ends or it returns a Final error. waiting hears of the others.
func Keep(ctx context.Context, waiting func(error), try func(context.Context) error) error {
	for wait := MinWait; ; wait = min(2*wait, MaxWait) {
		began := time.Now()
		switch err := try(ctx); {
		case ctx.Err() != nil:
			return nil
		case err == nil: // the claim was handed back
			wait = MinWait
			continue
		case IsFinal(err):
			return err
		default:
			waiting(err)
		}
		if time.Since(began) > 5*MaxWait {
			wait = MinWait
		}
		if !pause.For(ctx, wait) {
			return nil
		}
	}
}

// A Wish returns whether the member wants a queue, and a channel that is closed when that may have changed.
type Wish func() (bool, <-chan struct{})

// WishFor wants a topic unless the member's weight on it is zero.
func WishFor(sub *broker.Subscription, topic string) Wish {
	return func() (bool, <-chan struct{}) {
		share, changed := sub.Share(topic)
		return share.Weight > 0, changed
	}
}

// While waits until the queue is wanted, and runs hold for as long as that lasts. It calls resting if it has to wait.
func (w Wish) While(ctx context.Context, resting func(), hold func(context.Context) error) error {
	if !w.await(ctx, true, resting) {
		return nil
	}
	spell, end := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer end()
	watcher.Go(func() {
		w.await(spell, false, func() {})
		end()
	})
	if err := hold(spell); spell.Err() == nil {
		return err
	}
	return nil
}

func (w Wish) await(ctx context.Context, want bool, waiting func()) bool {
	for {
		wanted, changed := w()
		if wanted == want {
			return true
		}
		waiting()
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
