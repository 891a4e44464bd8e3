package rabbitmq

import (
	"context"

	amqp "github.com/rabbitmq/amqp091-go"
)

// AMQP cannot ask where a stream or a queue ends, and counts can be behind. So a reader that must have all
// publishes a sentinel, a message with no body, and reads until that comes. docs/reference/formats.md describes it.
const sentinelType = "weir-sentinel"

// publishSentinel returns once the broker has stored a sentinel. That works under an alarm, as publishEmpty does.
func (b *Broker) publishSentinel(ctx context.Context, queue, id string, headers amqp.Table) error {
	return b.publishAlone(ctx, queue, amqp.Publishing{Type: sentinelType, MessageId: id, Headers: headers, DeliveryMode: amqp.Persistent})
}
