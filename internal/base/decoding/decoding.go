// Package decoding calls a broker.Decoder in the same way for a member and for the tools.
package decoding

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tidwall/gjson"

	"github.com/weir/weir/broker"
)

// Decode returns m's key and value as people and handlers see them, and nil for a part that is not encoded.
// Both are JSON, except that a key which is a string has no quotes. A panic of the Decoder becomes an error.
func Decode(ctx context.Context, d broker.Decoder, m *broker.Message) (key, value []byte, err error) {
	defer recoverAsError(&err)
	key, value, err = d.Decode(ctx, m)
	if err != nil {
		return nil, nil, err
	}
	if len(key) > 0 && key[0] == '"' {
		key = []byte(gjson.ParseBytes(key).Str)
	}
	return key, value, nil
}

// Key is Decode for the key alone, which may be sound although the value is not.
func Key(ctx context.Context, d broker.Decoder, m *broker.Message) ([]byte, error) {
	keyOnly := *m
	keyOnly.Value = nil
	key, _, err := Decode(ctx, d, &keyOnly)
	return key, err
}

// Encode returns the value that a corrected body gives the message original. JSON is encoded with that message's
// schema. Any other body is taken to be encoded already, and must decode if the original is encoded.
func Encode(ctx context.Context, d broker.Decoder, original *broker.Message, body []byte) (value []byte, err error) {
	defer recoverAsError(&err)
	if !json.Valid(body) {
		return body, checkEncoded(ctx, d, original, body)
	}
	value, err = d.Encode(ctx, original, body)
	if err != nil {
		return nil, fmt.Errorf("the corrected body cannot be encoded with its message's schema: %w", err)
	}
	return value, nil
}

// checkEncoded says why a body that is not JSON cannot replace that of original, or returns nil.
func checkEncoded(ctx context.Context, d broker.Decoder, original *broker.Message, body []byte) error {
	m := *original
	m.Key = nil
	if _, value, err := d.Decode(ctx, &m); err == nil && value == nil {
		return nil // the original is not encoded, so any bytes may replace it
	}
	m.Value = body
	_, value, err := d.Decode(ctx, &m)
	switch {
	case err != nil:
		return fmt.Errorf("the corrected body is not JSON, and cannot be decoded: %w", err)
	case value == nil:
		return fmt.Errorf("the corrected body is not valid JSON, which its message's schema needs: %w", json.Unmarshal(body, new(json.RawMessage)))
	}
	return nil
}

// IsUnavailable reports whether an error of a Decoder says nothing of the message.
func IsUnavailable(err error) bool {
	return errors.Is(err, broker.ErrDecoderUnavailable) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}

// NoWait returns a context that has ended. Under it a Decoder uses only the schemas that it has at hand.
func NoWait() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func recoverAsError(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("panic: %v", r)
	}
}
