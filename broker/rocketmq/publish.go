package rocketmq

import (
	"context"
	"fmt"
	"math/rand/v2"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/broker"
)

// Publish implements broker.Broker. A key goes to the queue that Java's SelectMessageQueueByHash picks.
func (b *Broker) Publish(ctx context.Context, topic string, msgs []broker.Message) error {
	r, err := b.tools.route(ctx, topic)
	if err != nil {
		return prefix.OfTopic(topic, err)
	}
	if len(r.writable) == 0 {
		return prefix.OfTopic(topic, fmt.Errorf("%w: it has no queue that may be written to", broker.ErrDenied))
	}
	byQueue := map[queue][]record{}
	indexes := map[queue][]int{} // of each queue's messages in msgs
	keyless := r.writable[rand.IntN(len(r.writable))]
	for i := range msgs {
		m := &msgs[i]
		q := keyless
		if len(m.Key) > 0 {
			q = queueOf(m.Key, r.writable)
		}
		one, err := recordOf(m, m.Key, m.Time)
		if err != nil {
			return prefix.OfTopic(topic, err)
		}
		byQueue[q] = append(byQueue[q], one)
		indexes[q] = append(indexes[q], i)
	}
	confirmed := make([]bool, len(msgs))
	var sending errgroup.Group
	sending.SetLimit(8)
	for q, records := range byQueue {
		sending.Go(func() error {
			n, err := b.tools.sendAll(ctx, q, records)
			for _, i := range indexes[q][:n] {
				confirmed[i] = true
			}
			return err
		})
	}
	if err := sending.Wait(); err != nil {
		return &broker.PartialError{Err: prefix.OfTopic(topic, err), Confirmed: confirmed}
	}
	return nil
}

// PublishInKeyOrder implements broker.KeyOrderPublisher. Publish sends one batch at a time to a queue, and stops at the first that fails.
func (b *Broker) PublishInKeyOrder(ctx context.Context, topic string, msgs []broker.Message) error {
	return b.Publish(ctx, topic, msgs)
}
