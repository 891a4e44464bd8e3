package rocketmq

import (
	"context"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/tail"
	"github.com/weir/weir/broker/ops"
)

// Peek implements ops.Peeker. It pulls in the tools' group, and leaves out the messages that lack the URL's tags.
func (b *Broker) Peek(ctx context.Context, topic string, n int, each func([]broker.Message)) error {
	r, err := b.tools.route(ctx, topic)
	if err != nil {
		return prefix.OfTopic(topic, err)
	}
	for i, q := range r.readable {
		msgs, err := b.peekQueue(ctx, q, int32(i), n)
		if err != nil {
			return prefix.OfTopic(topic, err)
		}
		each(msgs)
	}
	return nil
}

// peekQueue returns the last n messages of a queue.
func (b *Broker) peekQueue(ctx context.Context, q queue, partition int32, n int) ([]broker.Message, error) {
	stored, err := b.tools.span(ctx, q)
	if err != nil {
		return nil, err
	}
	return tail.Read(n, stored.To-stored.From, func(back int64, add func(broker.Message)) error {
		return b.tools.scan(ctx, q, toolGroup, ops.Span{From: stored.To - back, To: stored.To}, func(r *record) error {
			if m := messageOf(q, partition, r); hasTag(&m, b.tags) {
				add(m)
			}
			return nil
		})
	})
}
