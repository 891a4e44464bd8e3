package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
)

// Consume implements broker.Broker. Each queue has a connection of its own.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	d := b.declare
	if err := b.checkSubscription(&sub); err != nil {
		return withDriverName(err)
	}
	group, ctx := errgroup.WithContext(ctx)
	var reached atomic.Bool
	for _, topic := range sub.Topics {
		newQueue := func(name string, partition int32, primary bool) *queue {
			return &queue{
				broker: b, topic: topic, name: name, partition: partition, primary: primary, sub: sub, sink: sink, reached: &reached,
				ackTimeout: b.ackTimeout, log: sub.Logger.With("topic", name),
			}
		}
		consume := func(q *queue) { group.Go(func() error { return q.keep(ctx, q.whileWanted) }) }
		switch q := newQueue(topic.Name, 0, true); {
		case sub.Canary:
			consume(newQueue(b.names.side(topic.Name, broker.RoleCanary), canaryPartition, true))
		case !d.hasInlet():
			consume(q)
		case d.Shards > 0:
			shards := make([]*queue, d.Shards)
			for i := range shards {
				shards[i] = newQueue(b.names.shard(topic.Name, i), int32(i), false)
			}
			group.Go(func() error { return q.keepShards(ctx, shards) })
		default:
			consume(q)
			if d.Surge > 0 {
				consume(newQueue(b.names.side(topic.Name, broker.RoleSurge), surgePartition, false))
			}
			if d.CanaryHeader != "" {
				consume(newQueue(b.names.side(topic.Name, broker.RoleCanary), canaryPartition, false))
			}
			switches := newQueue(topic.Name, 0, false)
			group.Go(func() error {
				return switches.keep(ctx, switches.connected(func(conn *connection) error { return switches.runSwitches(ctx, conn) }))
			})
		}
	}
	return group.Wait()
}

// keep calls try again and again, until ctx ends or waiting cannot help.
func (q *queue) keep(ctx context.Context, try func(context.Context) error) error {
	return session.Reconnect(ctx, q.waiting, func(ctx context.Context) error {
		err := try(ctx)
		if fix := misconfigured(err); fix != nil && !q.reached.Load() {
			return session.Fatal(fmt.Errorf("rabbitmq: %w", fix))
		}
		if errors.Is(err, errConflict) {
			return session.Fatal(fmt.Errorf("rabbitmq: queue %q: %w", q.topic.Name, err))
		}
		return err
	})
}

// connected returns a function that connects, declares the queue, and calls fn with the connection, which holds no
// claim.
func (q *queue) connected(fn func(*connection) error) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := q.dial(ctx)
		if err != nil {
			return err
		}
		defer conn.closeWithin(closeTimeout / 8)
		defer context.AfterFunc(ctx, func() { conn.closeWithin(closeTimeout / 8) })()
		var helpers sync.WaitGroup
		defer helpers.Wait()
		connected, disconnect := context.WithCancel(ctx)
		defer disconnect()
		if err := q.declare(connected, conn, &helpers); err != nil {
			return err
		}
		err = fn(conn)
		if hasCode(err, amqp.NotFound) {
			q.declared = false
		}
		return err
	}
}

// whileWanted waits until the member wants the queue, and consumes it for as long as that lasts.
func (q *queue) whileWanted(ctx context.Context) error {
	return session.WantedFunc(func() (bool, <-chan struct{}) {
		share, changed := q.sub.Share(q.topic.Name)
		leftToFleet := q.name == q.broker.names.side(q.topic.Name, broker.RoleCanary) && share.Canary && !q.sub.Canary
		return share.Weight > 0 && !leftToFleet, changed
	}).While(ctx, func() { q.waiting(nil) }, q.connect)
}
