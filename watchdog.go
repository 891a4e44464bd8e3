package weir

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/sched"
)

// A handler is stuck when it runs on for this long past its timeout. Nothing
// can stop it, and no broker notices, so the log and Healthy must.
const (
	stuckAfter    = 2 * time.Second
	watchInterval = 500 * time.Millisecond
	maxStackDump  = 16 << 20

	retireEvery = 8 // ticks
)

type stuckHandler struct {
	claim     *claim
	goroutine string
	msg       *Message // nil if it has been reported before
}

func (e *engine) watch() {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for tick := 1; ; tick++ {
		select {
		case <-ticker.C:
		case <-e.ctx.Done():
			return
		}
		var claims []*claim
		var dump []byte
		for _, h := range e.workers.stuck(e.now()) {
			if claims = append(claims, h.claim); h.msg == nil {
				continue
			}
			if dump == nil {
				dump = make([]byte, maxStackDump)
				dump = dump[:runtime.Stack(dump, true)]
			}
			e.noisy.Error("a handler ignores its timeout; it keeps its key until it returns",
				where(h.msg), "timeout", e.cfg.Timeout, "stack", stackOf(h.goroutine, dump))
		}
		e.mu.Lock()
		e.stuck = claims
		e.freeOverdueWorkers()
		e.mu.Unlock()
		e.sampleMotion()
		if tick%retireEvery == 0 {
			e.workers.retire()
		}
	}
}

// freeOverdueWorkers lets other jobs start in place of those that run past their timeout. It needs the lock.
//
// A handler that waits for a late reply returns in a bounded time. One that ignores its context may never
// return, so fewer of those are replaced than there are workers, and none at a concurrency of 1.
func (e *engine) freeOverdueWorkers() {
	now := e.now()
	var overdue []task
	e.workers.eachRunning(func(one *worker) {
		if one.deadline.Load() < int64(now) {
			overdue = append(overdue, one.task)
		}
	})

	replaceable := e.concurrency() - 1
	for _, t := range overdue {
		if t.job.IsOverdue() && t.ctx.extra() == 0 {
			replaceable--
		}
	}
	var events []sched.Event
	for _, t := range overdue {
		if t.job.IsOverdue() {
			continue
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
		e.workers.setLimit(e.concurrency() + len(overdue))
		e.stepLocked(events...)
	}
}

// stuck returns the handlers that should have returned a while ago.
func (w *workers) stuck(now sched.Time) (stuck []stuckHandler) {
	w.eachRunning(func(one *worker) {
		if !one.task.ctx.isStuck(now) {
			return
		}
		h := stuckHandler{claim: one.task.claim, goroutine: one.goroutine}
		if !one.reported {
			one.reported, h.msg = true, new(one.originals.msgs[0].Clone())
		}
		stuck = append(stuck, h)
	})
	return stuck
}

// goroutineName returns how a dump of stacks begins this goroutine's: "goroutine 7 [".
func goroutineName() string {
	var b [40]byte
	name, _, _ := strings.Cut(string(b[:runtime.Stack(b[:], false)]), "[")
	return name + "["
}

func stackOf(goroutine string, dump []byte) string {
	for stack := range bytes.SplitSeq(dump, []byte("\n\n")) {
		if bytes.HasPrefix(stack, []byte(goroutine)) {
			return string(stack)
		}
	}
	return "not found"
}

func (e *engine) stuckOn(c *claim) (n int) {
	for _, other := range e.stuck {
		if other == c {
			n++
		}
	}
	return n
}

// Healthy returns an error when handlers that ignore their timeout keep the
// Consumer from making any progress, which only a restart can cure. A broker or
// handler that is away is a matter for Ready.
func (c *Consumer) Healthy() error {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.healthy()
}

func (e *engine) healthy() error {
	n := len(e.stuck)
	if n >= e.concurrency() {
		return fmt.Errorf("all %d handlers ignore their timeout", n)
	}
	claims := e.sched.Stats()
	canMove := func(s sched.ClaimStats) bool { return !s.Blocked || s.Running > e.stuckOn(e.claims[s.Claim]) }
	if n > 0 && len(claims) > 0 && !slices.ContainsFunc(claims, canMove) {
		return fmt.Errorf("all messages wait behind %d handlers that ignore their timeout", n)
	}
	return nil
}
