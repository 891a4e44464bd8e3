package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
)

// Consume implements broker.Broker. Each queue has a connection of its own.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	if err := b.checkSubscription(&sub); err != nil {
		return prefix.Add(err)
	}
	return session.ConsumeTopics(ctx, sub, sink, misconfigured, b.consumeTopic)
}

// consumeTopic consumes the queues behind one name: the queue itself, its shards, or the queue with its side queues.
func (b *Broker) consumeTopic(ctx context.Context, t *session.Topic) error {
	d := b.declare
	if t.Sub.Canary {
		canary := b.newQueue(t, b.names.side(t.Name, broker.RoleCanary), canaryPartition)
		canary.primary = true
		return canary.consume(ctx)
	}
	primary := b.newQueue(t, t.Name, 0)
	primary.primary = true
	switch {
	case !d.hasInlet():
		return primary.consume(ctx)
	case d.Shards > 0:
		shards := make([]*queue, d.Shards)
		for i := range shards {
			shards[i] = b.newQueue(t, b.names.shard(t.Name, i), int32(i))
			shards[i].shard = strconv.Itoa(i)
		}
		return primary.keepShards(ctx, shards)
	}

	queues := []*queue{primary}
	if d.Surge > 0 {
		queues = append(queues, b.newQueue(t, b.names.side(t.Name, broker.RoleSurge), surgePartition))
	}
	if d.CanaryHeader != "" {
		queues = append(queues, b.newQueue(t, b.names.side(t.Name, broker.RoleCanary), canaryPartition))
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, q := range queues {
		group.Go(func() error { return q.consume(ctx) })
	}
	switches := b.newQueue(t, t.Name, 0)
	runSwitches := func(conn *connection) error { return switches.runSwitches(ctx, conn) }
	group.Go(func() error { return switches.keep(ctx, switches.connected(runSwitches)) })
	return group.Wait()
}

func (b *Broker) newQueue(t *session.Topic, name string, partition int32) *queue {
	return &queue{
		broker: b, topic: t.Topic, name: name, partition: partition, sub: t.Sub, sink: t.Sink, login: t.Login,
		ackTimeout: b.ackTimeout, log: t.Sub.Logger.With("topic", name),
	}
}

// consume consumes the queue whenever the member wants it, until ctx ends.
func (q *queue) consume(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var adopter sync.WaitGroup
	defer adopter.Wait()
	defer cancel()
	if !q.sub.Ordered {
		adopter.Go(func() { q.adoptLogs(ctx, &memberNumbers{queue: q}) })
		adopter.Go(func() { q.adoptLogs(ctx, &orderedLog{queue: q}) })
	}
	return q.keep(ctx, q.whileWanted)
}

// keep calls try again and again, until ctx ends or waiting cannot help.
func (q *queue) keep(ctx context.Context, try func(context.Context) error) error {
	return session.Reconnect(ctx, q.waiting, func(ctx context.Context) error {
		err := try(ctx)
		if fix := q.login.Fatal(err); fix != nil {
			return session.Fatal(prefix.Add(fix))
		}
		if errors.Is(err, errConflict) || errors.Is(err, errParkedUnordered) {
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
		defer conn.closeQuickly()
		defer context.AfterFunc(ctx, conn.closeQuickly)()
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
	return q.wanted().While(ctx, func() { q.waiting(nil) }, q.connect)
}

// wanted returns the function that says whether the member wants the queue.
func (q *queue) wanted() session.WantedFunc {
	return func() (bool, <-chan struct{}) {
		share, changed := q.sub.Share(q.topic.Name)
		leftToFleet := q.name == q.broker.names.side(q.topic.Name, broker.RoleCanary) && share.Canary && !q.sub.Canary
		return share.Weight > 0 && !leftToFleet, changed
	}
}
