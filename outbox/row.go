package outbox

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/weir/weir/broker"
)

// maxEventBytes is the most bytes in an event's body. The row may have twice as many, in hexadecimal.
const (
	maxEventBytes = 16 << 20
	maxRowBytes   = 2*maxEventBytes + 1<<20
)

// A row is an event as the relay has read it.
type row struct {
	seq           int64
	id, topic     string
	key           []byte
	body, headers []byte // nil until they are loaded
	size          int64  // of the body and headers, as they are stored
	lane          int64
	held          int64 // its lane if it is marked as held, and otherwise zero

	// What has become of it. With neither, it has not been sent, or the broker has not answered.
	confirmed bool
	refusal   error
}

// laneOf returns the number of an event's lane, which is above zero. An event without a key has a lane to itself.
func laneOf(key []byte, id string) int64 {
	if len(key) == 0 {
		key = []byte(id)
	}
	sum := sha256.Sum256(key)
	return int64(binary.BigEndian.Uint64(sum[:])>>1 | 1)
}

// message returns the message to publish for r, or says why there is none.
func (r *row) message(traits *broker.Traits) (broker.Message, error) {
	if r.size > maxRowBytes || len(r.body) > maxEventBytes {
		return broker.Message{}, errors.New("it is larger than the relay's limit of 16 MiB")
	}
	headers, err := parseHeaders(r.headers)
	if err != nil {
		return broker.Message{}, err
	}
	m := broker.Message{ID: r.id, Value: r.body, Headers: append(headers, broker.Header{Name: broker.HeaderEventID, Value: []byte(r.id)})}
	if len(r.key) > 0 {
		m.Key = r.key
	}
	if isExchange(traits, r.topic) && !strings.Contains(r.topic, "/") {
		m.Properties = append(m.Properties, broker.Header{Name: broker.RoutingKey, Value: r.key})
	}
	if !traits.Log { // AMQP has these as properties
		for _, name := range [...]string{broker.ContentType, broker.ContentEncoding} {
			if value, ok := m.Header(name); ok {
				m.Properties = append(m.Properties, broker.Header{Name: name, Value: value})
			}
		}
	}
	return m, nil
}

func isExchange(traits *broker.Traits, topic string) bool {
	const n = len(broker.ExchangePrefix)
	return traits.Exchanges && len(topic) >= n && strings.EqualFold(topic[:n], broker.ExchangePrefix)
}

// parseHeaders reads a JSON object. A number or boolean becomes its text, and null no header.
//
// It drops the headers that begin with "weir-". A handler may have copied them from its own message,
// and they would give this one that message's id or key.
func parseHeaders(text []byte) (headers []broker.Header, err error) {
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
	if len(text) == 0 {
		return nil, nil
	}
	const advice = `its headers must be a JSON object such as {"type":"paid"}`
	var values map[string]json.RawMessage
	if err := json.Unmarshal(text, &values); err != nil {
		return nil, errors.New(advice) // the parser's error would quote them
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := values[name]
		switch {
		case name == "":
			return nil, errors.New(advice + ", and one has no name")
		case value[0] == '{' || value[0] == '[':
			return nil, fmt.Errorf("%s, and the value of %.100q is not a string", advice, name)
		case value[0] == 'n' || strings.HasPrefix(strings.ToLower(name), "weir-"):
			continue
		case value[0] == '"':
			var unquoted string
			_ = json.Unmarshal(value, &unquoted) // it has been parsed once
			value = []byte(unquoted)
		}
		headers = append(headers, broker.Header{Name: name, Value: value})
	}
	return headers, nil
}
