// Package session decides when a driver holds a queue or partition. It reconnects after a
// failure, releases what exceeds the member's share, and takes what other members have left.
//
// A session is one attempt to connect and consume. It lasts until it fails or is no longer wanted.
package session

import (
	"context"
	"errors"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// The wait between two sessions doubles from MinWait to MaxWait.
const (
	MinWait = 100 * time.Millisecond
	MaxWait = time.Second
)

// stableAfter is how long a session must have lasted for the wait to start again from MinWait.
const stableAfter = 5 * MaxWait

type fatalError struct{ error }

func (f fatalError) Unwrap() error { return f.error }

// Fatal marks an error that waiting cannot cure, so that Reconnect returns it.
func Fatal(err error) error { return fatalError{err} }

// IsFatal reports whether Fatal has marked err.
func IsFatal(err error) bool {
	_, fatal := errors.AsType[fatalError](err)
	return fatal
}

// Reconnect runs one session after another, until ctx ends or a session returns a Fatal error.
// It passes every other error to waiting, and backs off before the next session.
func Reconnect(ctx context.Context, waiting func(error), session func(context.Context) error) error {
	for wait := MinWait; ; wait = min(2*wait, MaxWait) {
		began := time.Now()
		err := session(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil: // The session ended in good order, so the next one starts at once.
			wait = MinWait
			continue
		case IsFatal(err):
			return err
		}
		waiting(err)
		if time.Since(began) > stableAfter {
			wait = MinWait
		}
		if !pause.For(ctx, wait) {
			return nil
		}
	}
}
