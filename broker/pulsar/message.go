package pulsar

import (
	"cmp"
	"encoding/hex"
	"slices"
	"strconv"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/flat"
)

// A message that has an ordering key has that for its Key, and both keys among its properties.
const (
	partitionKey = "partition-key"
	orderingKey  = "ordering-key"
)

// The other properties.
const (
	producerName   = "producer"
	replicatedFrom = "replicated-from"
	schemaVersion  = "schema-version"
)

var properties = []string{partitionKey, orderingKey, producerName, replicatedFrom, schemaVersion}

func offsetOf(id pulsar.MessageID) int64 { return position{id.LedgerID(), id.EntryID()}.offset() }

// An incoming is what weir reads of a pulsar.Message.
type incoming interface {
	ID() pulsar.MessageID
	Key() string
	OrderingKey() string
	Payload() []byte
	Properties() map[string]string
	PublishTime() time.Time
	EventTime() time.Time
	ProducerName() string
	GetReplicatedFrom() string
	SchemaVersion() []byte
}

func keyOf(in incoming) string { return cmp.Or(in.OrderingKey(), in.Key()) }

// messageOf converts a message of Pulsar's.
func messageOf(topic string, partition int32, in incoming) broker.Message {
	id := in.ID()
	published := in.PublishTime()
	m := broker.Message{Topic: topic, Partition: partition, Offset: offsetOf(id), Value: in.Payload(), Time: published}
	// A cluster never uses a ledger's id twice, but a new cluster starts again.
	text := strconv.AppendInt(make([]byte, 0, 48), id.LedgerID(), 10)
	text = strconv.AppendInt(append(text, ':'), id.EntryID(), 10)
	text = strconv.AppendInt(append(text, ':'), int64(max(0, id.BatchIdx())), 10)
	m.ID = string(strconv.AppendInt(append(text, '@'), published.UnixMilli(), 10))
	if key := keyOf(in); key != "" {
		m.Key = []byte(key)
	}
	if event := in.EventTime(); event.UnixMilli() > 0 {
		m.Time = event
	}
	add := func(name, value string) {
		if value != "" {
			m.Properties = append(m.Properties, broker.Header{Name: name, Value: []byte(value)})
		}
	}
	add(orderingKey, in.OrderingKey())
	if in.OrderingKey() != "" {
		add(partitionKey, in.Key())
	}
	add(producerName, in.ProducerName())
	add(replicatedFrom, in.GetReplicatedFrom())
	add(schemaVersion, hex.EncodeToString(in.SchemaVersion()))
	flat.Unpack(&m, in.Properties(), properties)
	broker.TakeEventID(&m)
	return m
}

// outgoing returns what to send for a message, with this key and event time, and more headers.
func outgoing(m *broker.Message, key []byte, stamp time.Time, more ...broker.Header) *pulsar.ProducerMessage {
	out := &pulsar.ProducerMessage{Payload: m.Value, Key: string(key), EventTime: stamp, Properties: map[string]string{}}
	if ordering, ok := m.Property(orderingKey); ok {
		own, _ := m.Property(partitionKey)
		out.OrderingKey = string(ordering)
		out.Key = string(own)
	}
	flat.Pack(out.Properties, slices.Concat(m.Headers, more), m.Properties, func(broker.Header) bool { return true })
	return out
}
