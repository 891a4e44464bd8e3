package weir

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/weir/weir/internal/base/field"
	"github.com/weir/weir/internal/engine/logs"
)

// Middleware wraps a Handler. It runs once for each attempt, and what it returns is the outcome.
type Middleware func(next Handler) Handler

// Chain wraps h. The first Middleware is the outermost.
func Chain(h Handler, middleware ...Middleware) Handler {
	for _, wrap := range slices.Backward(middleware) {
		h = wrap(h)
	}
	return h
}

// JSON returns a Handler that decodes the body for handle. No retry can make a body
// parse, so one that does not is [Permanent]. So is null, or no body, as in a tombstone.
// It reads compressed and framed bodies as [JSONField] does.
func JSON[T any](handle func(ctx context.Context, m *Message, value T) error) Handler {
	return func(ctx context.Context, m *Message) error {
		var value T
		body, err := field.JSONOf(m.Value)
		if err != nil {
			return Permanent(err)
		}
		body = bytes.TrimSpace(body)
		if len(body) == 0 || string(body) == "null" {
			return Permanent(fmt.Errorf("the body is empty or null, not a %T", value))
		}
		if err := json.Unmarshal(body, &value); err != nil {
			return Permanent(fmt.Errorf("the body is not the JSON of a %T: %w", value, err))
		}
		return handle(ctx, m, value)
	}
}

// Routes are the handlers among which [ByTopic], [ByHeader] and [ByField] choose. A message
// that has no route is [Permanent], so it can be replayed once it has one. Order
// does not depend on the route.
type Routes map[string]Handler

// Otherwise is the route of the messages that have no other.
const Otherwise = "*"

// Ignore is a Handler that finishes a message and does nothing with it.
func Ignore(context.Context, *Message) error { return nil }

// ByTopic routes by a message's topic or queue.
func ByTopic(routes Routes) Handler {
	return routes.by("the topic", func(m *Message) ([]byte, error) { return []byte(m.Topic), nil })
}

// ByHeader routes by the value of a header.
func ByHeader(name string, routes Routes) Handler {
	return routes.by("the header "+name, HeaderField(name))
}

// ByField routes by any Field, such as JSONField("type") or RoutingKeyField.
func ByField(field Field, routes Routes) Handler { return routes.by("the value", field) }

// by returns a Handler that routes by the value which take finds. what names that value in an error.
func (r Routes) by(what string, take Field) Handler {
	r = maps.Clone(r)
	byCanonical := Routes{}
	for _, route := range slices.Sorted(maps.Keys(r)) {
		h := r[route]
		byCanonical[string(field.Canonical([]byte(route)))] = h
		if h == nil {
			panic(fmt.Sprintf("weir: the route %q has no handler; weir.Ignore is one that does nothing", route))
		}
	}
	return func(ctx context.Context, m *Message) error {
		value, err := take(m)
		h := r[string(value)]
		if h == nil {
			h = byCanonical[string(field.Canonical(value))]
		}
		if h == nil || err != nil {
			h = r[Otherwise]
		}
		switch {
		case h != nil:
			return h(ctx, m)
		case err != nil:
			return Permanent(fmt.Errorf("no route: %w", err))
		}
		return Permanent(fmt.Errorf("no route for %s %q", what, logs.Cut(string(value), logs.MaxKey)))
	}
}
