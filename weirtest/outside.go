package weirtest

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/engine/batches"
)

// outside runs the user's code out of the fake clock's bubble. A connection that a handler
// left open in there would stop that clock for good. The clock stands still during a call.
type outside struct {
	ctx     context.Context
	calls   chan func(reply chan<- error)
	replies chan chan error // the channel for each call's reply, since one made in the bubble cannot be used out of it
}

func newOutside(ctx context.Context) *outside {
	o := &outside{ctx: ctx, calls: make(chan func(chan<- error)), replies: make(chan chan error)}
	go func() {
		for call := range o.calls {
			reply := make(chan error, 1)
			o.replies <- reply
			go call(reply)
		}
	}()
	return o
}

func (o *outside) close() { close(o.calls) }

var errGoexit = errors.New("the handler called runtime.Goexit, as t.Fatal does")

// call runs fn outside the bubble and waits for it. fn gets as much real time as ctx has left on the fake clock.
func (o *outside) call(ctx context.Context, fn func(context.Context) error) error {
	deadline, limited := ctx.Deadline()
	left := time.Until(deadline)
	if !limited {
		left = weir.DefaultTimeout
	}
	parent := context.WithValue(o.ctx, batches.OrderKey{}, batches.OrderOf(ctx))
	o.calls <- func(reply chan<- error) {
		ctx, cancel := context.WithTimeout(parent, left)
		defer cancel()
		err := errGoexit
		defer func() {
			if r := recover(); r != nil {
				err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
			}
			reply <- err
		}()
		err = fn(ctx)
	}
	reply := <-o.replies
	return <-reply
}

// move has cfg's handlers, hooks and Decoder run outside.
func (o *outside) move(cfg *weir.Config) {
	eachHandler(cfg, func(h weir.Handler) weir.Handler { return moved(o, h) }, func(h weir.BatchHandler) weir.BatchHandler { return moved(o, h) })
	if cfg.Decoder != nil {
		cfg.Decoder = movedDecoder{o, cfg.Decoder}
	}
	cfg.OnAssign = movedHook(o, cfg.OnAssign)
	cfg.OnRevoke = movedHook(o, cfg.OnRevoke)
	cfg.OnDeadLetter = movedHook(o, cfg.OnDeadLetter)
	if next := cfg.OnAttempt; next != nil {
		hook := movedHook(o, func(_ context.Context, a weir.Attempt) { next(a) })
		cfg.OnAttempt = func(a weir.Attempt) { hook(context.Background(), a) }
	}
}

// A movedDecoder runs a Decoder outside, so that it can reach a registry.
type movedDecoder struct {
	outside *outside
	weir.Decoder
}

// Decode always waits for a schema, since the fake clock stands still meanwhile.
func (d movedDecoder) Decode(_ context.Context, m *weir.Message) (key, value []byte, err error) {
	err = d.outside.call(context.Background(), func(ctx context.Context) (err error) {
		key, value, err = d.Decoder.Decode(ctx, m)
		return err
	})
	return key, value, err
}

// moved returns a handler that runs fn outside.
func moved[T any](o *outside, fn func(context.Context, T) error) func(context.Context, T) error {
	return func(ctx context.Context, arg T) error {
		return o.call(ctx, func(ctx context.Context) error { return fn(ctx, arg) })
	}
}

// movedHook returns a hook that runs hook outside, or nil for nil.
func movedHook[T any](o *outside, hook func(context.Context, T)) func(context.Context, T) {
	if hook == nil {
		return nil
	}
	return func(ctx context.Context, arg T) {
		if err := o.call(ctx, func(ctx context.Context) error { hook(ctx, arg); return nil }); err != nil {
			panic(err)
		}
	}
}

// eachHandler wraps each handler of a resolved Config, its canary's too.
func eachHandler(cfg *weir.Config, one weir.Middleware, batch func(weir.BatchHandler) weir.BatchHandler) {
	wrap := func(h *weir.Handler, b *weir.BatchHandler) {
		if *h != nil {
			*h = one(*h)
		} else {
			*b = batch(*b)
		}
	}
	wrap(&cfg.Handler, &cfg.BatchHandler)
	if cfg.Canary != nil {
		wrap(&cfg.Canary.Handler, &cfg.Canary.BatchHandler)
	}
}
