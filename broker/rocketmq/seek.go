package rocketmq

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker/ops"
)

// Locate implements ops.Seeker, by the time at which the broker stored each message.
func (b *Broker) Locate(ctx context.Context, topic string, t time.Time) (map[int32]int64, error) {
	r, err := b.tools.route(ctx, topic)
	offsets := map[int32]int64{}
	for i := 0; err == nil && i < len(r.readable); i++ {
		offsets[int32(i)], err = b.tools.locate(ctx, r.readable[i], t)
	}
	return offsets, prefix.OfTopic(topic, err)
}

// Seek implements ops.Seeker. It holds each queue's lease while it moves it.
func (b *Broker) Seek(ctx context.Context, group string, to []ops.Position) error {
	c := b.tools
	routes := map[string]route{}
	for _, p := range to {
		if _, known := routes[p.Topic]; known {
			continue
		}
		s, err := b.DescribeGroup(ctx, group, []string{p.Topic})
		if i := slices.IndexFunc(s.Consumers, func(c ops.Consumer) bool { return !c.Idle }); i >= 0 {
			return prefix.Add(fmt.Errorf("consumer %q of group %q has or asks for partitions; stop or drain it first", s.Consumers[i].ID, group))
		} else if err != nil {
			return err
		} else if len(s.Unreadable) > 0 { // the route would number the other queues wrongly
			return prefix.Add(fmt.Errorf("a seek needs all of a topic's brokers, and %s", s.Unreadable[0]))
		}
		r, err := c.route(ctx, p.Topic)
		routes[p.Topic] = r
		if err != nil {
			return prefix.OfTopic(p.Topic, err)
		}
	}
	for _, p := range to {
		queues := routes[p.Topic].readable
		if int(p.Partition) >= len(queues) {
			return prefix.OfTopic(p.Topic, fmt.Errorf("there is no partition %d", p.Partition))
		}
		if err := c.move(ctx, queues[p.Partition], group, p.Offset); err != nil {
			return prefix.OfTopic(p.Topic, fmt.Errorf("partition %d: %w", p.Partition, err))
		}
	}
	return nil
}

// move sets a group's offset on one queue.
func (c *client) move(ctx context.Context, q queue, group string, offset int64) error {
	var seen leaseView
	const atOnce = true
	if err := c.readLease(ctx, q, group, &seen, atOnce); err != nil {
		return err
	}
	// The broker ignores commits while it has an earlier reset that no pull has taken.
	if _, err := c.recordAt(ctx, q, group, offset); err != nil {
		return err
	}
	if seen.end == 0 { // no member of weir's has ever had it
		return c.commit(ctx, q, group, offset)
	}
	return c.moveLease(ctx, q, group, offset, seen)
}

// moveLease commits an offset under a lease of its own, and forgets what was finished beyond it.
func (c *client) moveLease(ctx context.Context, q queue, group string, offset int64, seen leaseView) error {
	moved := *seen.last
	moved.Progress = ""
	moved.Anchor = anchor{}
	moved.Master = q.address
	moved.Position = offset
	seen.last = &moved
	l, err := c.take(ctx, q, group, "weir-seek", defaultSession, seen)
	if err != nil {
		return err
	}
	defer l.unlock()
	return cmp.Or(c.commit(ctx, q, group, offset), l.release(ctx))
}
