package broker

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"
)

// A Message is one message, with all that the broker knows of it.
type Message struct {
	// Topic is the topic or queue that it was read from.
	Topic string

	// Partition and Offset are its place in a log; on Pulsar the messages of a producer's batch share one. On a queue Offset is -1, and Partition
	// is 0 or the number of a shard or side queue.
	Partition int32
	Offset    int64

	// ID is the same on every delivery, and no other message has it. It is
	// empty where neither the broker nor Config.ID gives one.
	ID string

	// Key is what the message is ordered by: the broker's own key, or the
	// result of Config.Key.
	Key []byte

	// BrokerKey is the broker's own key when Config.Key has replaced it.
	BrokerKey []byte

	Value []byte

	// Headers are the producer's own. A name may occur more than once.
	Headers []Header

	// Properties are the fields that the broker defines, such as an AMQP
	// message's "routing-key" and "correlation-id".
	Properties []Header

	// Time is the message's timestamp, or zero if it has none.
	Time time.Time

	// Attempt is 1 when the handler first sees the message under a claim, and
	// rises with each failure that is counted.
	Attempt int

	// Receipt is the number by which the driver settles this delivery. It means
	// nothing to a handler.
	Receipt int64
}

// A Header is a named value.
type Header struct {
	Name  string
	Value []byte

	// Typed is the value in the broker's own type where that is more than text,
	// such as an AMQP integer or table; Value is then its text. It lets the
	// driver publish an exact copy, and is registered with encoding/gob.
	Typed fmt.Stringer
}

// Names of properties that mean the same on every broker that has them.
const (
	ContentType     = "content-type"
	ContentEncoding = "content-encoding"
	RoutingKey      = "routing-key"
)

// Header returns the value of the last header called name. Letter case matters
// only when several headers differ in nothing else.
func (m *Message) Header(name string) ([]byte, bool) { return lookup(m.Headers, name) }

// Property returns the value of the property called name.
func (m *Message) Property(name string) ([]byte, bool) { return lookup(m.Properties, name) }

func lookup(headers []Header, name string) (value []byte, found bool) {
	for _, h := range slices.Backward(headers) {
		if h.Name == name {
			return h.Value, true
		}
		if !found && strings.EqualFold(h.Name, name) {
			value, found = h.Value, true
		}
	}
	return value, found
}

// Clone returns a copy that shares no bytes with m.
func (m *Message) Clone() Message {
	c := *m
	c.ID = strings.Clone(m.ID)
	c.Key = bytes.Clone(m.Key)
	c.BrokerKey = bytes.Clone(m.BrokerKey)
	c.Value = bytes.Clone(m.Value)
	c.Headers = cloneHeaders(m.Headers)
	c.Properties = cloneHeaders(m.Properties)
	return c
}

func cloneHeaders(headers []Header) []Header {
	c := slices.Clone(headers)
	for i := range c {
		c[i].Name = strings.Clone(c[i].Name)
		c[i].Value = bytes.Clone(c[i].Value)
	}
	return c
}

// What a buffered message and each of its headers cost beyond their bytes.
const (
	messageOverhead = 768
	headerOverhead  = 64
)

// Size is about how much memory m takes while it is buffered.
func (m *Message) Size() int {
	n := messageOverhead + len(m.ID) + len(m.Key) + len(m.BrokerKey) + len(m.Value)
	for i := range m.Headers {
		n += headerOverhead + len(m.Headers[i].Name) + len(m.Headers[i].Value)
	}
	for i := range m.Properties {
		n += headerOverhead + len(m.Properties[i].Value)
	}
	return n
}
