package ids

import (
	"context"

	"github.com/weir/weir"
)

type valuesKey struct{}

// WithValues returns a context in which InboxValues answers with of.
func WithValues(ctx context.Context, of func(*weir.Message) string) context.Context {
	return context.WithValue(ctx, valuesKey{}, of)
}

// InboxValues returns the values with which a handler outside Go records m in the inbox's table, or "" if it has no inbox.
func InboxValues(ctx context.Context, m *weir.Message) string {
	if of, ok := ctx.Value(valuesKey{}).(func(*weir.Message) string); ok {
		return of(m)
	}
	return ""
}
