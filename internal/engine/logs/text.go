package logs

import (
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/base/spell"
)

// These are the most characters that are shown of a key or id, and the most bytes of an error.
const (
	MaxKey   = 128
	MaxError = 2048
)

// Cut returns at most limit bytes of s as valid UTF-8, and marks a cut.
func Cut(s string, limit int) string {
	if len(s) <= limit {
		return strings.ToValidUTF8(s, "?")
	}
	return strings.ToValidUTF8(s[:limit-len("...")], "?") + "..."
}

// Key returns a key or an id as the log and the member's report show it.
func Key(b string) string { return spell.Short(b, MaxKey) }

// PanicError returns an error with the value and the stack of a panic. It is for the deferred call that has recovered r.
func PanicError(r any) error { return fmt.Errorf("panic: %v\n%s", r, debug.Stack()) }

// ErrorText returns the text of a user's error, cut to MaxError, with the line that names it first.
// It survives an Error method that panics, as that of a nil pointer may.
func ErrorText(err error) (text string) {
	defer func() {
		if r := recover(); r != nil {
			text = Cut(PanicError(r).Error(), MaxError)
		}
	}()
	return Cut(errtext.Lead(err.Error()), MaxError)
}

// A HandlerError is a handler's error as a value in a log line. It may repeat the message's body, so it
// comes with the message, by which a debug bundle masks it.
type HandlerError struct {
	Text    string
	Message *broker.Message // nil if it is not at hand
}

// ErrorAbout returns the HandlerError for an error that a handler returned for m.
func ErrorAbout(m *broker.Message, err error) HandlerError { return HandlerError{ErrorText(err), m} }

// LogValue implements slog.LogValuer.
func (e HandlerError) LogValue() slog.Value { return slog.StringValue(e.Text) }

// Where returns the attributes that name a message. They never show its body.
func Where(m *broker.Message) slog.Attr {
	attrs := []slog.Attr{slog.String("topic", m.Topic)}
	if m.Offset >= 0 {
		attrs = append(attrs, slog.Int("partition", int(m.Partition)), slog.Int64("offset", m.Offset))
	} else if m.ID != "" {
		attrs = append(attrs, slog.String("id", Key(m.ID)))
	} else if route, ok := m.Property(broker.RoutingKey); ok {
		attrs = append(attrs, slog.String("routing_key", Key(string(route))))
	}
	if len(m.Key) > 0 {
		attrs = append(attrs, slog.String("key", Key(string(m.Key))))
	}
	return slog.GroupAttrs("", attrs...)
}
