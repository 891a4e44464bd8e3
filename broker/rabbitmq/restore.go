package rabbitmq

import (
	"maps"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// isReplay reports whether a delivery is a replayed dead letter. It must have come the way that weir sends those, so
// that a producer's headers cannot pose as properties.
func (q *queue) isReplay(d *amqp.Delivery) bool {
	_, replayed := d.Headers[broker.HeaderReplays]
	return replayed && (d.Exchange == "" || d.Exchange == q.broker.names.routing(q.topic.Name, inletRole))
}

// restored undoes publishingOf, and returns the delivery as the original was.
func restored(d amqp.Delivery) *amqp.Delivery {
	d.Headers = maps.Clone(d.Headers)
	take := func(name string, into *string) {
		if text, ok := d.Headers["weir-"+name].(string); ok {
			*into = text
			delete(d.Headers, "weir-"+name)
		}
	}
	if _, copied := d.Headers["weir-exchange"]; copied || d.Headers["weir-routing-key"] != nil {
		d.Exchange = ""
		d.RoutingKey = ""
	}
	mode := ""
	take("exchange", &d.Exchange)
	take(broker.RoutingKey, &d.RoutingKey)
	take("expiration", &d.Expiration)
	take("user-id", &d.UserId)
	take("delivery-mode", &mode)
	if n, err := strconv.ParseUint(mode, 10, 8); err == nil {
		d.DeliveryMode = uint8(n)
	}
	for _, name := range routingHeaders {
		if value, ok := d.Headers["weir-"+strings.ToLower(name)]; ok {
			d.Headers[name] = value
			delete(d.Headers, "weir-"+strings.ToLower(name))
		}
	}
	delete(d.Headers, copyHeader)
	return &d
}

// deadLetterOf turns a delivery into a dead letter. For a message that the broker itself gave up on, as for its TTL, it
// fills weir's headers from the broker's x-death.
func (r *deadLetterReader) deadLetterOf(delivery amqp.Delivery) broker.Message {
	d := restored(delivery)
	d.Redelivered = false
	deaths, _ := d.Headers["x-death"].([]any)
	if _, ours := d.Headers[broker.HeaderFormat]; ours || len(deaths) == 0 {
		return messageOf(r.queue, d)
	}
	last, _ := deaths[0].(amqp.Table)
	reason, _ := last["reason"].(string)
	d.Headers[broker.HeaderReason] = reason
	d.Headers[broker.HeaderError] = "RabbitMQ dead-lettered it: " + reason
	if source, ok := last["queue"].(string); ok {
		topic := r.topicOf(source)
		d.Headers[broker.HeaderTopic] = topic
		if number, isShard := r.broker.names.shardOf(topic, source); isShard {
			d.Headers[shardHeader] = number
		}
	}
	if at, ok := last["time"].(time.Time); ok {
		d.Headers[broker.HeaderFailedAt] = at.UTC().Format(time.RFC3339)
	}
	if keys, _ := last["routing-keys"].([]any); len(keys) > 0 && d.Headers[broker.HeaderReplays] == nil {
		d.Exchange, _ = last["exchange"].(string)
		d.RoutingKey, _ = keys[0].(string)
	}
	return messageOf(r.queue, d)
}
