package handler

import (
	"context"
	"errors"
	"math"
	"net/http"
	"slices"

	"github.com/valyala/fasthttp"
)

// A header is the fields of a request, other than those that every request has. Their names are in canonical form.
type header []headerField

type headerField struct{ name, value string }

// usualFields is how many fields weir itself adds to a request. It only sizes allocations.
const usualFields = 13

func (f *header) add(name, value string) { *f = append(*f, headerField{name, value}) }

func (f *header) addUnlessEmpty(name, value string) {
	if value != "" {
		f.add(name, value)
	}
}

// without removes the fields that own has too, so that the user's take their place.
func (f *header) without(own http.Header) header {
	return slices.DeleteFunc(*f, func(field headerField) bool {
		_, isOwn := own[field.name]
		return isOwn
	})
}

// headerOf returns the header of the request for one message.
func (h *HTTP) headerOf(ctx context.Context, v view) header {
	m := v.Message
	f := make(header, 0, usualFields+len(m.Headers)+len(m.Properties))
	own := attributesOf(m)
	body := contentOf(m, own, h.contentType)

	// Some libraries take any request with this field for binary mode, and would miss the event in the body.
	if !isStructured(body.mediaType) {
		f.add("Ce-Specversion", specVersion)
	}
	if own == nil {
		f.add("Ce-Type", eventType)
		f.add("Ce-Source", sourceOf(m))
		f.add("Ce-Id", escapeAttribute(eventID(m)))
	} else {
		f.addUnlessEmpty("Weir-Id", escapeValue(m.ID))
	}
	if own["time"] == "" {
		f.addUnlessEmpty("Ce-Time", timeOf(m))
	}
	for name, value := range own {
		if name != dataContentType {
			f.add(http.CanonicalHeaderKey("Ce-"+name), escapeAttribute(value))
		}
	}

	f.add("Content-Type", escapeValue(body.mediaType))
	f.addUnlessEmpty("Content-Encoding", body.coding)
	for _, name := range traceHeaders {
		if value, ok := m.Header(name); ok {
			f.add(http.CanonicalHeaderKey(name), escapeValue(string(value)))
		}
	}
	eachMetadata(ctx, m, func(name, value string) { f.add(fieldOf(name), escapeValue(value)) })
	f.addUnlessEmpty("Weir-Headers", fragileHeaders(v))
	f.addUnlessEmpty("Weir-Omitted", v.omitted)
	return f.without(h.template.Header)
}

// usualFieldNames are the results of fieldOf that every message needs, so that they cost no allocation.
var usualFieldNames = map[string]string{
	"Topic": "Weir-Topic", "Partition": "Weir-Partition", "Offset": "Weir-Offset", "Key": "Weir-Key", "Attempt": "Weir-Attempt", "Deadline": "Weir-Deadline",
}

// fieldOf returns the header field for a name that eachMetadata gives.
func fieldOf(name string) string {
	if field, ok := usualFieldNames[name]; ok {
		return field
	}
	// This is http.CanonicalHeaderKey, with one allocation in place of two, and without a look at its table of common names.
	var buffer [64]byte
	return string(fasthttp.AppendNormalizedHeaderKey(append(buffer[:0], "Weir-"...), escape(name, plainInName)))
}

var traceHeaders = []string{"traceparent", "tracestate"}

// A headerLimit is how much of a request's header a message may take.
type headerLimit struct{ bytes, fields int }

// headerLimits are tried in turn, after a server has refused a request's header. Node takes 16 KB. Tomcat takes 8 KB, nginx and gunicorn that much
// in a field, and Python's servers 100 fields. Each limit leaves room for credentials and proxies.
var (
	smallHeaders = headerLimit{6 << 10, 80}
	headerLimits = [...]headerLimit{{14 << 10, math.MaxInt}, smallHeaders}
)

// allows reports whether a header is within the limit.
func (l headerLimit) allows(fields header) bool {
	size := 0
	for _, f := range fields {
		size += len(f.name) + len(f.value) + len(": \r\n")
	}
	return size <= l.bytes && len(fields) <= l.fields
}

// statusNginxTooLarge is nginx's own status for a header that is too large.
const statusNginxTooLarge = 494

// mayRefuseHeaders reports whether this is how some server refuses a header that is too large.
func mayRefuseHeaders(resp *reply, err error) bool {
	if err != nil {
		_, hungUp := errors.AsType[hangUpError](err)
		return hungUp || errors.Is(err, errHeaderListRefused)
	}
	switch resp.status {
	case http.StatusRequestHeaderFieldsTooLarge, statusNginxTooLarge:
		return true
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		return !isJSON(resp.contentType) // JSON is from the application, which has seen the request
	default:
		return false
	}
}
