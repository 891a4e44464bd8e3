package schema

import (
	"context"
	"errors"
	"net/url"

	"github.com/weir/weir/broker"
)

const (
	longSize = 8

	// maxLikelyID is above the ids that registries give out by themselves, and below most that random bytes spell.
	maxLikelyID = 1 << 24
)

// decodeKey returns the JSON of m's key, or nil for a plain key.
//
// Many topics have encoded values and plain keys, and a plain key can look like a prefix: a big-endian long begins with
// a zero byte, and so does one binary UUID in 256. Where the bytes leave doubt, the topic's key subject decides.
func (r *Registry) decodeKey(ctx context.Context, m *broker.Message) ([]byte, error) {
	f, framed, err := frameOf(m, m.Key, keyHeader)
	if !framed {
		return nil, err
	}
	if f.inHeader {
		return r.decode(ctx, f)
	}
	// The last three bytes of a long fit a small schema too often for that to prove anything.
	if len(m.Key) != longSize && f.id.number < maxLikelyID {
		key, err := r.decode(ctx, f)
		if err == nil || errors.Is(err, broker.ErrDecoderUnavailable) {
			return key, err
		}
	}
	encoded, err := r.keySubjects.get(ctx, m.Topic)
	if !encoded {
		return nil, err
	}
	return r.decode(ctx, f)
}

// hasKeySubject reports whether the registry has the subject under which serializers register a topic's keys.
func (c *client) hasKeySubject(ctx context.Context, topic string) (has bool, size int, err error) {
	var versions []int
	err = c.get(ctx, "/subjects/"+url.PathEscape(topic)+"-key/versions?deleted=true", &versions)
	// Nobody is given access to a subject that does not exist.
	if errors.Is(err, errNotFound) || errors.Is(err, errDenied) {
		return false, 0, nil
	}
	return err == nil, 0, err
}
