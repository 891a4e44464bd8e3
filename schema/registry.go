// Package schema decodes the keys and values that Confluent's serializers write: Avro, Protobuf and JSON Schema, with
// the schema's id in a prefix or in a header. Set a [Registry] as weir.Config.Decoder, and fields, filters and the
// handler see JSON. docs/guides/schemas.md says how each type is written, and lists the limits.
package schema

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/weir/weir/broker"
)

// A Registry is a [broker.Decoder] that fetches its schemas from a schema registry. Calls may overlap.
type Registry struct {
	client *client

	schemas     *cache[schemaID, format]
	keySubjects *cache[string, bool] // whether a topic has a subject for its keys
}

// A format is a compiled schema. Calls may overlap.
type format interface {
	// codec returns the codec for the type that the message indexes at the start of b name, and what follows them.
	// Only Protobuf has indexes.
	codec(b []byte) (c codec, rest []byte, err error)
}

// A codec translates between one type's encoding and JSON.
type codec interface {
	// decode returns JSON, which may share its bytes with body.
	decode(body []byte) ([]byte, error)

	// encode returns the encoding of text, which is valid JSON. original is the body that it replaces.
	encode(text, original []byte) ([]byte, error)
}

// An Option changes how Open reaches the registry.
type Option func(*options)

type options struct {
	tls   *tls.Config
	token func(context.Context) (string, error)
}

// WithTLS sets the TLS of an https URL, in place of the files that its parameters can name.
func WithTLS(cfg *tls.Config) Option { return func(o *options) { o.tls = cfg } }

// WithToken logs in with a bearer token. token is called for each request, so it can renew one.
func WithToken(token func(context.Context) (string, error)) Option {
	return func(o *options) { o.token = token }
}

// Open returns the Registry at http[s]://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/PATH][?PARAMS]. It connects
// to nothing. The parameters are passwordfile, tokenfile, cacertfile, certfile, keyfile and server_name_indication.
func Open(url string, opts ...Option) (*Registry, error) {
	var o options
	for _, opt := range opts {
		opt(&o)
	}
	c, err := newClient(url, o)
	if err != nil {
		return nil, err
	}
	return &Registry{client: c, schemas: newCache(c.loadSchema), keySubjects: newCache(c.hasKeySubject)}, nil
}

// Check returns an error unless a schema registry answers at the URL, and accepts the login.
func (r *Registry) Check(ctx context.Context) error {
	// No registry gives out the id 0, and asking for it takes no permission that decoding does not.
	_, err := r.client.fetchSchema(ctx, schemaID{}.path())
	if errors.Is(err, errNotFound) || errors.Is(err, errDenied) {
		return nil
	}
	return err
}

// Decode returns the JSON of m's key and value, and nil for a part that is not encoded. It may share its bytes
// with m. Decode blocks only to ask the registry. An error that wraps [broker.ErrDecoderUnavailable] says nothing of m.
func (r *Registry) Decode(ctx context.Context, m *broker.Message) (key, value []byte, err error) {
	value, err = r.decodeValue(ctx, m)
	if err != nil {
		return nil, nil, about("the value", err)
	}
	key, err = r.decodeKey(ctx, m)
	if err != nil {
		return nil, nil, about("the key", err)
	}
	return key, value, nil
}

// about names the part of a message that err is about. A registry that is unavailable is about neither.
func about(part string, err error) error {
	if errors.Is(err, broker.ErrDecoderUnavailable) {
		return err
	}
	return fmt.Errorf("%s %w", part, err)
}

func (r *Registry) decodeValue(ctx context.Context, m *broker.Message) ([]byte, error) {
	f, framed, err := frameOf(m, m.Value, valueHeader)
	if !framed {
		return nil, err
	}
	return r.decode(ctx, f)
}

func (r *Registry) decode(ctx context.Context, f frame) ([]byte, error) {
	c, body, err := r.codecOf(ctx, f)
	if err != nil {
		return nil, err
	}
	text, err := c.decode(body)
	if err != nil {
		return nil, f.id.misfit(err)
	}
	return text, nil
}

// codecOf returns the codec that a frame names, and the body that it is for.
func (r *Registry) codecOf(ctx context.Context, f frame) (codec, []byte, error) {
	schema, err := r.schemas.get(ctx, f.id)
	if err != nil {
		return nil, nil, err
	}
	c, body, err := schema.codec(f.afterID)
	if err != nil {
		return nil, nil, f.id.misfit(err)
	}
	if f.inHeader {
		body = f.data
	}
	return c, body, nil
}

// Encode returns a value that has the JSON body in the schema and framing of original's value. If that value is
// not encoded, it returns body.
func (r *Registry) Encode(ctx context.Context, original *broker.Message, body []byte) ([]byte, error) {
	f, framed, err := frameOf(original, original.Value, valueHeader)
	if err != nil {
		return nil, about("the original value", err)
	}
	if !framed {
		return body, nil
	}
	c, was, err := r.codecOf(ctx, f)
	if err != nil {
		return nil, about("the original value", err)
	}
	text, err := checkJSON(body)
	if err != nil {
		return nil, about("the body", f.id.misfit(err))
	}
	encoded, err := c.encode(text, was)
	if err != nil {
		return nil, about("the body", f.id.misfit(err))
	}
	prefix := f.data[:len(f.data)-len(was)]
	return append(slices.Clone(prefix), encoded...), nil // It is never nil, which would be a tombstone.
}
