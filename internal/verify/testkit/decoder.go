package testkit

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/weir/weir/broker"
)

// Encoded returns JSON as a Decoder has it: a zero byte, the id of its schema, and then hexadecimal digits.
func Encoded(schema byte, text string) []byte {
	return hex.AppendEncode([]byte{0, schema}, []byte(text))
}

// The schemas of a Decoder that differ from the others.
const (
	UnknownSchema = 99 // no registry has it
	PaddedSchema  = 98 // its JSON ends in Padding spaces

	Padding = 20_000
)

// A RegistryState says how a Decoder's registry answers.
type RegistryState int

// The states.
const (
	RegistryUp    RegistryState = iota
	RegistryDown                // it refuses connections
	RegistryHangs               // it never answers
	RegistryWrong               // it knows no schema
)

// A Decoder is a broker.Decoder for what Encoded returns. Like a real one it keeps the schemas that it has fetched, and
// remembers for 10 s that one is unknown. Its schemas take any JSON that lacks the word "misfit". Its zero value is ready.
type Decoder struct {
	mu           sync.Mutex
	state        RegistryState
	known        [256]bool
	unknownUntil [256]time.Time
	values       int
}

// Set changes how the registry answers.
func (d *Decoder) Set(state RegistryState) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state = state
}

// Values returns how many values it has decoded.
func (d *Decoder) Values() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.values
}

func (d *Decoder) fetch(ctx context.Context, schema byte) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.known[schema]:
		return nil
	case time.Now().Before(d.unknownUntil[schema]):
	case ctx.Err() != nil || d.state == RegistryHangs:
		d.mu.Unlock()
		defer d.mu.Lock()
		<-ctx.Done()
		return fmt.Errorf("%w: %w", broker.ErrDecoderUnavailable, ctx.Err())
	case d.state == RegistryDown:
		return fmt.Errorf("%w: connection refused", broker.ErrDecoderUnavailable)
	case d.state == RegistryWrong || schema == UnknownSchema:
		d.unknownUntil[schema] = time.Now().Add(10 * time.Second)
	default:
		d.known[schema] = true
		return nil
	}
	return fmt.Errorf("the registry has no schema %d", schema)
}

func isEncoded(data []byte) bool { return len(data) >= 2 && data[0] == 0 }

func (d *Decoder) decode(ctx context.Context, data []byte) ([]byte, error) {
	if !isEncoded(data) {
		return nil, nil
	}
	if err := d.fetch(ctx, data[1]); err != nil {
		return nil, err
	}
	text, err := hex.AppendDecode(nil, data[2:])
	if err != nil {
		return nil, fmt.Errorf("it does not fit schema %d", data[1])
	}
	if data[1] == PaddedSchema {
		text = append(text, bytes.Repeat([]byte(" "), Padding)...)
	}
	return text, nil
}

// Decode implements broker.Decoder.
func (d *Decoder) Decode(ctx context.Context, m *broker.Message) (key, value []byte, err error) {
	if key, err = d.decode(ctx, m.Key); err != nil {
		return nil, nil, err
	}
	if value, err = d.decode(ctx, m.Value); err != nil || value == nil {
		return key, nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.values++
	return key, value, nil
}

// Encode implements broker.Decoder.
func (d *Decoder) Encode(ctx context.Context, original *broker.Message, body []byte) ([]byte, error) {
	if !isEncoded(original.Value) {
		return body, nil
	}
	schema := original.Value[1]
	if err := d.fetch(ctx, schema); err != nil {
		return nil, err
	}
	if bytes.Contains(body, []byte("misfit")) {
		return nil, errors.New("the schema has no field misfit")
	}
	return Encoded(schema, string(body)), nil
}

// EncodedEvent is Event with its key and its body in a schema.
func EncodedEvent(schema byte, key string, seq int) broker.Message {
	m := Event(key, seq)
	m.Key = Encoded(schema, `"`+key+`"`)
	m.Value = Encoded(schema, string(m.Value))
	return m
}
