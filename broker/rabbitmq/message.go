package rabbitmq

import (
	"encoding/gob"
	"encoding/json"
	"fmt"
	"math/big"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// Headers in which a quorum queue counts a message's returns. They belong to
// the delivery, not to the message. The second is new in RabbitMQ 4.3.
const (
	deliveryCountHeader = "x-delivery-count"
	acquiredCountHeader = "x-acquired-count"
)

// The properties that show a handler the same.
const (
	redeliveredProperty   = "redelivered"
	deliveryCountProperty = "delivery-count"
)

// A message from a shard has that shard's number as a property. Its dead letter keeps it in a header, so that a replay
// finds the shard's retry queue.
const (
	shardProperty = "shard"
	shardHeader   = "weir-" + shardProperty
)

// returnsOf returns how often a quorum queue has had a message handed back.
func returnsOf(d *amqp.Delivery) int64 {
	if !d.Redelivered {
		return 0
	}
	delivered, _ := d.Headers[deliveryCountHeader].(int64)
	acquired, _ := d.Headers[acquiredCountHeader].(int64)
	return max(delivered, acquired)
}

// messageOf turns a delivery into a Message, with its headers sorted by name.
func messageOf(queue string, d *amqp.Delivery) broker.Message {
	m := broker.Message{
		Topic: queue, Offset: -1, Receipt: int64(d.DeliveryTag),
		ID: d.MessageId, Value: d.Body, Properties: propertiesOf(d),
	}
	if d.Timestamp.Unix() > 0 {
		m.Time = d.Timestamp
	}
	if ms, ok := d.Headers["timestamp_in_ms"].(int64); ok && ms > 0 {
		m.Time = time.UnixMilli(ms) // from the broker's timestamp interceptor
	}
	for name, value := range d.Headers {
		if text, plain := value.(string); plain {
			m.Headers = append(m.Headers, broker.Header{Name: name, Value: []byte(text)})
		} else if name != deliveryCountHeader && name != acquiredCountHeader {
			typed := field{value}
			m.Headers = append(m.Headers, broker.Header{Name: name, Value: []byte(typed.String()), Typed: typed})
		}
	}
	slices.SortFunc(m.Headers, func(a, b broker.Header) int { return strings.Compare(a.Name, b.Name) })
	return m
}

// propertiesOf returns those of a delivery's AMQP properties that are set, as text.
func propertiesOf(d *amqp.Delivery) []broker.Header {
	number := func(n int64) string {
		if n <= 0 {
			return ""
		}
		return strconv.FormatInt(n, 10)
	}
	redelivered := ""
	if d.Redelivered {
		redelivered = "true"
	}
	all := [...]struct{ name, value string }{
		{broker.RoutingKey, d.RoutingKey},
		{"exchange", d.Exchange},
		{broker.ContentType, d.ContentType},
		{broker.ContentEncoding, d.ContentEncoding},
		{"delivery-mode", number(int64(d.DeliveryMode))},
		{"priority", number(int64(d.Priority))},
		{"correlation-id", d.CorrelationId},
		{"reply-to", d.ReplyTo},
		{"expiration", d.Expiration},
		{"message-id", d.MessageId},
		{"timestamp", number(d.Timestamp.Unix())},
		{"type", d.Type},
		{"user-id", d.UserId},
		{"app-id", d.AppId},
		{redeliveredProperty, redelivered},
		{deliveryCountProperty, number(returnsOf(d))},
	}

	// All values share one allocation.
	count, size := 0, 0
	for _, p := range all {
		if p.value != "" {
			count++
			size += len(p.value)
		}
	}
	properties, text := make([]broker.Header, 0, count), make([]byte, 0, size)
	for _, p := range all {
		if p.value != "" {
			text = append(text, p.value...)
			properties = append(properties, broker.Header{Name: p.name, Value: slices.Clip(text[len(text)-len(p.value):])})
		}
	}
	return properties
}

// publishingOf returns a persistent copy of m. What would make the broker
// expire, reroute or refuse the copy is carried in "weir-" headers instead.
func publishingOf(m *broker.Message) amqp.Publishing {
	p := amqp.Publishing{Headers: amqp.Table{}, Body: m.Value, DeliveryMode: amqp.Persistent, MessageId: m.ID, Timestamp: m.Time}
	for _, h := range m.Headers {
		name := h.Name
		if name == "CC" || name == "BCC" {
			name = "weir-" + strings.ToLower(name)
		}
		if typed, ok := h.Typed.(field); ok {
			p.Headers[name] = typed.Value
		} else {
			p.Headers[name] = string(h.Value)
		}
	}
	if m.Key != nil {
		p.Headers["weir-key"] = string(m.Key)
	}

	for _, property := range m.Properties {
		text := string(property.Value)
		n, _ := strconv.ParseInt(text, 10, 64)
		switch property.Name {
		case broker.ContentType:
			p.ContentType = text
		case broker.ContentEncoding:
			p.ContentEncoding = text
		case "priority":
			p.Priority = uint8(n)
		case "correlation-id":
			p.CorrelationId = text
		case "reply-to":
			p.ReplyTo = text
		case "message-id":
			p.MessageId = text
		case "timestamp":
			p.Timestamp = time.Unix(n, 0)
		case "type":
			p.Type = text
		case "app-id":
			p.AppId = text
		case "delivery-mode":
			if n != int64(amqp.Persistent) {
				p.Headers["weir-delivery-mode"] = text
			}
		case redeliveredProperty, deliveryCountProperty:
		default:
			p.Headers["weir-"+property.Name] = text
		}
	}
	return p
}

// A field is a header's value of any of AMQP's types, as the client gives it.
type field struct{ Value any }

// A replay that does not fit in memory sorts its messages on disk.
func init() {
	for _, kind := range []field{{field{}}, {amqp.Table{}}, {[]any{}}, {amqp.Decimal{}}, {time.Time{}}} {
		gob.Register(kind.Value)
	}
}

func (f field) String() string {
	switch v := f.Value.(type) {
	case nil:
		return ""
	case []byte:
		return string(v)
	case time.Time:
		return v.UTC().Format(time.RFC3339)
	case amqp.Decimal:
		scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(v.Scale)), nil)
		return new(big.Rat).SetFrac(big.NewInt(int64(v.Value)), scale).FloatString(int(v.Scale))
	}
	if text, err := json.Marshal(f.Value); err == nil {
		return string(text)
	}
	return fmt.Sprint(f.Value) // JSON has no NaN
}
