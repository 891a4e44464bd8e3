package activemq

import (
	"context"
	"fmt"

	"github.com/weir/weir/broker"
)

// Peek implements ops.Peeker. It browses, and so shows at most browseLimit messages.
func (b *Broker) Peek(ctx context.Context, queue string, n int, each func([]broker.Message)) error {
	state, err := b.queueStats(ctx, queue)
	if lacksManagement(err) {
		err = fmt.Errorf("browsing creates a queue that is missing, and weir cannot tell whether this one exists: %w", err)
	}
	if err != nil {
		return prefix.OfQueue(queue, err)
	}
	var msgs []broker.Message
	err = b.asking.use(ctx, func(c *connection) error {
		shown, err := c.browseFirst(ctx, state.addressOf(queue), min(n, browseLimit), state.messages-state.delivering)
		msgs = nil
		for _, in := range shown {
			msgs = append(msgs, messageOf(queue, in))
		}
		return err
	})
	if err != nil {
		return prefix.OfQueue(queue, err)
	}
	each(msgs)
	return nil
}
