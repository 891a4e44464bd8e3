package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/sched"
)

// Hooks are the user's callbacks, as weir.Config describes them. Any may be nil, and any may panic.
type Hooks struct {
	OnAttempt    func(Attempt)
	OnAssign     func(ctx context.Context, topic string, partition int32)
	OnRevoke     func(ctx context.Context, topic string, partition int32, lost bool)
	OnDeadLetter func(ctx context.Context, letter *sched.DeadLetter) // letter is the hook's to keep
}

// An Attempt is what OnAttempt learns, as weir.Attempt describes it.
type Attempt struct {
	Topic     string
	Partition int32
	BatchSize int32
	Outcome   sched.Outcome
	Err       error
	Took, Age time.Duration
}

const (
	// minRevokeHook is the time that OnRevoke gets when the drain has used all of its own.
	minRevokeHook = time.Second

	// hookGrace is how long a hook may take to return once its context has ended.
	hookGrace = 250 * time.Millisecond
)

var errHookGoexit = errors.New("it called runtime.Goexit")

// hooks calls the Hooks so that none can stop the engine.
type hooks struct {
	Hooks
	log *slog.Logger

	// latest has a channel for each partition, which is closed when its latest hook has returned. It needs the engine's lock.
	latest map[partitionID]chan struct{}
}

type partitionID struct {
	topic     string
	partition int32
}

func newHooks(user Hooks, log *slog.Logger) *hooks {
	return &hooks{Hooks: user, log: log, latest: map[partitionID]chan struct{}{}}
}

// call calls a hook, and logs it if that panics or calls runtime.Goexit.
func (h *hooks) call(name string, hook func()) {
	returned := false
	defer func() {
		if returned {
			return
		}
		err := errHookGoexit
		if r := recover(); r != nil {
			err = logs.PanicError(r)
		}
		h.log.Error("a hook has failed; consuming goes on", "hook", name, "error", err)
	}()
	hook()
	returned = true
}

// callUntil is call that returns soon after ctx ends, so that a hook which hangs cannot hold up a rebalance or a stop.
func (h *hooks) callUntil(ctx context.Context, name string, hook func()) {
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		h.call(name, hook)
	}()
	select {
	case <-returned:
		return
	case <-ctx.Done():
	}
	// The grace lets a hook that heeds its context end before the next one begins.
	select {
	case <-returned:
	case <-time.After(hookGrace):
		h.log.Warn("going on without a hook that has not returned, although its context has ended", "hook", name)
	}
}

// claimHooks is what OnAssign and OnRevoke need to know of a claim.
type claimHooks struct {
	assigning bool       // OnAssign has not returned
	confirmed sched.Time // the confirmation that is put off meanwhile
	drainEnd  sched.Time // zero unless the driver has revoked the claim
	lost      bool
}

// afterEarlierHooks runs fn in the background, once the earlier hooks of c's partition have returned. It needs the lock.
func (c *claim) afterEarlierHooks(fn func()) {
	e := c.engine
	id := partitionID{c.info.Topic, c.info.Partition}
	earlier := e.hooks.latest[id]
	done := make(chan struct{})
	e.hooks.latest[id] = done
	e.background.Go(func() {
		defer close(done)
		if earlier != nil {
			<-earlier
		}
		fn()
	})
}

// callOnAssign starts that hook. The claim stays unconfirmed until it returns, so no handler starts. It needs the lock.
func (c *claim) callOnAssign() {
	e := c.engine
	if e.hooks.OnAssign == nil {
		return
	}
	c.hooks.assigning = true
	c.afterEarlierHooks(func() {
		e.hooks.callUntil(c.ctx, "OnAssign", func() { e.hooks.OnAssign(c.ctx, c.info.Topic, c.info.Partition) })
		e.mu.Lock()
		defer e.mu.Unlock()
		c.hooks.assigning = false
		c.confirmLocked(c.hooks.confirmed)
	})
}

// callOnRevoke starts that hook with what is left of the drain, and calls then after it. It needs the lock.
func (c *claim) callOnRevoke(then func()) {
	e := c.engine
	lost := c.hooks.lost
	left := max(minRevokeHook, cmp.Or(c.hooks.drainEnd, e.stopBy)-e.clock.now())
	c.afterEarlierHooks(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), left)
		defer cancel()
		e.hooks.callUntil(ctx, "OnRevoke", func() { e.hooks.OnRevoke(ctx, c.info.Topic, c.info.Partition, lost) })
		then()
	})
}

// callOnDeadLetter calls that hook, and waits for it up to the handler's timeout.
func (c *claim) callOnDeadLetter(letter *sched.DeadLetter) {
	e := c.engine
	if e.hooks.OnDeadLetter == nil {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, e.cfg.Scheduler.Timeout)
	defer cancel()
	// The hook gets a copy, since it may outlast this call.
	own := *letter
	own.Message = new(letter.Message.Clone())
	e.hooks.callUntil(ctx, "OnDeadLetter", func() { e.hooks.OnDeadLetter(ctx, &own) })
}
