package memory

import (
	"context"
	"slices"

	"github.com/weir/weir/broker"
)

// This file has what the driver does under Subscription.Merge.

// checkPartitionCounts returns an error if the member merges topics that all exist, and differ in their partition counts. It needs the lock.
func (m *member) checkPartitionCounts() error {
	partitionsOf := func(topic string) int { return len(m.broker.topics[topic]) }
	if !m.sub.Merge || slices.ContainsFunc(m.sub.Topics, func(t broker.Topic) bool { return partitionsOf(t.Name) == 0 }) {
		return nil
	}
	return broker.CheckCoPartitioned(m.sub.Topics, partitionsOf)
}

// weightOn returns the member's weight on a topic. Merged topics have one weight, so that they are assigned alike. It needs the lock.
func (m *member) weightOn(topic string) float64 {
	weight := m.weights[topic]
	if m.sub.Merge {
		for _, other := range m.weights {
			weight = min(weight, other)
		}
	}
	return weight
}

// reportReached returns a function that tells the Consumer how far the claim has read, or nil if that is no news. It needs the lock.
func (c *claim) reportReached() func() {
	next, end := c.ledger.Next(), int64(len(c.partition.log))
	if !c.member.sub.Merge || next == c.reached {
		return nil
	}
	c.reached = next
	return func() { c.Claim.(broker.MergeClaim).Reached(next, end) }
}

// End implements broker.MergeSource.
func (c *claim) End(context.Context) (int64, error) {
	b := c.member.broker
	b.mu.Lock()
	defer b.mu.Unlock()
	return int64(len(c.partition.log)), nil
}
