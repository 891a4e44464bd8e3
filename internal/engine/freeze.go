package engine

import (
	"time"

	"github.com/weir/weir/internal/sched"
)

// frozenAfter is the longest gap between two of the watchdog's ticks in a process that runs.
const frozenAfter = 3 * watchInterval

// A freeze is the last time that the whole process stood still, as under SIGSTOP or in a paused VM.
// The clock runs on meanwhile, so at the thaw every handler is past its timeout through no fault of its own.
type freeze struct {
	seenAt sched.Time // when the process was last seen to run
	end    sched.Time
	length time.Duration
}

// observe records that the process runs.
func (f *freeze) observe(now sched.Time) {
	if gap := now - f.seenAt; f.seenAt != 0 && gap > frozenAfter {
		f.end = now
		f.length = gap
	}
	f.seenAt = now
}

// discount returns now, less the time for which a call that began at started was frozen.
func (f *freeze) discount(started, now sched.Time) sched.Time {
	if started <= f.end-f.length+watchInterval {
		return now - f.length
	}
	return now
}
