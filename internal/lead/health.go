//go:build unix

package lead

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

const (
	// A check begins after each tenth of Health.UnhealthyAfter, and may take a third of it.
	checksPerLimit   = 10
	timeoutsPerLimit = 3

	// minFailures keeps one check from deciding alone, since weir itself may have been frozen during it.
	minFailures = 2

	// warningInterval is how often the log says that a program has yet to pass a check, which may have the wrong URL.
	warningInterval = time.Minute
)

// Health says how to tell a program that hangs. Without a Check, any program that runs is healthy.
type Health struct {
	Check func(context.Context) error

	// StartTimeout is how long the program may take to pass its first check of a term.
	StartTimeout time.Duration

	// UnhealthyAfter is how long it may then go without passing one.
	UnhealthyAfter time.Duration
}

// watch checks a program that has just started. It returns why that is unhealthy, or nil when ctx ends.
func (h Health) watch(ctx context.Context, log *slog.Logger) error {
	if h.Check == nil {
		return nil
	}
	deadline := time.Now().Add(h.StartTimeout)
	nextWarning := time.Now().Add(h.UnhealthyAfter)
	started := false
	failures := 0
	for pause.For(ctx, h.UnhealthyAfter/checksPerLimit) {
		checking, cancel := context.WithTimeout(ctx, h.UnhealthyAfter/timeoutsPerLimit)
		err := h.Check(checking)
		cancel()
		if err == nil {
			if !started {
				log.Info("the program has passed its health check")
			}
			started = true
			failures = 0
			deadline = time.Now().Add(h.UnhealthyAfter)
			continue
		}

		failures++
		if !started && ctx.Err() == nil && !time.Now().Before(nextWarning) {
			log.Warn("the program has not passed its health check yet, and leads meanwhile", "cause", err, "left", time.Until(deadline).Round(time.Second))
			nextWarning = time.Now().Add(warningInterval)
		}
		if ctx.Err() != nil || failures < minFailures || time.Now().Before(deadline) {
			continue
		}
		if !started {
			return fmt.Errorf("it has passed no check within %v of its start; if it needs longer, raise --start-timeout: %w", h.StartTimeout, err)
		}
		return fmt.Errorf("it has passed no check for %v: %w", h.UnhealthyAfter, err)
	}
	return nil
}
