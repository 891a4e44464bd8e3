package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
)

// The wait before connecting again doubles from the first to the second.
const (
	minReconnectWait = 100 * time.Millisecond
	maxReconnectWait = time.Second
)

// Consume implements broker.Broker. Each queue has a connection of its own.
func (b *Broker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	var names []string
	for _, topic := range sub.Topics {
		names = append(names, topic.Name)
	}
	d := b.declare
	if err := d.Check(names, sub.Ordered, sub.Canary); err != nil {
		return fmt.Errorf("rabbitmq: %w", err)
	}
	group, ctx := errgroup.WithContext(ctx)
	var reached atomic.Bool
	for _, topic := range sub.Topics {
		newQueue := func(name string, partition int32, leads bool) *queue {
			return &queue{
				broker: b, topic: topic, name: name, partition: partition, leads: leads, sub: sub, sink: sink, reached: &reached,
				ackTimeout: b.ackTimeout, lacking: map[string]bool{}, log: sub.Logger.With("topic", name),
			}
		}
		consume := func(q *queue) { group.Go(func() error { return q.keep(ctx, q.whileWanted) }) }
		switch q := newQueue(topic.Name, 0, true); {
		case sub.Canary:
			consume(newQueue(canaryQueue(topic.Name), canaryPartition, true))
		case !d.hasInlet():
			consume(q)
		case d.Shards > 0:
			shards := make([]*shard, d.Shards)
			for i := range shards {
				shards[i] = &shard{queue: newQueue(shardQueue(topic.Name, i), int32(i), false)}
			}
			group.Go(func() error {
				// The shards outlive the connection that looks for free ones.
				var holding sync.WaitGroup
				defer holding.Wait()
				ctx, stop := context.WithCancel(ctx)
				defer stop()
				return q.keep(ctx, q.connected(func(conn *connection) error { return q.shareShards(ctx, conn, shards, &holding) }))
			})
		default:
			consume(q)
			if d.Surge > 0 {
				consume(newQueue(surgeQueue(topic.Name), surgePartition, false))
			}
			if d.CanaryHeader != "" {
				consume(newQueue(canaryQueue(topic.Name), canaryPartition, false))
			}
			switches := newQueue(topic.Name, 0, false)
			group.Go(func() error {
				return switches.keep(ctx, switches.connected(func(conn *connection) error { return switches.tendSwitches(ctx, conn) }))
			})
		}
	}
	return group.Wait()
}

// keep calls spell again and again, until ctx ends or waiting cannot help.
func (q *queue) keep(ctx context.Context, spell func(context.Context) error) error {
	for wait := minReconnectWait; ; wait = min(2*wait, maxReconnectWait) {
		began := time.Now()
		err := spell(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err == nil { // the claim was handed back
			wait = minReconnectWait
			continue
		}
		if fix := misconfigured(err); fix != nil && !q.reached.Load() {
			return fmt.Errorf("rabbitmq: %w", fix)
		}
		if errors.Is(err, errConflict) {
			return fmt.Errorf("rabbitmq: queue %q: %w", q.topic.Name, err)
		}
		q.waiting(err)
		if time.Since(began) > 5*maxReconnectWait {
			wait = minReconnectWait
		}
		if !pause.For(ctx, wait) {
			return nil
		}
	}
}

// connected returns a spell that declares the queue, and runs fn on a connection that holds no claim.
func (q *queue) connected(fn func(*connection) error) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := q.dial(ctx)
		if err != nil {
			return err
		}
		defer conn.closeWithin(closeTimeout / 8)
		defer context.AfterFunc(ctx, func() { conn.closeWithin(closeTimeout / 8) })()
		if err := q.broker.declare.apply(conn, q.topic); err != nil {
			return err
		}
		return fn(conn)
	}
}

// whileWanted is a spell that waits until the member wants the queue, and consumes it for as long as that lasts.
func (q *queue) whileWanted(ctx context.Context) error {
	if !q.awaitWanted(ctx, true) {
		return nil
	}
	spell, end := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer end()
	watcher.Go(func() {
		q.awaitWanted(spell, false)
		end()
	})
	if err := q.connect(spell); spell.Err() == nil {
		return err
	}
	return nil
}

func (q *queue) awaitWanted(ctx context.Context, want bool) bool {
	for {
		share, changed := q.sub.Share(q.topic.Name)
		leftToFleet := q.name == canaryQueue(q.topic.Name) && share.Canary && !q.sub.Canary
		if want == (share.Weight > 0 && !leftToFleet) {
			return true
		}
		if want {
			q.waiting(nil)
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}
