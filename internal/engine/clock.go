package engine

import (
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/sched"
)

// A clock gives the scheduler's time, which counts from the making of the Engine.
type clock struct{ epoch time.Time }

func (c clock) now() sched.Time                 { return time.Since(c.epoch) }
func (c clock) wallTime(t sched.Time) time.Time { return c.epoch.Add(t) }

// A wallClock turns the scheduler's time into that of the machine's calendar, which saves each attempt a reading of that.
// The watchdog sets it at each tick, so it follows a calendar that is put right.
type wallClock struct{ offset atomic.Int64 }

func (w *wallClock) set(c clock) {
	now := time.Now()
	w.offset.Store(now.UnixNano() - int64(now.Sub(c.epoch)))
}

// at returns how long after the Unix epoch t is.
func (w *wallClock) at(t sched.Time) time.Duration { return time.Duration(w.offset.Load()) + t }
