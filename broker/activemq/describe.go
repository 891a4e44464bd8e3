package activemq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
)

// statsOrCount is queueStats, but without management it counts what a browser sees. If that may not be all, it
// also returns an error that says so.
func (b *Broker) statsOrCount(ctx context.Context, queue string) (queueState, error) {
	state, unavailable := b.queueStats(ctx, queue)
	if !lacksManagement(unavailable) {
		return state, unavailable
	}
	err := b.asking.use(ctx, func(c *connection) error {
		msgs, err := c.browse(ctx, queue, 0)
		state.messages = int64(len(msgs))
		return err
	})
	if err == nil && state.messages >= browseLimit/2 { // Classic's own page may be half of that
		err = fmt.Errorf("it has at least %d messages, and %w", state.messages, unavailable)
	}
	return state, err
}

// Groups implements ops.GroupDescriber. ActiveMQ has none.
func (b *Broker) Groups(context.Context) ([]string, error) { return nil, nil }

// DescribeGroup implements ops.GroupDescriber. With no topics, it takes the group's name for a queue's.
func (b *Broker) DescribeGroup(ctx context.Context, group string, queues []string) (s ops.GroupDescription, err error) {
	if len(queues) == 0 {
		queues = []string{group}
	}
	consumers := 0
	for _, queue := range queues {
		state, err := b.queueStats(ctx, queue)
		part := ops.PartitionLag{Topic: queue, Position: -1, Through: -1, Unacknowledged: &state.delivering}
		if lacksManagement(err) {
			s.Unknown = append(s.Unknown, fmt.Sprintf("the lag of %q beyond a few hundred, and its other consumers: %v", queue, err))
			state, err = b.statsOrCount(ctx, queue)
			part.Unacknowledged = nil
		}
		if errors.Is(err, broker.ErrNoDestination) {
			s.Missing = append(s.Missing, queue)
			continue
		}
		if err != nil && !lacksManagement(err) {
			return s, prefix.OfQueue(queue, err)
		}
		shelved, _ := b.queueStats(ctx, b.helperName(queue, broker.RoleShelf)) // most queues have none
		replays := b.waitingReplays(ctx, queue)
		state.messages += shelved.messages + replays.messages
		state.delivering += shelved.delivering + replays.delivering
		part.Replays = replays.waiting()
		part.Lag = state.waiting()
		s.Parts = append(s.Parts, part)
		consumers = max(consumers, state.consumers)
	}
	s.Consumers = slices.Repeat([]ops.Consumer{{}}, consumers)
	return s, nil
}
