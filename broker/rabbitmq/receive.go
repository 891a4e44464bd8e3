package rabbitmq

import (
	"context"
	"errors"
	"slices"

	amqp "github.com/rabbitmq/amqp091-go"
)

// deliverSize is the most messages that are handed over together.
const deliverSize = 256

var errCancelled = errors.New("the broker cancelled the consumer; the queue was deleted, or its node is down")

// gatherArrived appends d, and whatever else has already arrived.
func gatherArrived(into []amqp.Delivery, d amqp.Delivery, deliveries <-chan amqp.Delivery) []amqp.Delivery {
	for ok := true; ok; {
		if into = append(into, d); len(into) == deliverSize {
			break
		}
		select {
		case d, ok = <-deliveries:
		default:
			ok = false
		}
	}
	return into
}

func (c *claim) receiveFirst(ctx context.Context, w *window, d amqp.Delivery, ok bool) error {
	if !ok {
		return errCancelled
	}
	c.inbox = gatherArrived(c.inbox[:0], d, w.deliveries)
	defer clear(c.inbox)
	return c.receive(ctx, w, c.inbox)
}

func (c *claim) receive(ctx context.Context, w *window, deliveries []amqp.Delivery) error {
	var worn []amqp.Delivery
	for i := range deliveries {
		d := &deliveries[i]
		w.received(d.DeliveryTag)
		if w != c.shelf && !c.queue.sub.Ordered && c.needsShelf(d) {
			worn = append(worn, *d)
		} else if len(worn) > 0 {
			deliveries[i-len(worn)] = *d
		}
	}
	c.deliver(w, deliveries[:len(deliveries)-len(worn)])

	if len(worn) == 0 {
		return nil
	}
	moved, err := c.shelve(ctx, w, worn)
	if !moved && err == nil {
		c.deliver(w, worn)
	}
	return err
}

func (c *claim) deliver(from *window, deliveries []amqp.Delivery) {
	for chunk := range slices.Chunk(deliveries, deliverSize) {
		msgs := c.msgs[:0]
		for i := range chunk {
			if from == c.shelf {
				unshelve(&chunk[i])
			}
			if c.queue.isReplay(&chunk[i]) {
				chunk[i] = *restored(chunk[i])
			}
			chunk[i].DeliveryTag += uint64(from.receipts)
			if from != c.shelf {
				c.watchWear(&chunk[i])
			}
			msgs = append(msgs, messageOf(c.queue.topic.Name, &chunk[i]))
			msgs[i].Partition = c.queue.partition
		}
		c.Deliver(msgs)
		clear(msgs)
		c.msgs = msgs
		c.delivered.Store(true)
	}
}
