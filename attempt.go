package weir

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/weir/weir/internal/base/timestamp"
	"github.com/weir/weir/internal/engine/batches"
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
	// Where that is missing, later than the message's arrival or plainly in the
	// wrong unit, it counts from when weir received the message.
	Age time.Duration
}

// A task is a job, and what a worker needs to run it.
type task struct {
	job   *sched.Job
	claim *claim
	ctx   *attemptContext

	canary bool // has it
}

var errGoexit = errors.New("the handler called runtime.Goexit")

// attempt runs a task's handler, and records the results in its job.
func (e *engine) attempt(w *worker) {
	t := &w.task
	start := e.now()
	if !t.claim.mayStart(start) {
		t.job.Result.Outcome = sched.Unstarted
		return
	}
	t.ctx.claim, t.ctx.deadline, t.ctx.isRun = t.claim, start+e.cfg.Timeout, t.job.IsRun()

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
			e.conclude(t, originals.msgs, start, nil, err)
			e.observe(t, originals.msgs, start)
		}
	}()
	if handler != nil {
		e.conclude(t, originals.msgs, start, nil, handler(t.ctx, items[0].Message))
	} else {
		singles, whole := callBatch(t.ctx, batchHandler, items)
		e.conclude(t, originals.msgs, start, singles, whole)
	}
	returned = true
	e.observe(t, originals.msgs, start)
}

// callBatch returns either the errors of single items, or one for all of them.
func callBatch(ctx context.Context, handler BatchHandler, items []sched.Item) (singles BatchError, whole error) {
	messages := func() []*Message {
		batch := make([]*Message, len(items))
		for i := range items {
			batch[i] = items[i].Message
		}
		return batch
	}
	batch := messages()
	if err := handler(ctx, batch); err != nil {
		return batches.Split[BatchError](ctx, err, messages(), batch)
	}
	return nil, nil
}

// panicError is for the deferred call that has recovered r.
func panicError(r any) error { return fmt.Errorf("panic: %v\n%s", r, debug.Stack()) }

// conclude records an attempt's results in its job. It takes the errors of single messages, or one for all.
func (e *engine) conclude(t *task, originals []Message, start sched.Time, singles BatchError, whole error) {
	t.ctx.finish()
	failed := whole != nil || len(singles) > 0
	if !failed && e.canary == nil {
		return // the zero Result is Done
	}
	end := e.now()
	if end >= t.ctx.deadline && errors.Is(whole, context.DeadlineExceeded) {
		whole = fmt.Errorf("timed out after %v: %w", e.cfg.Timeout, whole)
	}
	setResults(t.job, singles, whole)
	if e.canary != nil && t.claim.ctx.Err() == nil {
		e.canary.review(t.job, t.canary, end-start)
	}
	if !failed {
		return
	}

	for i := range t.job.Ran() {
		m, r := &originals[i], t.job.ResultOf(i)
		t.job.Items[i].Message = new(m.Clone())
		if r.Err != nil && t.claim.ctx.Err() == nil && (i == 0 || t.job.Itemized) {
			e.logResult(m, len(originals), r)
		}
	}
}

// observe tells Config.OnAttempt of an attempt that is concluded, so nothing that the hook does can change its results.
func (e *engine) observe(t *task, originals []Message, start sched.Time) {
	if e.cfg.OnAttempt == nil {
		return
	}
	end := e.now()
	for i, item := range t.job.Ran() {
		m, r := &originals[i], t.job.ResultOf(i)
		if r.Outcome == sched.Diverted {
			continue
		}
		e.shield("OnAttempt", func() {
			e.cfg.OnAttempt(Attempt{
				Topic: m.Topic, Partition: m.Partition, Outcome: outcomes[r.Outcome], Err: r.Err,
				Took: end - start, Age: age(stampOf(m), end-item.Arrived),
			})
		})
	}
}

// stampOf returns a message's time in Unix milliseconds, or 0 if it has none that can be true.
func stampOf(m *Message) int64 {
	if !timestamp.IsPlausible(m.Time) {
		return 0
	}
	return m.Time.UnixMilli()
}

// age is never less than the time that weir has had the message, whatever its producer's clock says.
func age(stamp int64, sinceArrival time.Duration) time.Duration {
	if stamp == 0 {
		return sinceArrival
	}
	return max(sinceArrival, time.Since(time.UnixMilli(stamp)))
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
