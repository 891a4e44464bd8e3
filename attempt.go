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

// A task is a job, and what a worker needs to run it.
type task struct {
	job   *sched.Job
	claim *claim
	ctx   *attemptContext

	canary bool    // has it
	sprint *sprint // has no job, unless the scheduler adopts one
}

var errGoexit = errors.New("the handler called runtime.Goexit")

// attempt runs a task's handler, and records the results in its job.
func (e *engine) attempt(w *worker) {
	t := &w.task
	if t.sprint != nil {
		e.runSprint(w)
		return
	}
	start := e.now()
	if !t.claim.mayStart(start) {
		t.job.Result.Outcome = sched.Unstarted
		return
	}
	t.ctx.claim, t.ctx.deadline = t.claim, start+e.cfg.Timeout

	handler, batchHandler := e.cfg.Handler, e.cfg.BatchHandler
	if t.canary = e.canary != nil && e.canary.pick(t.job); t.canary && e.cfg.Canary != nil {
		handler, batchHandler = e.cfg.Canary.Handler, e.cfg.Canary.BatchHandler
	}
	items := t.job.Ran()
	originals := &w.originals
	for i := range items {
		items[i].Message.Attempt = items[i].Attempt
		originals.add(items[i].Message)
	}
	w.deadline.Store(int64(t.ctx.deadline))

	returned := false
	defer func() {
		if !returned {
			err := errGoexit
			if r := recover(); r != nil {
				err = panicError(r)
			}
			t.job.Itemized = false
			e.conclude(t, originals.msgs, start, err)
		}
	}()
	if handler != nil {
		e.conclude(t, originals.msgs, start, handler(t.ctx, items[0].Message))
	} else {
		batch := make([]*Message, len(items))
		for i := range items {
			batch[i] = items[i].Message
		}
		e.conclude(t, originals.msgs, start, batchHandler(t.ctx, batch))
	}
	returned = true
	if w.attempts++; w.attempts%timeEvery == 0 {
		t.claim.totals.speed.note(e.now() - start)
	}
}

// panicError is for the deferred call that has recovered r.
func panicError(r any) error { return fmt.Errorf("panic: %v\n%s", r, debug.Stack()) }

func (e *engine) conclude(t *task, originals []Message, start sched.Time, err error) {
	t.ctx.finish()
	if err == nil && e.cfg.OnAttempt == nil && e.canary == nil {
		return // the zero Result is Done
	}
	end := e.now()
	if end >= t.ctx.deadline && errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("timed out after %v: %w", e.cfg.Timeout, err)
	}
	setResults(t.job, err, e.cfg.Handler == nil)
	if e.canary != nil && t.claim.ctx.Err() == nil {
		e.canary.review(t.job, t.canary, end-start)
	}

	for i := range t.job.Ran() {
		item, m, r := &t.job.Items[i], &originals[i], t.job.ResultOf(i)
		if err != nil {
			item.Message = new(m.Clone())
		}
		if r.Err != nil && t.claim.ctx.Err() == nil && (i == 0 || t.job.Itemized) {
			e.logResult(m, len(originals), r)
		}
		if e.cfg.OnAttempt != nil && r.Outcome != sched.Diverted {
			e.cfg.OnAttempt(Attempt{
				Topic: m.Topic, Partition: m.Partition, Outcome: outcomes[r.Outcome], Err: r.Err,
				Took: end - start, Age: age(stampOf(m), end-item.Arrived),
			})
		}
	}
}

func stampOf(m *Message) int64 {
	if m.Time.IsZero() {
		return 0
	}
	return m.Time.UnixMilli()
}

func age(stamp int64, sinceArrival time.Duration) time.Duration {
	if stamp == 0 {
		return sinceArrival
	}
	return max(0, time.Since(time.UnixMilli(stamp)))
}

func (e *engine) logResult(m *Message, batchSize int, r *sched.Result) {
	var batch slog.Attr
	if batchSize > 1 {
		batch = slog.Int("batch", batchSize)
	}
	switch r.Outcome {
	case sched.Postponed:
		level := slog.LevelWarn
		if _, bare := r.Err.(postponeError); bare { //nolint:errorlint // a wrapped one has a cause to show
			level = slog.LevelDebug
		}
		e.noisy.Log(e.ctx, level, "a message is postponed", where(m), batch, "cause", echo{errorText(r.Err), m})
	case sched.Diverted:
		e.noisy.Warn("the canary failed; the stable handler gets the message", where(m), batch, "error", echo{errorText(r.Err), m})
	case sched.NotYet:
		e.noisy.Debug("a message came too early", where(m), batch)
	default:
		e.noisy.Warn("handler failed", where(m), batch, "attempt", m.Attempt, "error", echo{errorText(r.Err), m})
	}
}
