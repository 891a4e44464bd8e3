package memory

import (
	"context"
	"fmt"

	"github.com/weir/weir/broker"
)

// Peek implements ops.Peeker.
func (b *Broker) Peek(_ context.Context, topic string, n int, each func([]broker.Message)) error {
	b.mu.Lock()
	var tails [][]broker.Message
	for _, p := range b.topics[topic] {
		var last []broker.Message
		for _, m := range p.log[max(0, len(p.log)-n):] {
			last = append(last, m.Clone())
		}
		tails = append(tails, last)
	}
	b.mu.Unlock()
	if tails == nil {
		return fmt.Errorf("memory: peeking at %q: %w", topic, broker.ErrNoDestination)
	}
	for _, last := range tails {
		each(last)
	}
	return nil
}
