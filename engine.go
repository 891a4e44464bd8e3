package weir

import (
	"context"
	"errors"
	"hash/maphash"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/logqueue"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/lease"
)

var errDrainTimeout = errors.New("the drain timed out")

// The engine joins the scheduler to the driver, the workers and the clock.
//
// Whichever goroutine has news takes the lock and steps the scheduler itself,
// so a message crosses no channel on its way from the driver to a handler.
type engine struct {
	cfg     Config
	log     *slog.Logger
	noisy   *slog.Logger // for lines that each message may cause
	epoch   time.Time
	keySeed maphash.Seed
	isLog   bool
	ordered bool

	// These two never wait for a line to be written, so they are for code that holds a lock.
	lockedLog *slog.Logger
	notices   *slog.Logger // throttled, like noisy
	logQueue  *logqueue.Handler

	workers *workers
	letters *deadLetters
	member  *member.Member
	shares  shares
	canary  *trial
	diary   *diary
	lacks   sync.Map // that the log has

	// ctx has Run's values. It outlives Run's context by the drain.
	ctx        context.Context
	cancel     context.CancelFunc
	forgetStop func() bool
	background sync.WaitGroup

	mu       sync.Mutex
	phase    phase
	plan     member.Plan
	term     *lease.Term // nil without a lease, and while standing by
	sched    *sched.Scheduler
	in       sched.Inputs
	fx       sched.Effects
	timer    *time.Timer
	wake     sched.Time       // when the timer fires
	contexts []attemptContext // allocated together, and not yet used
	tasks    []task
	claims   map[sched.ClaimID]*claim
	lastID   sched.ClaimID
	totals   totals
	excuses  excuses
	skipped  []int64  // the last few serials
	stuck    []*claim // of each handler that ignores its timeout

	stopEnd   sched.Time              // of the drain at a stop
	hookTurns map[Claim]chan struct{} // closed after a partition's latest hook
}

type phase uint8

const (
	unstarted phase = iota
	running
	stopping
	stopped
)

func newEngine(cfg Config) *engine {
	diary, queue := new(diary), logqueue.New(cfg.Logger.Handler())
	cfg.Logger = diary.logger(queue)
	lockedLog := diary.logger(queue.NoWait())
	e := &engine{
		cfg:       cfg,
		log:       cfg.Logger,
		noisy:     slog.New(newThrottle(cfg.Logger.Handler())),
		lockedLog: lockedLog,
		notices:   slog.New(newThrottle(lockedLog.Handler())),
		logQueue:  queue,
		epoch:     time.Now(),
		keySeed:   maphash.MakeSeed(),
		isLog:     cfg.Broker.Traits().Log,
		ordered:   cfg.subscription().Ordered,
		wake:      sched.Never,
		claims:    map[sched.ClaimID]*claim{},
		totals:    newTotals(cfg.Topics),
		sched: sched.New(sched.Config{
			Concurrency: cfg.Concurrency,
			BatchSize:   cfg.BatchSize,
			Attempts:    cfg.Attempts,
			Backoff:     cfg.Backoff,
			Timeout:     cfg.Timeout,
			MaxWait:     cfg.MaxWait,
			Hold:        cfg.OnExhausted == ExhaustedHold,
			PassOn:      cfg.CanaryFleet,
			Rate:        cfg.Rate,
			MaxMessages: cfg.MaxBufferedMessages,
			MaxBytes:    cfg.MaxBufferedBytes,
			Prefetch:    cfg.Prefetch,
			Seed:        rand.Uint64(),
		}),
	}
	e.workers = &workers{limit: cfg.Concurrency, all: map[*worker]struct{}{}, run: e.attempt, report: func() { e.step() }}
	e.letters = newDeadLetters(&e.cfg, e.noisy)
	e.shares.topics, e.shares.changed = map[string]broker.Share{}, make(chan struct{})
	e.member, e.canary = e.newMember(), newTrial(&e.cfg, lockedLog)
	e.diary, e.excuses.ofTopic, e.hookTurns = diary, map[string]member.LastError{}, map[Claim]chan struct{}{}
	return e
}

func (e *engine) now() sched.Time { return time.Since(e.epoch) }

