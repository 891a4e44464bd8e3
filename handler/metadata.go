package handler

import (
	"context"
	"crypto/rand"
	"net/url"
	"strconv"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/stores/ids"
	"github.com/weir/weir/lease"
)

// DefaultContentType is that of a message which names none.
const DefaultContentType = "application/json"

// eachMetadata calls add with what a program is told of m, beside its id and body.
// Neither names nor values are escaped yet.
func eachMetadata(ctx context.Context, m *weir.Message, add func(name, value string)) {
	add("Topic", m.Topic)
	add("Partition", strconv.Itoa(int(m.Partition)))
	add("Offset", strconv.FormatInt(m.Offset, 10))
	add("Key", string(m.Key))
	add("Attempt", strconv.Itoa(m.Attempt))
	if deadline, ok := ctx.Deadline(); ok {
		add("Deadline", timeText(deadline))
	}
	if token := tokenOf(ctx); token != "" {
		add("Token", token)
	}
	if values := ids.InboxValues(ctx, m); values != "" {
		add("Inbox", values)
	}
	if m.BrokerKey != nil {
		add("Broker-Key", string(m.BrokerKey))
	}
	if isTombstone(m) {
		add("Tombstone", "true")
	}
	for _, p := range m.Properties {
		add(p.Name, string(p.Value))
	}
	for _, h := range m.Headers {
		add("Header-"+h.Name, string(h.Value))
	}
}

// tokenOf returns the fencing token of the lease that ctx runs under, or "".
func tokenOf(ctx context.Context) string {
	if token := lease.TokenOf(ctx); token != 0 {
		return strconv.FormatInt(int64(token), 10)
	}
	return ""
}

// isTombstone reports whether m has no body at all, which on a compacted log deletes its key.
func isTombstone(m *weir.Message) bool { return m.Value == nil && m.Offset >= 0 }

// timeText returns t in RFC 3339, in UTC and with milliseconds. Package time is several times as fast with
// its own layout, which has none, as with any other.
func timeText(t time.Time) string {
	var buffer [32]byte
	text := t.UTC().AppendFormat(buffer[:0], time.RFC3339)
	text = text[:len(text)-len("Z")]
	ms := t.Nanosecond() / 1e6
	return string(append(text, '.', '0'+byte(ms/100), '0'+byte(ms/10%10), '0'+byte(ms%10), 'Z'))
}

// timeOf returns m's time as text, or "" if it is missing or RFC 3339 cannot spell it.
func timeOf(m *weir.Message) string {
	if year := m.Time.UTC().Year(); m.Time.IsZero() || year < 0 || year > 9999 {
		return ""
	}
	return timeText(m.Time)
}

// maxShortValue is the longest header of which a shortened message has a second copy.
const maxShortValue = 256

// fragileHeaders returns, in the form of a URL's query, the headers whose names may not arrive:
// nginx and gunicorn drop a name that has an underscore, and an environment respells it.
func fragileHeaders(v view) string {
	var fragile []weir.Header
	for _, h := range v.Headers {
		if isFragile(h.Name) && (!v.shortened || isShort(h)) {
			fragile = append(fragile, h)
		}
	}
	return asQuery(fragile)
}

// isFragile reports whether a header's name has anything but letters, digits and dashes.
func isFragile(name string) bool { return !sturdyInName.hasAll(name) }

var sturdyInName = byteSetOf(func(c byte) bool {
	return c == '-' || c >= '0' && c <= '9' || c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z'
})

func isShort(h weir.Header) bool { return len(h.Name)+len(h.Value) <= maxShortValue }

// asQuery encodes headers as a URL's query. That keeps every byte and repeated names, in a form that
// each language can already read.
func asQuery(headers []weir.Header) string {
	if len(headers) == 0 {
		return ""
	}
	values := url.Values{}
	for _, h := range headers {
		values.Add(h.Name, string(h.Value))
	}
	return values.Encode()
}

// eventID returns an id for a CloudEvent, which must have one. For a message
// with none it is random, so that no two messages are ever taken for one.
func eventID(m *weir.Message) string {
	if m.ID == "" {
		return rand.Text()
	}
	return m.ID
}
