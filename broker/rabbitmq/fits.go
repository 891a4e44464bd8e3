package rabbitmq

import (
	"fmt"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// What a frame and each header in it take at least, beyond the headers' names and values.
const (
	frameOverhead  = 8 + 14 + 4 + 1
	headerOverhead = 1 + 1 + 4
)

// checkFits rejects a message that AMQP cannot carry. Sending it would end the connection, which looks like an outage.
// frameSize is the connection's, within which a message's headers and properties must fit.
func checkFits(routingKey string, p *amqp.Publishing, frameSize int) error {
	if len(routingKey) > maxName {
		return fmt.Errorf("%w: its routing key has %d bytes, and AMQP allows %d", broker.ErrRejected, len(routingKey), maxName)
	}
	size := frameOverhead
	if !p.Timestamp.IsZero() {
		size += 8
	}
	for _, property := range [...]string{p.ContentType, p.ContentEncoding, p.CorrelationId, p.ReplyTo, p.MessageId, p.Type, p.AppId} {
		if len(property) > maxName {
			return fmt.Errorf("%w: one of its properties has %d bytes, and AMQP allows %d", broker.ErrRejected, len(property), maxName)
		}
		if property != "" {
			size += 1 + len(property)
		}
	}
	for name, value := range p.Headers {
		if len(name) > maxName {
			return fmt.Errorf("%w: the name of a header has %d bytes, and AMQP allows %d", broker.ErrRejected, len(name), maxName)
		}
		if text, ok := value.(string); ok {
			size += headerOverhead + len(name) + len(text)
		}
	}
	if frameSize > 0 && size > frameSize {
		return fmt.Errorf("%w: its headers take %d bytes, and the connection's frames allow %d", broker.ErrRejected, size, frameSize)
	}
	return nil
}
