package handler

import (
	"net/url"
	"strings"
	"time"

	"github.com/weir/weir"
)

const (
	specVersion     = "1.0"
	eventType       = "weir.message"
	dataContentType = "datacontenttype"
)

func sourceOf(m *weir.Message) string { return "/topics/" + url.PathEscape(m.Topic) }

// attributePrefixes begin the headers of a binary-mode CloudEvent: in the bindings for Kafka and
// for AMQP, and as bridges from HTTP leave them.
var attributePrefixes = [...]string{"ce_", "cloudEvents_", "cloudEvents:", "ce-"}

// attributes are those of a CloudEvent that a producer has sent, by their names.
type attributes map[string]string

// attributesOf returns the attributes of m, or nil unless it is a binary-mode CloudEvent. An id is unique only
// together with its source, so a message with just some of the required attributes is none.
func attributesOf(m *weir.Message) attributes {
	var own attributes
	for _, h := range m.Headers {
		name, ok := attributeName(h.Name)
		if !ok {
			continue
		}
		if own == nil {
			own = attributes{}
		}
		own[name] = string(h.Value)
	}
	if own["id"] == "" || own["source"] == "" || own["type"] == "" {
		return nil
	}
	if _, err := time.Parse(time.RFC3339, own["time"]); err != nil {
		delete(own, "time")
	}
	return own
}

// attributeName returns the CloudEvents attribute that a header carries, if any. It refuses the names
// that CloudEvents forbids, and those that only weir may set.
func attributeName(header string) (name string, ok bool) {
	for _, prefix := range attributePrefixes {
		if len(header) > len(prefix) && strings.EqualFold(header[:len(prefix)], prefix) {
			name = strings.ToLower(header[len(prefix):])
			forbidden := strings.ContainsFunc(name, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') })
			return name, !forbidden && name != "data" && name != "specversion" && !strings.HasPrefix(name, "weir")
		}
	}
	return "", false
}

// isStructured reports whether a body of this type is a whole CloudEvent, or a batch of them.
func isStructured(contentType string) bool {
	const prefix = "application/cloudevents"
	return len(contentType) >= len(prefix) && strings.EqualFold(contentType[:len(prefix)], prefix)
}
