package engine

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/engine/trial"
	"github.com/weir/weir/internal/sched"
)

var errGoexit = errors.New("the handler called runtime.Goexit")

// A task is a job, and what a worker needs to run it.
type task struct {
	job      *sched.Job
	claim    *claim
	ctx      *attemptContext
	isCanary bool // the job has gone to the canary
}

// A runner makes attempts, on the workers' goroutines and without the engine's lock.
type runner struct {
	handler       Handler
	canaryHandler Handler      // nil without a second handler
	canary        *trial.Trial // nil without a canary
	batches       bool         // the handlers take batches
	timeout       time.Duration
	clock         clock
	wall          *wallClock
	hooks         *hooks
	log           *slog.Logger
}

// run calls the handler for a worker's task, and records the results in its job. It does that
// also if the handler panics or calls runtime.Goexit.
func (r *runner) run(w *worker) {
	t := &w.task
	start := r.clock.now()
	batch := t.ctx.batch
	if !t.claim.mayStart(start) || batch != nil && !batch.mayStart(start) || t.job.MissedItsTurn(start) {
		t.job.Result.Outcome = sched.Unstarted
		return
	}
	if batch != nil {
		end := batch.begin(t.job)
		defer end()
	}
	t.ctx.claim = t.claim
	t.ctx.deadline = start + r.timeout

	handler := r.handler
	t.isCanary = r.canary != nil && r.canary.Pick(t.job)
	if t.isCanary && r.canaryHandler != nil {
		handler = r.canaryHandler
	}
	items := t.job.Ran()
	for i := range items {
		items[i].Message.Attempt = items[i].Attempt
		w.originals.add(items[i].Message)
	}
	originals := w.originals.msgs
	w.deadline.Store(int64(t.ctx.deadline))

	returned := false
	defer func() {
		if returned {
			return
		}
		err := errGoexit
		if value := recover(); value != nil {
			err = logs.PanicError(value)
		}
		t.job.Result = sched.Result{Outcome: sched.Failed, Err: err}
		t.job.Itemized = false
		r.finish(t, originals, start)
		r.callOnAttempt(t, originals, start)
	}()
	t.job.Result, t.job.Itemized = handler(t.ctx, items)
	r.finish(t, originals, start)
	returned = true
	r.callOnAttempt(t, originals, start)
}

// finish ends an attempt whose results are in its job. It cancels the context and tells the canary's
// trial. After a failure it logs that, and restores the messages, which the handler may have changed.
func (r *runner) finish(t *task, originals []broker.Message, start sched.Time) {
	t.ctx.finish()
	job := t.job
	failed := job.Result.Outcome != sched.Done || job.Itemized
	if !failed && r.canary == nil {
		return
	}
	job.DiscardAfterFailures()
	end := r.clock.now()
	if end >= t.ctx.deadline && errors.Is(job.Result.Err, context.DeadlineExceeded) {
		job.Result.Err = fmt.Errorf("timed out after %v: %w", r.timeout, job.Result.Err)
	}
	// A handler that weir has cancelled says nothing of itself or of the message.
	cancelled := t.ctx.parent().Err() != nil
	if r.canary != nil && !cancelled {
		r.canary.Review(job, t.isCanary, end-start)
	}
	if !failed {
		return
	}
	for i := range job.Ran() {
		m, result := &originals[i], job.ResultOf(i)
		job.Items[i].Message = new(m.Clone())
		if result.Err != nil && !cancelled && (i == 0 || job.Itemized) {
			r.logResult(t.claim.ctx, m, len(originals), result)
		}
	}
}

// callOnAttempt tells the hook of each message of a finished attempt. Nothing that the hook does can change the results.
func (r *runner) callOnAttempt(t *task, originals []broker.Message, start sched.Time) {
	if r.hooks.OnAttempt == nil {
		return
	}
	end := r.clock.now()
	wallTime := r.wall.at(end)
	items := t.job.Ran()
	var batchSize int32
	if r.batches {
		batchSize = int32(len(items))
	}
	for i := range items {
		m, result := &originals[i], t.job.ResultOf(i)
		if result.Outcome == sched.Diverted || result.Outcome == sched.Unstarted {
			continue
		}
		r.hooks.call("OnAttempt", func() {
			r.hooks.OnAttempt(Attempt{
				Topic: m.Topic, Partition: m.Partition, BatchSize: batchSize, Outcome: result.Outcome, Err: result.Err,
				Took: end - start, Age: age(items[i].Stamp, wallTime, end-items[i].Arrived),
			})
		})
		batchSize = 0
	}
}

// age returns the age of a message with this stamp. It is never less than the time that weir has had
// the message, whatever its producer's clock says.
func age(stamp int64, sinceUnixEpoch, sinceArrival time.Duration) time.Duration {
	if stamp == 0 || stamp > sinceUnixEpoch.Milliseconds() {
		return sinceArrival
	}
	return max(sinceArrival, sinceUnixEpoch-time.Duration(stamp)*time.Millisecond)
}

// logResult logs a result other than Done.
func (r *runner) logResult(ctx context.Context, m *broker.Message, batchSize int, result *sched.Result) {
	var batch slog.Attr
	if batchSize > 1 {
		batch = slog.Int("batch", batchSize)
	}
	switch result.Outcome {
	case sched.Postponed:
		level := slog.LevelWarn
		if result.NoCause {
			level = slog.LevelDebug
		}
		r.log.Log(ctx, level, "a message is postponed", logs.Where(m), batch, "cause", logs.ErrorAbout(m, result.Err))
	case sched.Diverted:
		r.log.Warn("the canary failed; the stable handler gets the message", logs.Where(m), batch, "error", logs.ErrorAbout(m, result.Err))
	case sched.NotYet:
		r.log.Debug("a message came too early", logs.Where(m), batch)
	default:
		r.log.Warn("handler failed", logs.Where(m), batch, "attempt", m.Attempt, "error", logs.ErrorAbout(m, result.Err))
	}
}
