package weir

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weir/weir/internal/sched"
)

// A Claim is this member's right to a partition or queue, for one spell.
type Claim struct {
	Topic     string
	Partition int32

	// Lost tells OnRevoke that there was no drain: the handlers are cancelled but may not have
	// returned, and another member may be at work already.
	Lost bool
}

// A DeadLetter is what Config.OnDeadLetter learns.
type DeadLetter struct {
	Message     *Message // as the handler first got it; the hook's to keep
	Destination string
	Reason      string // its weir-reason, which docs/reference/formats.md lists
	Err         error
	Attempts    int
}

// minRevokeHook is what OnRevoke gets when the drain has used all its time.
const minRevokeHook = time.Second

// hookState is a claim's part in Config.OnAssign and OnRevoke. It is under the engine's lock.
type hookState struct {
	assigning bool
	confirmed sched.Time // kept back while assigning
	drainEnd  sched.Time
	lost      bool
}

func (c *claim) public() Claim { return Claim{Topic: c.info.Topic, Partition: c.info.Partition} }

// inTurn runs fn after the earlier hooks of c's partition. It needs the lock.
func (c *claim) inTurn(fn func()) {
	e, place := c.engine, c.public()
	before, done := e.hookTurns[place], make(chan struct{})
	e.hookTurns[place] = done
	e.background.Go(func() {
		defer close(done)
		if before != nil {
			<-before
		}
		fn()
	})
}

// shield calls a hook, and logs it if that panics or calls runtime.Goexit.
func (e *engine) shield(name string, hook func()) {
	returned := false
	defer func() {
		if returned {
			return
		}
		err := errHookGoexit
		if r := recover(); r != nil {
			err = panicError(r)
		}
		e.noisy.Error("a hook has failed; consuming goes on", "hook", name, "error", err)
	}()
	hook()
	returned = true
}

var errHookGoexit = errors.New("it called runtime.Goexit")

// load calls Config.Load. After a panic it returns -1, which lets latency stand in for the load.
func (e *engine) load() float64 {
	load := -1.0
	e.shield("Load", func() { load = e.cfg.Load() })
	return load
}

// health calls Config.Health, for which a panic is a failure.
func (e *engine) health(ctx context.Context) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = panicError(r)
		}
	}()
	return e.cfg.Health(ctx)
}

// callHook returns when the hook does or ctx ends, so a hook that hangs cannot hold up a rebalance or a stop.
func (e *engine) callHook(ctx context.Context, name string, hook func()) {
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		e.shield(name, hook)
	}()
	select {
	case <-returned:
		return
	case <-ctx.Done():
	}
	// One that heeds its context ends before the next begins.
	select {
	case <-returned:
	case <-time.After(minRevokeHook / 4):
		e.noisy.Warn("going on without a hook that has not returned, although its context has ended", "hook", name)
	}
}

// assign keeps the claim unconfirmed, so that no handler starts, until OnAssign has returned. It needs the lock.
func (c *claim) assign() {
	e := c.engine
	if e.cfg.OnAssign == nil {
		return
	}
	c.hooks.assigning = true
	c.inTurn(func() {
		e.callHook(c.ctx, "OnAssign", func() { e.cfg.OnAssign(c.ctx, c.public()) })
		e.mu.Lock()
		defer e.mu.Unlock()
		c.hooks.assigning = false
		c.confirmLocked(c.hooks.confirmed)
	})
}

// letGo tells the driver that the claim has ended, after OnRevoke unless it is lost. It needs the lock.
func (c *claim) letGo() {
	e, told := c.engine, c.public()
	if told.Lost = c.hooks.lost; told.Lost || e.cfg.OnRevoke == nil {
		close(c.ended)
	}
	if e.cfg.OnRevoke == nil {
		return
	}
	left := max(minRevokeHook, cmp.Or(c.hooks.drainEnd, e.stopEnd)-e.now())
	c.inTurn(func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), left)
		defer cancel()
		if e.callHook(ctx, "OnRevoke", func() { e.cfg.OnRevoke(ctx, told) }); !told.Lost {
			close(c.ended)
		}
	})
}

// afterStoring comes before the message is settled, so a crash repeats the hook rather than leaving it out.
func (e *engine) afterStoring(ctx context.Context, letter *sched.DeadLetter) {
	if e.cfg.OnDeadLetter == nil || letter.Reason == sched.ReasonCanary {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, e.cfg.Timeout)
	defer cancel()
	told := DeadLetter{
		Message: new(letter.Message.Clone()), Destination: e.cfg.deadLetterOf(letter.Message.Topic),
		Reason: string(letter.Reason), Err: letter.Cause, Attempts: letter.Attempts,
	}
	e.callHook(ctx, "OnDeadLetter", func() { e.cfg.OnDeadLetter(ctx, told) })
}
