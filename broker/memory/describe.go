package memory

import (
	"context"
	"maps"
	"slices"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/progress"
)

// DescribeGroup implements ops.GroupDescriber.
func (b *Broker) DescribeGroup(_ context.Context, group string, topics []string) (ops.GroupDescription, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var s ops.GroupDescription
	for _, m := range b.members {
		if m.sub.Group == group {
			s.Consumers = append(s.Consumers, ops.Consumer{ID: m.sub.Member, Weir: true, Idle: m.isIdle()})
		}
	}
	if len(topics) == 0 {
		topics = b.topicsOf(group)
	}
	for _, topic := range slices.Sorted(slices.Values(topics)) {
		if b.topics[topic] == nil {
			s.Missing = append(s.Missing, topic)
		}
		for _, p := range b.topics[topic] {
			s.Parts = append(s.Parts, p.lagOf(group))
		}
	}
	return s, nil
}

// Groups implements ops.GroupDescriber.
func (b *Broker) Groups(context.Context) ([]string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var groups []string
	for _, partitions := range b.topics {
		groups = slices.AppendSeq(groups, maps.Keys(partitions[0].groups))
	}
	slices.Sort(groups)
	return slices.Compact(groups), nil
}

// topicsOf returns the topics on which a group has a position. It needs the lock.
func (b *Broker) topicsOf(group string) (topics []string) {
	for topic, partitions := range b.topics {
		if partitions[0].groups[group] != nil {
			topics = append(topics, topic)
		}
	}
	return topics
}

// isIdle reports whether the member has no claim and asks for none.
func (m *member) isIdle() bool {
	for _, weight := range m.weights {
		if weight > 0 {
			return false
		}
	}
	return len(m.claims) == 0
}

// lagOf returns how far a group has come in the partition. It needs the lock.
func (p *partition) lagOf(group string) ops.PartitionLag {
	end := int64(len(p.log))
	part := ops.PartitionLag{Topic: p.topic, Partition: p.index, End: end, Lag: end, Position: -1, Through: -1}
	pos := p.groups[group]
	if pos == nil {
		return part
	}
	done := pos.saved
	if pos.owner != nil {
		done = pos.owner.ledger.Snapshot()
		part.Owner = pos.owner.member.sub.Member
	}
	part.Position = done.Position
	part.Through = done.Through
	part.Unfinished = done.Unfinished
	part.Lag = progress.NewLedger(done).Unread(end)
	return part
}
