package handler

import (
	"context"
	"errors"
	"math"
	"net/http"
	"slices"
)

// headerOf returns the header of the request for one message.
func (h *HTTP) headerOf(ctx context.Context, v view) http.Header {
	m := v.Message
	n := usualFields + len(h.template.Header) + len(m.Headers) + len(m.Properties)
	f := fields{make(http.Header, n), make([]string, 0, n)}
	own := attributesOf(m)
	body := contentOf(m, own, h.contentType)

	// Some libraries take any request with this field for binary mode, and would miss the event in the body.
	if !isStructured(body.mediaType) {
		f.add("Ce-Specversion", specVersion)
	}
	f.add("Ce-Type", eventType)
	f.add("Ce-Source", sourceOf(m))
	f.add("Ce-Id", escapeAttribute(eventID(m)))
	f.addUnlessEmpty("Ce-Time", timeOf(m))
	if own != nil {
		f.addUnlessEmpty("Weir-Id", escapeValue(m.ID))
	}
	for name, value := range own {
		if name != dataContentType {
			f.header.Set("Ce-"+name, escapeAttribute(value))
		}
	}

	f.add("Content-Type", escapeValue(body.mediaType))
	f.addUnlessEmpty("Content-Encoding", body.coding)
	for _, name := range traceHeaders {
		if value, ok := m.Header(name); ok {
			f.header.Set(name, escapeValue(string(value)))
		}
	}
	eachMetadata(ctx, m, func(name, value string) { f.add(fieldOf(name), escapeValue(value)) })
	f.addUnlessEmpty("Weir-Headers", fragileHeaders(v))
	f.addUnlessEmpty("Weir-Omitted", v.omitted)
	return f.header
}

// usualFields is how many fields weir itself adds to a request. It only sizes allocations.
const usualFields = 13

// fields fills a header with one allocation for all its values.
type fields struct {
	header http.Header
	values []string
}

// add adds a value. The name must be in canonical form.
func (f *fields) add(name, value string) {
	if earlier, ok := f.header[name]; ok {
		f.header[name] = append(earlier, value)
		return
	}
	f.values = append(f.values, value)
	f.header[name] = slices.Clip(f.values[len(f.values)-1:])
}

func (f *fields) addUnlessEmpty(name, value string) {
	if value != "" {
		f.add(name, value)
	}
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
	return http.CanonicalHeaderKey("Weir-" + escape(name, plainInName))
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

// allows reports whether header is within the limit. It counts only the fields that come from the
// message, and not those in own, which every request has.
func (l headerLimit) allows(header, own http.Header) bool {
	size, count := 0, 0
	for name, values := range header {
		if _, isOwn := own[name]; isOwn {
			continue
		}
		for _, value := range values {
			size += len(name) + len(value) + len(": \r\n")
			count++
		}
	}
	return size <= l.bytes && count <= l.fields
}

// statusNginxTooLarge is nginx's own status for a header that is too large.
const statusNginxTooLarge = 494

// mayRefuseHeaders reports whether this is how some server refuses a header that is too large.
func mayRefuseHeaders(resp *http.Response, err error) bool {
	if err != nil {
		_, hungUp := errors.AsType[hangUpError](err)
		return hungUp || errors.Is(err, errHeaderListRefused)
	}
	switch resp.StatusCode {
	case http.StatusRequestHeaderFieldsTooLarge, statusNginxTooLarge:
		return true
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		return !isJSON(resp.Header.Get("Content-Type")) // JSON is from the application, which has seen the request
	default:
		return false
	}
}
