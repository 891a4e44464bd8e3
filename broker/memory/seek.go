package memory

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/progress"
)

// Locate implements ops.Seeker.
func (b *Broker) Locate(_ context.Context, topic string, t time.Time) (map[int32]int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	offsets := map[int32]int64{}
	for _, p := range b.topics[topic] {
		first := slices.IndexFunc(p.log, func(m broker.Message) bool { return !m.Time.Before(t) })
		if first < 0 {
			first = len(p.log)
		}
		offsets[p.index] = int64(first)
	}
	return offsets, nil
}

// Seek implements ops.Seeker.
func (b *Broker) Seek(_ context.Context, group string, to []ops.Position) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, m := range b.members {
		if m.sub.Group == group && !m.isIdle() {
			return fmt.Errorf("memory: a member of group %q has or asks for partitions; stop or drain it first", group)
		}
	}
	for _, p := range to {
		if p.Partition < 0 || int(p.Partition) >= len(b.topics[p.Topic]) {
			return fmt.Errorf("memory: partition %d of %q: %w", p.Partition, p.Topic, broker.ErrNoDestination)
		}
	}
	for _, p := range to {
		b.topics[p.Topic][p.Partition].groups[group] = &position{saved: progress.Snapshot{Position: p.Offset}}
	}
	return nil
}
