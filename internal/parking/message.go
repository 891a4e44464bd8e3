package parking

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/weir/weir/broker"
)

// messageFormat is the version of one message's bytes. It is apart from that of the record, so that a newer
// message holds up only its own key.
const messageFormat = 1

var errDamagedMessage = errors.New("its checksum or its bytes are wrong")

// A Copy is a message, and its place among the parked ones.
type Copy struct {
	Run     uint64
	Number  int64
	Lap     int64 // that of its Key when it was copied
	Message *broker.Message

	// Original is set for a Message that has been read with a corrected body, to that message as it is stored.
	Original *broker.Message
}

// Fingerprint returns a number by which a later delivery of a message is recognised, in the same Key.Lap. It
// is zero for a message with no id, since two of those can be alike in everything.
func Fingerprint(m *broker.Message, lap int64) uint64 {
	if m.ID == "" {
		return 0
	}
	var d xxhash.Digest
	d.ResetWithSeed(uint64(lap))
	var offset [8]byte
	binary.BigEndian.PutUint64(offset[:], uint64(m.Offset))
	_, _ = d.Write(offset[:])
	_, _ = d.WriteString(m.ID)
	_, _ = d.Write(m.Value)
	return d.Sum64()
}

// Edit gives a message a corrected body, and a header that says so.
func Edit(m *broker.Message, body []byte) {
	m.Value = bytes.Clone(body)
	m.Headers = slices.DeleteFunc(slices.Clone(m.Headers), func(h broker.Header) bool { return h.Name == broker.HeaderEdited })
	m.Headers = append(m.Headers, broker.Header{Name: broker.HeaderEdited, Value: []byte("true")})
}

// A packed is one message of a change, not yet decoded.
type packed struct {
	run         uint64
	number, lap int64
	fingerprint uint64
	payload     []byte
	checked
}

func (w *writer) packed(p packed) {
	start := len(w.data)
	w.id(p.run)
	w.numbers(p.number, p.lap)
	w.id(p.fingerprint)
	w.bytes(p.payload)
	w.checksum(start)
}

// unpack yields the messages of a change, as far as they can be told apart.
func unpack(data []byte) iter.Seq[packed] {
	return func(yield func(packed) bool) {
		r := reader{data: data}
		for len(r.data) > 0 {
			start := r.data
			p := packed{run: r.id(), number: r.number(), lap: r.number(), fingerprint: r.id(), payload: r.bytes()}
			p.checked = r.checksummed(start)
			if r.failed || !yield(p) {
				return
			}
		}
	}
}

// A Codec turns messages into bytes and back.
type Codec struct {
	// Typed is that of the driver's traits.
	Typed broker.TypedCodec

	// KeyIsReplaced says that a message's Key is from the user's field, and the broker's own is in BrokerKey.
	// It is the broker's own that is stored, and a decoded message has it as its Key.
	KeyIsReplaced bool
}

func (c Codec) encode(w *writer, m *broker.Message) {
	w.numbers(messageFormat, int64(m.Partition), m.Offset, m.Time.Unix(), int64(m.Time.Nanosecond()))
	w.text(m.Topic)
	w.text(m.ID)
	if c.KeyIsReplaced {
		w.bytes(m.BrokerKey)
	} else {
		w.bytes(m.Key)
	}
	w.bytes(m.Value)
	c.encodeHeaders(w, m.Headers)
	c.encodeHeaders(w, m.Properties)
}

func (c Codec) encodeHeaders(w *writer, headers []broker.Header) {
	w.numbers(int64(len(headers)))
	for _, h := range headers {
		w.text(h.Name)
		w.bytes(h.Value)
		var typed []byte
		if h.Typed != nil && c.Typed != nil {
			typed, _ = c.Typed.EncodeTyped(h.Typed) // after an error the header keeps its text
		}
		w.bytes(typed)
	}
}

// decode returns a message that shares the memory of p. It also shares usualTopic, if that is its topic.
func (c Codec) decode(p packed, usualTopic string) (m broker.Message, err error) {
	if !p.isIntact() {
		return m, errDamagedMessage
	}
	r := &reader{data: p.payload}
	if format := r.number(); format != messageFormat {
		return m, fmt.Errorf("it has format %d, which needs a newer weir", format)
	}
	m = broker.Message{Partition: int32(r.number()), Offset: r.number()}
	if at := time.Unix(r.number(), r.number()); !at.IsZero() {
		m.Time = at
	}
	m.Topic = usualTopic
	if topic := r.take(r.number()); string(topic) != usualTopic {
		m.Topic = string(topic)
	}
	m.ID = r.text()
	m.Key = r.bytes()
	m.Value = r.bytes()
	m.Headers = c.decodeHeaders(r)
	m.Properties = c.decodeHeaders(r)
	if r.failed {
		return broker.Message{}, errDamagedMessage
	}
	return m, nil
}

func (c Codec) decodeHeaders(r *reader) (headers []broker.Header) {
	for range r.count() {
		h := broker.Header{Name: r.text(), Value: r.bytes()}
		if typed := r.bytes(); typed != nil && c.Typed != nil {
			if value, err := c.Typed.DecodeTyped(typed); err == nil {
				h.Typed = value
			}
		}
		headers = append(headers, h)
	}
	return headers
}
