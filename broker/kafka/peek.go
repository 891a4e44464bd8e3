package kafka

import (
	"context"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/tail"
)

// Peek implements ops.Peeker. It fetches outside any group.
func (b *Broker) Peek(ctx context.Context, topic string, n int, each func([]broker.Message)) error {
	client, err := b.client(ctx, false)
	if err != nil {
		return prefix.Add(err)
	}
	log, err := openLog(ctx, client, topic)
	if err != nil {
		return prefix.Add(err)
	}
	spans, err := spansOf(ctx, client, topic)
	if err != nil {
		return prefix.Add(log.explain(err))
	}
	for partition := range int32(len(log.leaders)) {
		stored := spans[partitionID{topic, partition}]
		msgs, err := tail.Read(n, stored.to-stored.from, func(back int64, add func(broker.Message)) error {
			return log.peek(ctx, partition, span{stored.to - back, stored.to}, add)
		})
		if err != nil {
			return prefix.Add(err)
		}
		each(msgs)
	}
	return nil
}

// peek calls add for the committed records of a span. Unlike scan, it stops at a transaction that is open.
func (l *topicLog) peek(ctx context.Context, partition int32, s span, add func(broker.Message)) error {
	for s.from < s.to {
		records, next, err := l.read(ctx, partition, s.from)
		if err != nil || next == s.from {
			return err
		}
		for _, r := range records {
			add(messageOf(r, ""))
		}
		s.from = next
	}
	return nil
}
