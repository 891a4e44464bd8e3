package broker

import (
	"context"
	"errors"
)

// A Decoder turns keys and values that a producer has encoded into JSON. Calls may overlap.
type Decoder interface {
	// Decode returns the JSON of m's key and value, and nil for a part that is not encoded. It does not change m.
	// It blocks only to fetch a schema: with the schema at hand it succeeds even if ctx has ended.
	// An error that wraps ErrDecoderUnavailable says nothing of m. Any other names what is wrong with it.
	Decode(ctx context.Context, m *Message) (key, value []byte, err error)

	// Encode returns a value that has the JSON body in the schema and framing of original's value.
	// If that value is not encoded, it returns body.
	Encode(ctx context.Context, original *Message, body []byte) ([]byte, error)
}

// ErrDecoderUnavailable is wrapped by the error of a Decoder that cannot fetch a schema now.
var ErrDecoderUnavailable = errors.New("the schema registry is unavailable")
