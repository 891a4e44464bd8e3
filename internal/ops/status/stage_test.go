package status_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/engine/late"
	"github.com/weir/weir/internal/expr"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/route"
	"github.com/weir/weir/internal/verify/testkit"
)

// This file has the handlers and the producers with which incidents are staged.

var (
	errAway       = fmt.Errorf("%w: connection refused: %w", member.ErrHandlerAway, weir.Postpone(0))
	errUnreadable = weir.Permanent(errors.New("HTTP 422: no such field"))
)

func answers(err error) weir.Handler {
	return func(context.Context, *weir.Message) error { return err }
}

// keyGets returns a handler that answers one key with err.
func keyGets(key string, err error) weir.Handler {
	return keyIsHandledBy(key, answers(err), testkit.Succeed)
}

// keyIsHandledBy returns a handler that is own for one key, and others for the rest.
func keyIsHandledBy(key string, own, others weir.Handler) weir.Handler {
	return func(ctx context.Context, m *weir.Message) error {
		if string(m.Key) == key {
			return own(ctx, m)
		}
		return others(ctx, m)
	}
}

// failsAfter returns a handler whose calls fail after each of these times in turn.
func failsAfter(times ...time.Duration) weir.Handler {
	var calls atomic.Int64
	return func(ctx context.Context, _ *weir.Message) error {
		pause.For(ctx, times[int(calls.Add(1)-1)%len(times)])
		return errRefused
	}
}

// neverReplies is what handler.Workers makes of a program that does not flush its replies.
func neverReplies(ctx context.Context, _ *weir.Message) error {
	<-ctx.Done()
	time.Sleep(time.Second) // until the worker has ended
	return fmt.Errorf("the worker did not reply in time, and %w: %w", member.ErrNeverReplied, weir.Postpone(0))
}

// failsAtRandom returns a handler that answers a part of its calls with err.
func failsAtRandom(part float64, err error) weir.Handler {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	return func(context.Context, *weir.Message) error {
		mu.Lock()
		defer mu.Unlock()
		if random.Float64() < part {
			return err
		}
		return nil
	}
}

// changesAfter returns a handler that is first for a while from its first call, and then second.
func changesAfter(d time.Duration, first, second weir.Handler) weir.Handler {
	change := sync.OnceValue(func() time.Time { return time.Now().Add(d) })
	return func(ctx context.Context, m *weir.Message) error {
		if time.Now().Before(change()) {
			return first(ctx, m)
		}
		return second(ctx, m)
	}
}

var (
	takesUpTo90s = takesSeconds(1, 90)
	takes20To60s = takesSeconds(20, 60)
)

// takesSeconds returns a handler whose time goes by the message's place. Like an HTTP handler, it waits for a late reply.
func takesSeconds(least, most int64) weir.Handler {
	return func(ctx context.Context, m *weir.Message) error {
		ctx, cancel := late.Extend(ctx, 5*time.Minute)
		defer cancel()
		pause.For(ctx, time.Duration(least+(m.Offset*37+int64(m.Partition)*29)%(most-least+1))*time.Second)
		return ctx.Err()
	}
}

// produce publishes a message at each interval until the test ends. The tenants "bad", "a", "b" and "c" take turns, and each key is new.
func (b *faultyBroker) produce(interval time.Duration) {
	var producer sync.WaitGroup
	b.t.Cleanup(producer.Wait)
	producer.Go(func() {
		for i := 0; pause.For(b.t.Context(), interval); i++ {
			tenant := []string{"bad", "a", "b", "c"}[i%4]
			m := broker.Message{Key: fmt.Append(nil, tenant, "-", i), Headers: []broker.Header{{Name: "tenant", Value: []byte(tenant)}}}
			_ = b.Publish(b.t.Context(), "t", []broker.Message{m}) // the topic exists
		}
	})
}

// startRoutes starts a member with the route "pay", and one for all other messages, which has the handler of cfg or a sound one.
func (b *faultyBroker) startRoutes(when string, pay weir.Handler, cfg weir.Config) {
	if cfg.Handler == nil {
		cfg.Handler = testkit.Succeed
	}
	e, err := expr.Compile(when)
	testkit.Must(b.t, err)
	log := slog.New(slog.DiscardHandler)
	table := route.NewTable([]route.Route{{Name: "pay", When: e, Handle: pay, Log: log}, {Name: "ship", Handle: cfg.Handler, Log: log}}, cmp.Or(cfg.Attempts, weir.DefaultAttempts))
	cfg.Handler = table.Handle
	b.start(cfg)
}

func (b *faultyBroker) command(c fleet.Command) {
	_, err := fleet.Send(b.t.Context(), b.Control("g", ""), c)
	testkit.Must(b.t, err)
}

// silenceLastOwner stops the heartbeats of the member that has the last partition. The broker keeps that member.
func (b *faultyBroker) silenceLastOwner() {
	group, err := b.Broker.DescribeGroup(b.t.Context(), "g", []string{"t"})
	testkit.Must(b.t, err)
	b.silent.Store(&group.Parts[partitions-1].Owner)
}