func (e *engine) begin(ctx context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.phase = running
	e.ctx, e.cancel = context.WithCancel(context.WithoutCancel(ctx))
	e.timer = time.AfterFunc(sched.Never, e.onTimer)
	e.background.Go(e.watch)
	e.background.Go(func() { e.member.Run(e.ctx) })
	e.forgetStop = context.AfterFunc(ctx, e.stop)
}

// stop starts the drain at once, whatever the driver is busy with.
func (e *engine) stop() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.phase == running {
		e.phase, e.stopEnd = stopping, e.now()+e.cfg.DrainTimeout
		e.stepLocked(sched.Event{Kind: sched.Stop, Until: e.stopEnd})
	}
}

// end waits for every goroutine but those of handlers that ignore their context.
func (e *engine) end() {
	e.forgetStop()
	e.mu.Lock()
	e.phase = stopped
	e.timer.Stop()
	e.mu.Unlock()

	e.cancel()
	e.background.Wait()
	if n := e.workers.close(); n > 0 {
		e.log.Warn("stopping with handlers that have not returned, although their context has ended", "handlers", n)
	}
}

func (e *engine) onTimer() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wake = sched.Never
	e.stepLocked()
}

func (e *engine) step(events ...sched.Event) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stepLocked(events...)
}

func (e *engine) stepLocked(events ...sched.Event) {
	e.in.Jobs = e.workers.takeFinished(e.in.Jobs)
	if e.phase != stopped {
		e.in.Events = append(e.in.Events, events...)
		e.count(e.in.Jobs)
		now := e.now()
		e.sched.Step(now, &e.in, &e.fx)
		e.perform(now)
	}
	clear(e.in.Events)
	clear(e.in.DeadLetters)
	e.in = sched.Inputs{Events: e.in.Events[:0], Jobs: e.in.Jobs[:0], DeadLetters: e.in.DeadLetters[:0]}
}

func (e *engine) perform(now sched.Time) {
	fx := &e.fx
	for _, u := range fx.Updates {
		e.claims[u.Claim].update(u)
	}
	for _, id := range fx.Cancel {
		e.claims[id].cutShort()
	}
	for _, notice := range fx.Notices {
		e.announce(notice)
	}
	for _, mark := range fx.Marks {
		c := e.claims[mark.Claim]
		e.background.Go(func() {
			c.source.Mark(c.markCtx, mark.Marker)
			e.step(sched.Event{Kind: sched.Marked, Claim: c.id})
		})
	}
	for _, letter := range fx.DeadLetters {
		e.store(e.claims[letter.Claim], letter)
	}
	if len(fx.Start) > 0 {
		for _, job := range fx.Start {
			e.tasks = append(e.tasks, task{job: job, claim: e.claims[job.Claim], ctx: e.newContext()})
		}
		e.workers.add(e.tasks)
		clear(e.tasks)
		e.tasks = e.tasks[:0]
	}
	for _, id := range fx.Ended {
		c := e.claims[id]
		delete(e.claims, id)
		c.cancelMark()
		c.letGo()
	}
	// A timer that fires too early costs only an empty Step.
	if fx.Wake < e.wake {
		e.wake = fx.Wake
		e.timer.Reset(fx.Wake - now)
	}
}

func (e *engine) store(c *claim, letter *sched.DeadLetter) {
	e.background.Go(func() {
		if letter.StoreErr = e.letters.store(c.ctx, letter); letter.StoreErr == nil {
			e.afterStoring(c.ctx, letter)
		}
		e.mu.Lock()
		defer e.mu.Unlock()
		if letter.StoreErr == nil && letter.Reason != sched.ReasonCanary {
			if c.totals.deadLetters[string(letter.Reason)]++; letter.Reason == sched.ReasonSkipped {
				e.skipped = append(e.skipped[max(0, len(e.skipped)-member.MaxStuck):], letter.Serial)
			}
		} else if letter.StoreErr != nil && c.ctx.Err() == nil {
			c.totals.storeFailures++
		}
		e.in.DeadLetters = append(e.in.DeadLetters, letter)
		e.stepLocked()
	})
}
