package engine

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/engine/bundle"
	"github.com/weir/weir/internal/engine/deadletter"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/engine/permissions"
	"github.com/weir/weir/internal/engine/trial"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

// An Engine is one member of a group at work.
type Engine struct {
	cfg        Config
	clock      clock
	wall       wallClock
	log        *logs.Loggers
	background background

	intake      *intake
	workers     *workers
	hooks       *hooks
	membership  *membership
	deadLetters *deadletter.Store
	permissions *permissions.Tracker
	canary      *trial.Trial // nil without one

	parkingCache parking.Cache

	// mu guards the fields below. Whichever goroutine has news takes it and steps the scheduler
	// itself, so a message crosses no channel on its way from the driver to a handler.
	mu       sync.Mutex
	phase    phase
	stopBy   sched.Time // when the drain ends, once stopping
	loop     loop
	claims   claims
	streams  map[int32]*stream // by partition
	totals   totals
	leader   leader
	watchdog watchdog
	reporter reporter
}

type phase uint8

const (
	unstarted phase = iota
	running
	stopping // it drains
	stopped
)

// background owns the engine's goroutines, other than the workers.
type background struct {
	sync.WaitGroup

	// ctx has the values of Run's context, and outlives it by the drain.
	ctx    context.Context
	cancel context.CancelFunc
}

// New returns an Engine that is ready to Run. It does no I/O.
func New(cfg Config) *Engine {
	recent := new(bundle.RecentLog)
	log := logs.New(cfg.Logger.Handler(), recent.Handler())
	cfg.Subscription.Logger = log.Main
	epoch := time.Now()
	cfg.Scheduler.Seed = rand.Uint64()
	cfg.Scheduler.Epoch = epoch.UnixMilli()
	cfg.Scheduler.ErrorText = logs.ErrorText
	cfg.Scheduler.Pattern = cfg.countedAs("")

	e := &Engine{
		cfg:         cfg,
		clock:       clock{epoch},
		log:         log,
		intake:      newIntake(&cfg, log.Locked),
		hooks:       newHooks(cfg.Hooks, log.Throttled),
		permissions: permissions.NewTracker(cfg.Broker, cfg.Subscription, log.Main),
		canary:      trial.New(cfg.Canary, log.Locked),
		claims:      claims{byID: map[sched.ClaimID]*claim{}},
		streams:     map[int32]*stream{},
		totals:      newTotals(cfg.Topics),
		deadLetters: deadletter.NewStore(deadletter.Config{
			Broker: cfg.Broker, Group: cfg.Subscription.Group, Topics: cfg.Topics, CountedAs: cfg.countedAs,
			DestinationOf: cfg.DeadLetterOf, KeyIsReplaced: cfg.Key != nil, AppVersion: cfg.Member.Version, Logger: log.Throttled,
		}),
	}
	e.wall.set(e.clock)
	e.cfg.Scheduler.Original = e.original
	e.loop = loop{sched: sched.New(e.cfg.Scheduler), wake: sched.Never}
	attempts := &runner{
		handler: cfg.Handler, canaryHandler: cfg.CanaryHandler, canary: e.canary,
		timeout: cfg.Scheduler.Timeout, clock: e.clock, wall: &e.wall, hooks: e.hooks, log: log.Throttled,
		batches: cfg.TakesBatches,
	}
	e.workers = newWorkers(cfg.Scheduler.Concurrency, attempts.run, func() { e.step() })
	e.leader = leader{engine: e, lease: cfg.Lease}
	e.watchdog = watchdog{engine: e}
	e.reporter = newReporter(e, recent)
	e.membership = newMembership(e)
	return e
}

// Run consumes until ctx ends, and then drains. It must be called only once.
func (e *Engine) Run(ctx context.Context) error {
	e.explainOrder()
	e.start(ctx)
	defer e.finish()
	// The drain starts at once, whatever the driver is busy with.
	forgetStop := context.AfterFunc(ctx, e.beginDrain)
	defer forgetStop()

	if !e.membership.awaitAdmission(ctx) {
		return nil
	}
	sub := e.cfg.Subscription
	sub.Member = e.membership.member.ID()
	sub.Share = func(topic string) (broker.Share, <-chan struct{}) {
		return e.membership.shares.of(e.cfg.countedAs(topic))
	}
	if e.cfg.Lease != nil {
		return e.leader.consume(ctx, sub)
	}
	return e.cfg.Broker.Consume(ctx, sub, sink{e})
}

// explainOrder logs the ways in which a queue does not do what the settings may suggest.
func (e *Engine) explainOrder() {
	sub := &e.cfg.Subscription
	if e.cfg.Order == orderKey && !sub.Ordered {
		e.log.Main.Warn("messages are unordered, because this broker's queues have no key; " +
			"name one with --key (Config.Key), or use --order partition")
	} else if sub.ByKey && !e.cfg.isLog() {
		e.log.Main.Info("messages are ordered by their message group, and those without one are unordered")
	}
	if !e.cfg.isLog() && !slices.Contains(e.cfg.Topics, sub.Group) {
		e.log.Main.Info("a queue has no groups: all its consumers split its messages, whatever their group is called")
	}
}

// start starts the timer, the watchdog and the heartbeats.
func (e *Engine) start(ctx context.Context) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.phase = running
	e.background.ctx, e.background.cancel = context.WithCancel(context.WithoutCancel(ctx))
	e.loop.timer = time.AfterFunc(sched.Never, e.onTimer)
	e.background.Go(func() { e.watchdog.run(e.background.ctx) })
	e.background.Go(func() { e.membership.member.Run(e.background.ctx) })
}

// beginDrain revokes every claim, and gives the running handlers the drain timeout to finish.
func (e *Engine) beginDrain() {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.phase != running {
		return
	}
	e.phase = stopping
	e.stopBy = e.clock.now() + e.cfg.Subscription.DrainTimeout
	e.stepLocked(sched.Event{Kind: sched.Stop, Until: e.stopBy})
}

// finish ends every goroutine and waits for it, but for those of handlers that ignore their context.
func (e *Engine) finish() {
	e.mu.Lock()
	e.phase = stopped
	e.loop.timer.Stop()
	e.mu.Unlock()

	e.background.cancel()
	e.background.Wait()
	if n := e.workers.close(); n > 0 {
		e.log.Main.Warn("stopping with handlers that have not returned, although their context has ended", "handlers", n)
	}
	e.log.Main.Info("stopped")
	e.log.Flush()
}
