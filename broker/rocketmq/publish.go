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
	}
	var sending errgroup.Group
	sending.SetLimit(8)
	for q, records := range byQueue {
		sending.Go(func() error {
			_, err := b.tools.sendAll(ctx, q, records)
			return err
		})
	}
	return prefix.OfTopic(topic, sending.Wait())
}
