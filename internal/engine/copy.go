package engine

import (
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/sched"
)

// A message is its handler's to keep and to change, and yet a retry and a dead
// letter must be the original. Two copies see to that.
//
// On arrival the message is copied out of the driver's buffer, which may be
// megabytes that one kept key would pin. The handler gets that copy. While it
// runs, a backup is held in memory that is used again and again, and after a
// failure the message is made anew from it.

// An arena hands out byte slices and headers from a few larger allocations.
type arena struct {
	bytes   []byte
	headers []broker.Header
}

// copyMessage makes dst a copy of src that shares nothing a handler could change.
func (a *arena) copyMessage(dst, src *broker.Message) {
	m := *src // built on the stack, since each pointer that is written to the heap costs the collector
	m.Key = a.copyBytes(src.Key)
	m.Value = a.copyBytes(src.Value)
	if src.BrokerKey != nil {
		m.BrokerKey = a.copyBytes(src.BrokerKey)
	}
	if src.Headers != nil || src.Properties != nil {
		m.Headers = a.copyHeaders(src.Headers)
		m.Properties = a.copyHeaders(src.Properties)
	}
	*dst = m
}

// copyBytes returns a copy of b. It keeps nil apart from empty, since on Kafka the first is a tombstone.
func (a *arena) copyBytes(b []byte) []byte {
	if b == nil {
		return nil
	}
	if len(b) == 0 {
		return []byte{}
	}
	start := len(a.bytes)
	a.bytes = append(a.bytes, b...)
	return a.bytes[start:len(a.bytes):len(a.bytes)]
}

func (a *arena) copyHeaders(headers []broker.Header) []broker.Header {
	if len(headers) == 0 {
		return nil
	}
	start := len(a.headers)
	for _, h := range headers {
		a.headers = append(a.headers, broker.Header{Name: h.Name, Value: a.copyBytes(h.Value), Typed: h.Typed})
	}
	return a.headers[start:len(a.headers):len(a.headers)]
}

// extent returns how many bytes and headers a copy of m takes from an arena.
func extent(m *broker.Message) (bytes, headers int) {
	bytes = len(m.Key) + len(m.BrokerKey) + len(m.Value)
	for i := range m.Headers {
		bytes += len(m.Headers[i].Value)
	}
	for i := range m.Properties {
		bytes += len(m.Properties[i].Value)
	}
	return bytes, len(m.Headers) + len(m.Properties)
}

// A slab is some messages that are copied into the same allocations. Its size is the most that one kept
// message pins, unless that is larger itself.
const (
	slabMessages = 64
	slabBytes    = 30 << 10
)

// copySlab copies the first of msgs, and as many more as fit in a slab.
func copySlab(msgs []broker.Message) []broker.Message {
	var n, bytes, headers int
	for ; n < min(len(msgs), slabMessages); n++ {
		b, h := extent(&msgs[n])
		if n > 0 && bytes+b > slabBytes {
			break
		}
		bytes += b
		headers += h
	}
	a := arena{make([]byte, 0, bytes), make([]broker.Header, 0, headers)}
	slab := make([]broker.Message, n)
	for i := range slab {
		a.copyMessage(&slab[i], &msgs[i])
	}
	return slab
}

// copyEncoded copies the original bytes of a slab's messages.
func copyEncoded(all []sched.Encoded) []sched.Encoded {
	var bytes, headers int
	for i := range all {
		enc := &all[i]
		b, h := extent(&broker.Message{Key: enc.Key, BrokerKey: enc.BrokerKey, Value: enc.Value, Properties: enc.Properties})
		bytes += b
		headers += h
	}
	a := arena{make([]byte, 0, bytes), make([]broker.Header, 0, headers)}
	copies := make([]sched.Encoded, len(all))
	for i := range all {
		enc := &all[i]
		copies[i] = sched.Encoded{
			Key: a.copyBytes(enc.Key), BrokerKey: a.copyBytes(enc.BrokerKey), Value: a.copyBytes(enc.Value),
			Properties: a.copyHeaders(enc.Properties), Lane: enc.Lane,
		}
	}
	return copies
}

// A backup holds the originals of the messages that a handler has.
type backup struct {
	arena
	msgs []broker.Message
}

func (b *backup) add(m *broker.Message) {
	n := len(b.msgs)
	if n == cap(b.msgs) {
		b.msgs = append(b.msgs, broker.Message{})
	}
	b.msgs = b.msgs[:n+1]
	b.copyMessage(&b.msgs[n], m)
}

// maxIdleBackup is the most bytes that a worker keeps between jobs.
const maxIdleBackup = 8 << 10

// reset empties the backup, and keeps its memory unless that is large.
func (b *backup) reset() {
	if cap(b.bytes) > maxIdleBackup {
		*b = backup{}
	}
	b.msgs = b.msgs[:0]
	b.bytes = b.bytes[:0]
	b.headers = b.headers[:0]
}
