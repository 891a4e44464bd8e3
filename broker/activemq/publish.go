package activemq

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
)

// publishWindow is how many messages are on their way at once.
const publishWindow = 500

// Publish implements broker.Broker. Where the broker does not say whether a queue exists, it may create it.
func (b *Broker) Publish(ctx context.Context, queue string, msgs []broker.Message) error {
	confirmed, err := b.publish(ctx, queue, msgs)
	return broker.FailedAfter(confirmed, prefix.OfQueue(queue, err))
}

// publish is Publish, and also returns how many of the first messages are confirmed.
func (b *Broker) publish(ctx context.Context, queue string, msgs []broker.Message) (confirmed int, err error) {
	out := make([]*amqp.Message, len(msgs))
	for i := range msgs {
		if out[i], err = outgoing(&msgs[i]); err != nil {
			return 0, err
		}
	}
	return b.sendTo(ctx, queue, out)
}

// sendTo sends messages to a queue, and returns how many of the first are confirmed. With none, it shows
// whether the queue can be sent to.
func (b *Broker) sendTo(ctx context.Context, queue string, out []*amqp.Message) (confirmed int, err error) {
	to, err := b.locate(ctx, queue)
	if err != nil {
		return 0, err
	}
	err = b.publishing.use(ctx, func(c *connection) error {
		sender, err := c.sender(ctx, to)
		if err != nil {
			return err
		}
		defer func() { _ = sender.Close(ctx) }() // each message has its own outcome
		confirmed, err = send(ctx, sender, out...)
		return err
	})
	return confirmed, err
}

// send sends msgs in order, and returns how many of the first the broker has accepted. The client's own Send
// would also take a released message for sent.
func send(ctx context.Context, sender *amqp.Sender, msgs ...*amqp.Message) (confirmed int, err error) {
	for window := range slices.Chunk(msgs, publishWindow) {
		receipts := make([]amqp.SendReceipt, len(window))
		for i, m := range window {
			if receipts[i], err = sender.SendWithReceipt(ctx, m, nil); err != nil {
				return confirmed, err
			}
		}
		for _, receipt := range receipts {
			state, err := receipt.Wait(ctx)
			if rejected, ok := state.(*amqp.StateRejected); ok && rejected.Error != nil {
				err = fmt.Errorf("%w: %w", broker.ErrRejected, rejected.Error)
			} else if _, accepted := state.(*amqp.StateAccepted); err == nil && !accepted {
				err = fmt.Errorf("the broker did not accept a message (%v)", state)
			}
			if err != nil {
				return confirmed, err
			}
			confirmed++
		}
	}
	return confirmed, nil
}

// Ensure implements broker.Broker.
func (b *Broker) Ensure(ctx context.Context, d broker.Destination) error {
	if _, err := b.queueStats(ctx, d.Name); err == nil {
		return nil
	}
	err := b.withManagement(ctx, func(ctx context.Context, c *connection) error {
		if c.classic {
			return errors.ErrUnsupported
		}
		// A queue that Artemis creates for a link may be deleted once it is idle, or not be made at all.
		const ignoreIfExists = true
		_, err := c.manage(ctx, "createQueue", asQueueConfig(d.Name), ignoreIfExists)
		return err
	})
	if err == nil {
		return nil
	}
	return prefix.OfQueue(d.Name, b.autoCreate(ctx, queueAt(d.Name)))
}

// autoCreate has the broker create an address, if its settings allow that.
func (b *Broker) autoCreate(ctx context.Context, a address) error {
	return b.publishing.use(ctx, func(c *connection) error {
		sender, err := c.sender(ctx, a)
		if err != nil {
			return err
		}
		return sender.Close(ctx)
	})
}

// asQueueConfig returns Artemis's settings for a durable queue that is never deleted by itself.
func asQueueConfig(name string) string {
	return string(asJSON(map[string]string{
		"name": name, "address": name, "routing-type": "ANYCAST", "durable": "true", "auto-create-address": "true",
		"auto-delete": "false", "purge-on-no-consumers": "false", "ring-size": "-1", "group-rebalance": "false", "group-buckets": "-1",
	}))
}

// Remove implements ops.Remover. Over AMQP, Classic cannot delete a queue.
func (b *Broker) Remove(ctx context.Context, queue, group string) error {
	return prefix.Add(b.withManagement(ctx, func(ctx context.Context, c *connection) error {
		if c.classic {
			return errors.New("ActiveMQ Classic deletes a queue only through its console")
		}
		names := []string{queue, b.lockName(queue, readerLock), b.lockName(queue, orderLock), b.helperName(queue, broker.RoleShelf)}
		names = append(names, b.helperName(queue, broker.RoleRetry), b.parkedName(queue, orderedNumber))
		for _, role := range []broker.Role{broker.RoleCommands, broker.RoleHistory, broker.RoleHeartbeats, broker.RoleSummaries} {
			names = append(names, b.helperName(group, role))
		}
		const withQueues = true
		for _, name := range names {
			_, _ = c.manage(ctx, "deleteAddress", name, withQueues) // it may never have been made
		}
		for n := 1; ; n++ {
			_, _ = c.manage(ctx, "deleteAddress", b.parkedName(queue, n), withQueues) // likewise
			if _, err := c.manage(ctx, "deleteAddress", b.numberedLock(queue, n), withQueues); err != nil {
				return ctx.Err()
			}
		}
	}))
}
