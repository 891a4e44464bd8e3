package weir

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/weir/weir/internal/sched"
)

// An Attempt is what Config.OnAttempt learns of one message's attempt.
type Attempt struct {
	Topic     string
	Partition int32
	Outcome   Outcome
	Err       error

	// Took is how long the handler ran.
	Took time.Duration

	// Age is the time from the message's timestamp to the end of the attempt.
	// For a message with none, it counts from when weir received it.
	Age time.Duration
}

var errGoexit = errors.New("the handler called runtime.Goexit")

// attempt runs a task's handler, and records the results in its job.
func (e *engine) attempt(t *task) {
	// The process may have been frozen since the scheduler let this job start.
	start := e.now()
	if int64(start) >= t.claim.confirmed.Load() {
		t.job.Result.Outcome = sched.Unstarted
		return
	}
	t.ctx.claim, t.ctx.deadline = t.claim, start+e.cfg.Timeout

	returned := false
	defer func() {
		if !returned {
			err := errGoexit
			if r := recover(); r != nil {
				err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
			}
			t.job.Itemized = false
			e.conclude(t, start, err)
		}
	}()
	if t.batch != nil {
		e.conclude(t, start, e.cfg.BatchHandler(t.ctx, t.batch))
	} else {
		e.conclude(t, start, e.cfg.Handler(t.ctx, t.msg))
	}
	returned = true
}

func (e *engine) conclude(t *task, start sched.Time, err error) {
	t.ctx.finish()
	if err == nil && e.cfg.OnAttempt == nil {
		return // the zero Result is Done
	}
	end := e.now()
	if end >= t.ctx.deadline && errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("timed out after %v: %w", e.cfg.Timeout, err)
	}
	setResults(t.job, err, t.batch != nil)

	for i := range t.job.Items {
		item, r := &t.job.Items[i], t.job.ResultOf(i)
		if r.Err != nil && t.claim.ctx.Err() == nil && (i == 0 || t.job.Itemized) {
			e.logResult(t, item, r)
		}
		if e.cfg.OnAttempt != nil {
			e.cfg.OnAttempt(Attempt{
				Topic: t.claim.info.Topic, Partition: t.claim.info.Partition,
				Outcome: outcomes[r.Outcome], Err: r.Err,
				Took: end - start, Age: e.age(item.Stamp, item.Arrived, end),
			})
		}
	}
}

func (e *engine) age(stamp time.Time, arrived, now sched.Time) time.Duration {
	if stamp.IsZero() {
		return now - arrived
	}
	return max(0, time.Since(stamp))
}

func (e *engine) logResult(t *task, item *sched.Item, r *sched.Result) {
	e.mu.Lock()
	m := *item.Message
	e.mu.Unlock()

	var batch slog.Attr
	if n := len(t.job.Items); n > 1 {
		batch = slog.Int("batch", n)
	}
	if r.Outcome == sched.Postponed {
		e.noisy.Info("handler postponed a message", where(&m), batch, "cause", errorText(r.Err))
	} else {
		e.noisy.Warn("handler failed", where(&m), batch, "attempt", m.Attempt, "error", errorText(r.Err))
	}
}
