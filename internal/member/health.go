package member

import (
	"context"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

const (
	// healthStreak is how many results in a row it takes to change a member's health.
	healthStreak = 2

	// healthTimeout is how many intervals one check may take.
	healthTimeout = 2
)

// healthLoop runs the health check once in each interval, and keeps m.healthErr up to date.
func (m *Member) healthLoop(ctx context.Context) {
	// streak counts the results in a row that disagree with m.healthErr. The very first is believed at once.
	streak := healthStreak - 1
	for {
		next := time.Now().Add(m.cfg.Interval)
		checking, cancel := context.WithTimeout(ctx, healthTimeout*m.cfg.Interval)
		err := m.cfg.Health(checking)
		cancel()
		if ctx.Err() != nil {
			return
		}

		m.mu.Lock()
		streak++
		if (err == nil) == (m.healthErr == nil) {
			streak = 0
		} else if streak >= healthStreak {
			streak = 0
			m.setHealth(err)
		}
		m.healthChecked = true
		m.mu.Unlock()
		pause.Nudge(m.reconcileNow)
		if !pause.For(ctx, time.Until(next)) {
			return
		}
	}
}

// setHealth records and logs a change of health. It needs m.mu.
func (m *Member) setHealth(err error) {
	m.healthErr = err
	if err != nil {
		m.log.Error("the health check fails; until it passes, no message runs out of attempts", "error", err)
	} else {
		m.log.Info("the health check passes again")
	}
}
