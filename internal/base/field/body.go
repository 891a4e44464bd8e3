// Package field reads values from messages: it finds the JSON in a body, and gives a value one spelling.
package field

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// maxOpenedBody is the most that a compressed body may open to, when weir reads it as JSON.
const maxOpenedBody = 16 << 20

// registryPrefix is the length of what a schema registry's serializer puts before the body: a zero byte and the schema's id.
const registryPrefix = 5

// JSONOf returns the JSON in a body, which may be compressed, framed for a schema registry, or
// begin with a byte order mark. It goes by the first bytes, with which no JSON can begin, since
// producers name the encoding in many ways, and on Kafka often not at all. It never changes body.
func JSONOf(body []byte) ([]byte, error) {
	body, err := decompress(body)
	if err != nil {
		return nil, err
	}
	if len(body) > registryPrefix && body[0] == 0 {
		body = body[registryPrefix:]
	}
	return bytes.TrimPrefix(body, []byte("\uFEFF")), nil
}

// ErrNeedsRegistry says why a body for which NeedsRegistry is true cannot be read.
var ErrNeedsRegistry = errors.New("the body has a schema registry's prefix, and is not JSON; give --schema-registry to decode it")

// NeedsRegistry reports whether a body looks like Avro or Protobuf from a schema registry's serializer.
// It takes a schema's id to be from 1 to 2^24, which tells it from most other binary data.
func NeedsRegistry(body []byte) bool {
	if len(body) <= registryPrefix || body[0] != 0 || body[1] != 0 {
		return false
	}
	hasID := body[2]|body[3]|body[4] != 0
	return hasID && !json.Valid(body[registryPrefix:])
}

// decompress opens gzip and deflate, and returns any other body as it is.
func decompress(body []byte) ([]byte, error) {
	var r io.Reader
	var err error
	switch {
	case bytes.HasPrefix(body, []byte{0x1f, 0x8b}):
		r, err = gzip.NewReader(bytes.NewReader(body))
	case len(body) > 1 && body[0] == 0x78 && bytes.IndexByte([]byte{0x01, 0x5e, 0x9c, 0xda}, body[1]) >= 0:
		r, err = zlib.NewReader(bytes.NewReader(body))
	default:
		return body, nil
	}
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(r, maxOpenedBody+1))
	}
	if err != nil {
		return nil, fmt.Errorf("the body cannot be decompressed: %w", err)
	}
	if len(body) > maxOpenedBody {
		return nil, fmt.Errorf("the body is compressed, and opens to more than %d MiB", maxOpenedBody>>20)
	}
	return body, nil
}
