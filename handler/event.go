package handler

import (
	"cmp"
	"context"
	"encoding/base64"
	"maps"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/field"
	"github.com/weir/weir/internal/stores/ids"
)

// usualAttributes is about how many bytes an event has beside its data. It only sizes allocations.
const usualAttributes = 400

// An eventEncoder writes messages as CloudEvents in JSON, with no line break. Extension attributes can only be
// flat, and their integers have 32 bits.
type eventEncoder struct {
	defaultType string // the content type of a message that names none
	envelope    envelope
}

// An envelope is the attributes that only a worker's events have. HTTP has the request and its header for these.
type envelope struct {
	Seq             int64
	Deadline, Token string
}

// appendBatch appends the messages as an array.
func (enc *eventEncoder) appendBatch(ctx context.Context, to []byte, batch []*weir.Message) []byte {
	size := 0
	for _, m := range batch {
		size += usualAttributes + base64.StdEncoding.EncodedLen(len(m.Value))
	}
	to = append(slices.Grow(to, size), '[')
	for i, m := range batch {
		if i > 0 {
			to = append(to, ',')
		}
		to = enc.appendEvent(ctx, to, m)
	}
	return append(to, ']')
}

// appendEvent appends one message as an object. A body that is JSON goes into it as it is, and any other in base64.
func (enc *eventEncoder) appendEvent(ctx context.Context, to []byte, m *weir.Message) []byte {
	own := attributesOf(m)
	body := contentOf(m, own, enc.defaultType)
	contentType := escapeValue(body.mediaType)
	trace, _ := m.Header("traceparent")
	traceState, _ := m.Header("tracestate")

	e := openObject(to).text("specversion", specVersion)
	if own == nil {
		e = e.text("type", eventType)
		e = e.text("source", sourceOf(m))
		e = e.text("id", escapeValue(eventID(m)))
	} else {
		e = addAttributes(e, own)
		e = e.textUnlessEmpty("weirid", escapeValue(m.ID))
	}
	e = e.textUnlessEmpty("time", cmp.Or(own.text("time"), timeOf(m)))
	e = e.text(dataContentType, contentType)
	e = e.textUnlessEmpty("traceparent", cmp.Or(escapeValue(string(trace)), own.text("traceparent")))
	e = e.textUnlessEmpty("tracestate", cmp.Or(escapeValue(string(traceState)), own.text("tracestate")))

	e = e.text("weirtopic", m.Topic)
	e = e.number("weirpartition", int64(m.Partition))
	e = e.text("weiroffset", strconv.FormatInt(m.Offset, 10))
	e = e.text("weirkey", escapeValue(string(m.Key)))
	e = e.number("weirattempt", int64(m.Attempt))
	if isTombstone(m) {
		e = e.json("weirtombstone", []byte("true"))
	}
	e = e.textUnlessEmpty("weircontentencoding", body.coding)
	e = e.textUnlessEmpty("weirheaders", asQuery(m.Headers))
	e = e.textUnlessEmpty("weirproperties", asQuery(m.Properties))
	e = e.textUnlessEmpty("weirinbox", ids.InboxValues(ctx, m))

	if enc.envelope.Seq != 0 {
		e = e.number("weirseq", enc.envelope.Seq)
	}
	e = e.textUnlessEmpty("weirdeadline", enc.envelope.Deadline)
	e = e.textUnlessEmpty("weirtoken", enc.envelope.Token)

	if isJSON(contentType) && utf8.Valid(m.Value) && field.ValidJSON(m.Value) {
		e = e.json("data", m.Value)
	} else if len(m.Value) > 0 {
		e = e.base64("data_base64", m.Value)
	}
	return e.close()
}

// addAttributes adds those attributes of a producer's own event for which the message has no other source.
func addAttributes(e jsonObject, own attributes) jsonObject {
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if name != "time" && name != dataContentType && !slices.Contains(traceHeaders, name) {
			e = e.text(name, own.text(name))
		}
	}
	return e
}

// text returns an attribute as an event in JSON has it, or "".
func (a attributes) text(name string) string {
	value := a[name]
	if !utf8.ValidString(value) {
		return escapeValue(value) // JSON would make different ids the same
	}
	return value
}
