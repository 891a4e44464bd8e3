// Package pause sleeps under a context, and wakes goroutines.
package pause

import (
	"context"
	"time"
)

// For sleeps for d. It returns false if ctx ends first.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}

// UntilTick returns the time until the next multiple of period since began. Loops that wait for that wake
// together, and an idle process spends most of its CPU time on waking.
func UntilTick(began time.Time, period time.Duration) time.Duration {
	return period - time.Since(began)%period
}

// Nudge wakes whoever waits on wake, a channel with a buffer of one. It never blocks.
func Nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
