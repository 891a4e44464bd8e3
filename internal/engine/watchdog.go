package engine

import (
	"bytes"
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/sched"
)

const (
	// stuckAfter is how long past its timeout a handler must run to be stuck. Nothing
	// can stop such a handler, and no broker notices it, so the log and Healthy must.
	stuckAfter = 2 * time.Second

	watchInterval = 500 * time.Millisecond
	ticksToRetire = 8 // idle workers
	maxStackDump  = 16 << 20
)

// The watchdog does the engine's periodic work. Above all, it looks after handlers that outlast their timeout.
type watchdog struct {
	engine *Engine
	stuck  []*claim // the claim of each stuck handler; it needs the engine's lock
	freeze freeze   // it needs the engine's lock too
}

// run ticks until ctx ends.
func (d *watchdog) run(ctx context.Context) {
	e := d.engine
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for tick := 1; ; tick++ {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
		e.wall.set(e.clock)
		stuck := d.findStuck()
		e.mu.Lock()
		d.stuck = stuck
		d.freeOverdueWorkers()
		e.watchScreening()
		e.noteLongJobs(e.clock.now())
		e.sampleCalls(e.clock.now())
		e.mu.Unlock()
		e.sampleMotion()
		if tick%ticksToRetire == 0 {
			e.workers.retire()
		}
	}
}

// findStuck returns the claim of each stuck handler. It logs each handler once, with its stack.
func (d *watchdog) findStuck() (claims []*claim) {
	e := d.engine
	e.mu.Lock()
	now := e.clock.now()
	d.freeze.observe(now)
	frozen := d.freeze
	e.mu.Unlock()
	unlogged := map[string]*broker.Message{} // by goroutine
	e.workers.eachRunning(func(w *worker) {
		started := w.task.ctx.deadline - e.cfg.Scheduler.Timeout
		if !w.task.ctx.isStuck(frozen.discount(started, now)) {
			return
		}
		claims = append(claims, w.task.claim)
		if !w.loggedStuck {
			w.loggedStuck = true
			unlogged[w.goroutine] = new(w.originals.msgs[0].Clone())
		}
	})
	if len(unlogged) == 0 {
		return claims
	}
	dump := make([]byte, maxStackDump)
	dump = dump[:runtime.Stack(dump, true)]
	for goroutine, m := range unlogged {
		e.log.Throttled.Error("a handler ignores its timeout; its message, and any that must run after it, wait until it returns",
			logs.Where(m), "timeout", e.cfg.Scheduler.Timeout, "stack", stackOf(goroutine, dump))
	}
	return claims
}

// freeOverdueWorkers lets other jobs start in place of those that run past their timeout. It needs the lock.
//
// A handler that waits for a late reply returns in a bounded time. One that ignores its context may never
// return, so fewer of those are replaced than there are workers, and none at a concurrency of 1.
func (d *watchdog) freeOverdueWorkers() {
	e := d.engine
	now := e.clock.now()
	var overdue []task
	e.workers.eachRunning(func(w *worker) {
		if w.deadline.Load() < int64(now) {
			overdue = append(overdue, w.task)
		}
	})

	concurrency := e.membership.concurrency()
	replaceable := concurrency - 1
	for _, t := range overdue {
		if t.job.IsOverdue() && t.ctx.extra() == 0 {
			replaceable--
		}
	}
	var events []sched.Event
	for _, t := range overdue {
		if t.job.IsOverdue() {
			continue // it has been replaced already
		}
		if t.ctx.extra() == 0 {
			if replaceable <= 0 {
				continue
			}
			replaceable--
		}
		events = append(events, sched.Event{Kind: sched.Overdue, Job: t.job})
	}
	if len(events) > 0 {
		e.workers.raiseLimit(concurrency + len(overdue))
		e.stepLocked(events...)
	}
}

// stuckOn counts the stuck handlers of a claim. It needs the lock.
func (d *watchdog) stuckOn(c *claim) (n int) {
	for _, other := range d.stuck {
		if other == c {
			n++
		}
	}
	return n
}

// healthError returns an error if stuck handlers stop all progress. It needs the lock.
func (d *watchdog) healthError() error {
	e := d.engine
	n := len(d.stuck)
	if n == 0 {
		return nil
	}
	if n >= e.membership.concurrency() {
		return fmt.Errorf("all %d handlers ignore their timeout", n)
	}
	claims := e.loop.sched.Stats()
	canMove := func(s sched.ClaimStats) bool { return !s.Blocked || s.Running > d.stuckOn(e.claims.byID[s.Claim]) }
	if len(claims) > 0 && !slices.ContainsFunc(claims, canMove) {
		return fmt.Errorf("all messages wait behind %d handlers that ignore their timeout", n)
	}
	return nil
}

// goroutineName returns the words with which this goroutine's stack begins in a dump: "goroutine 7 [".
func goroutineName() string {
	var b [40]byte
	name, _, _ := strings.Cut(string(b[:runtime.Stack(b[:], false)]), "[")
	return name + "["
}

// stackOf finds a goroutine's stack in a dump of all.
func stackOf(goroutine string, dump []byte) string {
	for stack := range bytes.SplitSeq(dump, []byte("\n\n")) {
		if bytes.HasPrefix(stack, []byte(goroutine)) {
			return string(stack)
		}
	}
	return "not found"
}
