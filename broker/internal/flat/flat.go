// Package flat fits a message's headers and properties into a broker's one map of text.
// docs/reference/formats.md describes how.
package flat

import (
	"cmp"
	"maps"
	"net/url"
	"slices"

	"github.com/weir/weir/broker"
)

// restField holds, as a URL's query, the properties and those headers that the map cannot.
const restField = "weir-rest"

const (
	headerPrefix   = "h."
	propertyPrefix = "p."
)

// Pack puts the headers that fit into fields, and the others into one field with the properties.
func Pack(fields map[string]string, headers, properties []broker.Header, fits func(broker.Header) bool) {
	rest := url.Values{}
	for _, h := range headers {
		if _, taken := fields[h.Name]; !taken && h.Name != restField && fits(h) {
			fields[h.Name] = string(h.Value)
		} else {
			rest.Add(headerPrefix+h.Name, string(h.Value))
		}
	}
	for _, p := range properties {
		rest.Set(propertyPrefix+p.Name, string(p.Value))
	}
	if len(rest) > 0 {
		fields[restField] = rest.Encode()
	}
}

// Unpack is the reverse of Pack. It sets m's headers, in the order of their names. Properties in fields are
// those of the original message, and replace those of the copy m. Only the known ones are taken, since any
// producer can write the field, and a handler trusts a property's name.
func Unpack(m *broker.Message, fields map[string]string, known []string) {
	var properties []broker.Header
	for name, value := range fields {
		if name != restField {
			m.Headers = append(m.Headers, broker.Header{Name: name, Value: []byte(value)})
		}
	}
	if text := fields[restField]; text != "" {
		rest, _ := url.ParseQuery(text) // it has what could be read
		for _, key := range slices.Sorted(maps.Keys(rest)) {
			for _, value := range rest[key] {
				switch n := min(len(key), len(headerPrefix)); key[:n] {
				case headerPrefix:
					m.Headers = append(m.Headers, broker.Header{Name: key[n:], Value: []byte(value)})
				case propertyPrefix:
					if name := key[n:]; slices.Contains(known, name) || name == broker.ContentType || name == broker.ContentEncoding {
						properties = append(properties, broker.Header{Name: name, Value: []byte(value)})
					}
				}
			}
		}
	}
	if properties != nil {
		m.Properties = properties
	}
	byName := func(a, b broker.Header) int { return cmp.Compare(a.Name, b.Name) }
	slices.SortStableFunc(m.Headers, byName)
	slices.SortStableFunc(m.Properties, byName)
}
