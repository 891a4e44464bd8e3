package weir

import (
	"context"
	"errors"

	"github.com/weir/weir/internal/engine"
	"github.com/weir/weir/internal/engine/batches"
	"github.com/weir/weir/internal/engine/late"
	"github.com/weir/weir/internal/engine/trial"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

// engineConfig translates a resolved Config for the engine, which does not know this package.
func (c *Config) engineConfig() engine.Config {
	sub := c.subscription()
	cfg := engine.Config{
		Broker:       c.Broker,
		Topics:       c.topicNames(),
		DeadLetterOf: c.deadLetterOf,
		Subscription: sub,
		Scheduler: sched.Config{
			Concurrency: c.Concurrency,
			BatchSize:   c.BatchSize,
			BatchBytes:  c.BatchBytes,
			BatchPerKey: c.BatchPerKey,
			BatchWait:   c.BatchWait,
			Attempts:    c.Attempts,
			Backoff:     c.Backoff,
			MaxBackoff:  c.MaxBackoff,
			Tenants:     c.Tenant != nil,
			NoParking:   c.NoParking,
			Timeout:     c.Timeout,
			MaxWait:     c.MaxWait,
			Hold:        c.OnExhausted == ExhaustedHold,
			PassOn:      c.CanaryFleet,
			Rate:        c.Rate,
			MaxMessages: c.MaxBufferedMessages,
			MaxBytes:    c.MaxBufferedBytes,
			Prefetch:    c.Prefetch,
		},
		Member: member.Config{
			Broker: c.Broker, Group: c.Group, Topics: c.topicNames(), Shared: !c.Broker.Traits().Log && !sub.Ordered,
			Env: c.Env, Service: c.Service, Version: c.AppVersion, Canary: c.CanaryFleet, Weight: c.Weight,
			Interval: c.HeartbeatInterval, GhostAfter: c.GhostAfter, Health: c.Health, Load: c.Load, GroupRate: c.GroupRate,
		},
		Order:        engine.Order(c.Order),
		Key:          engine.Field(c.Key),
		ID:           engine.Field(c.ID),
		KeySpec:      c.KeySpec,
		IDSpec:       c.IDSpec,
		Tenant:       engine.Field(c.Tenant),
		Decoder:      c.Decoder,
		RawBody:      c.RawBody,
		Filter:       c.Filter,
		Handler:      engineHandler(c.Handler, c.BatchHandler),
		TakesBatches: c.BatchHandler != nil,
		Lease:        c.Lease,
		Hooks:        c.engineHooks(),
		Logger:       c.Logger,
	}
	if c.CanaryFleet {
		cfg.Canary.Mode = trial.WholeMember
	} else if c.Canary != nil {
		cfg.Canary = trial.Config{Mode: trial.SecondHandler, Percent: c.Canary.Percent, Header: c.Canary.Header}
		cfg.CanaryHandler = engineHandler(c.Canary.Handler, c.Canary.BatchHandler)
	}
	return cfg
}

// engineHandler returns a function that calls whichever handler is set, and turns its error into the scheduler's result.
func engineHandler(single Handler, batch BatchHandler) engine.Handler {
	if single != nil {
		return func(ctx context.Context, items []sched.Item) (sched.Result, bool) {
			return resultOfCall(single(ctx, items[0].Message)), false
		}
	}
	return func(ctx context.Context, items []sched.Item) (sched.Result, bool) {
		msgs := messagesOf(items)
		err := batch(ctx, msgs)
		if err == nil {
			return sched.Result{Outcome: sched.Done}, false
		}
		// The handler may have sorted msgs, so the first order is taken anew from items.
		singles, whole := batches.Split[BatchError](ctx, err, messagesOf(items), msgs)
		for i, err := range singles {
			items[i].Result = resultOf(err)
		}
		return resultOfCall(whole), len(singles) > 0
	}
}

// resultOfCall is resultOf for the error of a whole call, which may say that the handler has not begun.
func resultOfCall(err error) sched.Result {
	if err == nil {
		return sched.Result{Outcome: sched.Done}
	}
	result := resultOf(err)
	if result.Outcome == sched.Postponed && result.DownRoute == 0 && errors.Is(err, late.ErrUnstarted) {
		return sched.Result{Outcome: sched.Unstarted}
	}
	return result
}

func messagesOf(items []sched.Item) []*Message {
	msgs := make([]*Message, len(items))
	for i := range items {
		msgs[i] = items[i].Message
	}
	return msgs
}

// engineHooks wraps each hook that is set in a function that gives it this package's types.
func (c *Config) engineHooks() engine.Hooks {
	var hooks engine.Hooks
	if c.OnAttempt != nil {
		hooks.OnAttempt = func(a engine.Attempt) {
			c.OnAttempt(Attempt{Topic: a.Topic, Partition: a.Partition, BatchSize: a.BatchSize, Outcome: outcomes[a.Outcome], Err: a.Err, Took: a.Took, Age: a.Age})
		}
	}
	if c.OnAssign != nil {
		hooks.OnAssign = func(ctx context.Context, topic string, partition int32) {
			c.OnAssign(ctx, Claim{Topic: topic, Partition: partition})
		}
	}
	if c.OnRevoke != nil {
		hooks.OnRevoke = func(ctx context.Context, topic string, partition int32, lost bool) {
			c.OnRevoke(ctx, Claim{Topic: topic, Partition: partition, Lost: lost})
		}
	}
	if c.OnDeadLetter != nil {
		hooks.OnDeadLetter = func(ctx context.Context, d *sched.DeadLetter) {
			c.OnDeadLetter(ctx, DeadLetter{
				Message: d.Message, Destination: c.deadLetterOf(d.Message.Topic), Reason: string(d.Reason), Err: d.Cause, Attempts: d.Attempts,
			})
		}
	}
	return hooks
}
