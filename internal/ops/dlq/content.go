package dlq

import (
	"bytes"
	"cmp"
	"context"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/decoding"
)

// Content is a message's value as the tools show it.
type Content struct {
	// Body is the value if that is text, or its JSON if it is Decoded. It is null for other bytes, and for a tombstone.
	Body *string `json:"body"`

	// BodyBase64 has the stored bytes, unless Body has them.
	BodyBase64 []byte `json:"body_base64,omitempty"`

	Decoded     bool   `json:"decoded,omitempty"`
	DecodeError string `json:"decode_error,omitempty"`
}

// A Viewer decodes messages for one command. Once it has found the registry unavailable it waits for that no more,
// so that a scan does not wait at each letter. Its zero value decodes nothing.
type Viewer struct {
	Decoder broker.Decoder

	unavailable error
}

// Content returns a copy of m's value, with its JSON if it can be decoded.
func (v *Viewer) Content(ctx context.Context, m *broker.Message) (c Content) {
	_, text, err := v.decode(ctx, &broker.Message{Topic: m.Topic, Headers: m.Headers, Properties: m.Properties, Value: m.Value})
	if text != nil {
		return Content{Body: new(string(text)), BodyBase64: bytes.Clone(m.Value), Decoded: true}
	}
	c.Body, c.BodyBase64 = TextOrBinary(m.Value)
	if err != nil {
		c.DecodeError = err.Error()
	}
	return c
}

// decodeKey gives a letter the key that its member saw, if the broker's key is encoded. It fails only if the
// registry is unavailable.
func (v *Viewer) decodeKey(ctx context.Context, l *Letter) error {
	if v.Decoder == nil || l.hasOrderKey {
		return nil
	}
	key, _, err := v.decode(ctx, &broker.Message{Topic: l.Topic, Headers: l.stored.Headers, Key: l.stored.Key})
	if key != nil {
		l.Key = string(key)
	}
	if decoding.IsUnavailable(err) {
		return err
	}
	return nil
}

func (v *Viewer) decode(ctx context.Context, m *broker.Message) (key, value []byte, err error) {
	if v.Decoder == nil {
		return nil, nil, nil
	}
	if v.unavailable != nil {
		ctx = decoding.NoWait()
	}
	key, value, err = decoding.Decode(ctx, v.Decoder, m)
	if decoding.IsUnavailable(err) {
		v.unavailable = cmp.Or(v.unavailable, err)
		return nil, nil, v.unavailable
	}
	return key, value, err
}
