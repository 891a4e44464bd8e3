package weir

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/field"
)

// A Field takes a key or an id from a message, which it must not change. An
// error or a panic makes the message a dead letter that says so. Calls may
// overlap.
//
// As a key, a number is the same however it is spelled, as 7, 7.0 or 7e0, and
// so is a UUID in either case. As an id, a value counts as it is spelled.
type Field func(m *Message) ([]byte, error)

// ParseField returns the Field for "header:NAME", "json:PATH" or "routing-key".
func ParseField(spec string) (Field, error) {
	kind, arg, _ := strings.Cut(spec, ":")
	kind = strings.ToLower(strings.TrimSpace(kind))
	arg = strings.TrimSpace(arg)
	switch {
	case kind == "header" && arg != "":
		return HeaderField(arg), nil
	case kind == "json" && pathStep.MatchString(strings.TrimPrefix(arg, "$")):
		return JSONField(arg), nil
	case kind == broker.RoutingKey && arg == "":
		return RoutingKeyField, nil
	}
	return nil, fmt.Errorf("%q names no field; use header:NAME, json:PATH or routing-key", spec)
}

// HeaderField takes the value of a header.
func HeaderField(name string) Field {
	missing := fmt.Errorf("the message has no header %q", name)
	return func(m *Message) ([]byte, error) {
		if value, ok := m.Header(name); ok {
			return value, nil
		}
		return nil, missing
	}
}

// RoutingKeyField takes the routing key of an AMQP message.
func RoutingKeyField(m *Message) ([]byte, error) {
	if value, ok := m.Property(broker.RoutingKey); ok {
		return value, nil
	}
	return nil, errors.New("the message has no routing key")
}

// pathStep matches one name or index of a path.
var pathStep = regexp.MustCompile(`(?:\\\.|[^.\[\]])+`)

// JSONField takes a string, number or boolean from a JSON body. The path is
// names and indexes, such as "order.id" or "items[0].sku"; it may start with
// "$." or ".", and "\." is a dot within a name.
//
// The body may be compressed with gzip or deflate, if it opens to at most 16 MiB,
// and may begin with a schema registry's five bytes.
func JSONField(path string) Field {
	steps := pathStep.FindAllString(strings.TrimPrefix(path, "$."), -1)
	for i, step := range steps {
		steps[i] = gjson.Escape(strings.ReplaceAll(step, `\.`, "."))
	}
	query := strings.Join(steps, ".")
	noBody := fmt.Errorf("the message is a tombstone or is empty, so it has no field %q; "+
		"on a topic with tombstones, use the broker's own key and id, or a header", path)

	return func(m *Message) ([]byte, error) {
		if len(m.Value) == 0 {
			return nil, noBody
		}
		body, err := field.JSONOf(m.Value)
		if err != nil {
			return nil, err
		}
		found := gjson.GetBytes(body, query)
		switch {
		case found.Type == gjson.String:
			return []byte(found.Str), nil
		case found.Type == gjson.JSON:
			return nil, fmt.Errorf("the JSON field %q is an object or array, not a string or number", path)
		case found.Type != gjson.Null:
			return []byte(found.Raw), nil
		case found.Exists():
			return nil, fmt.Errorf("the JSON field %q is null", path)
		case json.Valid(body):
			return nil, fmt.Errorf("the body has no JSON field %q", path)
		case field.NeedsRegistry(m.Value):
			return nil, field.ErrNeedsRegistry
		}
		return nil, fmt.Errorf("the body is not JSON, so it has no field %q", path)
	}
}
