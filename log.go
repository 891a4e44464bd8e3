package weir

import (
	"context"
	"log/slog"
	"strings"
	"sync"

	"golang.org/x/time/rate"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/sched"
)

const (
	maxKeyText   = 128
	maxErrorText = 2048
)

// cut returns at most limit bytes of s as valid UTF-8, and marks a cut.
func cut(s string, limit int) string {
	if len(s) <= limit {
		return strings.ToValidUTF8(s, "?")
	}
	return strings.ToValidUTF8(s[:limit-len("...")], "?") + "..."
}

// errorText survives an Error method that panics, as that of a nil pointer may.
func errorText(err error) (text string) {
	defer func() {
		if r := recover(); r != nil {
			text = cut(panicError(r).Error(), maxErrorText)
		}
	}()
	return cut(err.Error(), maxErrorText)
}

// where names a message for the log, and never shows its body.
func where(m *Message) slog.Attr {
	attrs := []slog.Attr{slog.String("topic", m.Topic)}
	if m.Offset >= 0 {
		attrs = append(attrs, slog.Int("partition", int(m.Partition)), slog.Int64("offset", m.Offset))
	} else if m.ID != "" {
		attrs = append(attrs, slog.String("id", cut(m.ID, maxKeyText)))
	} else if route, ok := m.Property(broker.RoutingKey); ok {
		attrs = append(attrs, slog.String("routing_key", string(route)))
	}
	if len(m.Key) > 0 {
		attrs = append(attrs, slog.String("key", cut(string(m.Key), maxKeyText)))
	}
	return slog.GroupAttrs("", attrs...)
}

// Lines of one kind that are logged at once, and then in each second.
const (
	logBurst     = 50
	logPerSecond = 2
)

// A throttle keeps a failing handler from flooding the log. It limits each kind
// of line by itself, and the next one that passes says how many were left out.
type throttle struct {
	slog.Handler

	mu    sync.Mutex
	kinds map[string]*logKind
}

type logKind struct {
	limiter *rate.Limiter
	omitted int
}

func newThrottle(next slog.Handler) *throttle {
	return &throttle{Handler: next, kinds: map[string]*logKind{}}
}

func (t *throttle) Handle(ctx context.Context, r slog.Record) error {
	t.mu.Lock()
	kind := t.kinds[r.Message]
	if kind == nil {
		kind = &logKind{limiter: rate.NewLimiter(logPerSecond, logBurst)}
		t.kinds[r.Message] = kind
	}
	if !kind.limiter.Allow() {
		kind.omitted++
		t.mu.Unlock()
		return nil
	}
	if kind.omitted > 0 {
		r.AddAttrs(slog.Int("similar_omitted", kind.omitted))
		kind.omitted = 0
	}
	t.mu.Unlock()
	return t.Handler.Handle(ctx, r)
}

// announce logs what the scheduler has decided.
func (e *engine) announce(n sched.Notice) {
	switch n.Kind {
	case sched.OutageBegan:
		e.notices.Error("outage: nothing succeeds, so attempts are not counted and the handler is only probed",
			"topic", n.Topic, "error", echo{errorText(n.Cause), n.Message})
	case sched.OutageEnded:
		e.notices.Info("the handler succeeds again; concurrency ramps up", "topic", n.Topic)
	case sched.HandlerHangs:
		e.notices.Error("outage: jobs outlast the timeout and nothing succeeds, so the handler is only probed", "topic", n.Topic, "jobs", n.Count)
	case sched.MayBeOutage:
		e.notices.Error("a message has used its attempts, but others fail too, so this may be an outage; it is held with its key, and retried",
			where(n.Message), "error", echo{errorText(n.Cause), n.Message})
	case sched.SingledOut:
		e.notices.Error("a message is postponed again and again while others succeed; it holds its key until it succeeds or is skipped",
			where(n.Message), "postponements", n.Count, "cause", echo{errorText(n.Cause), n.Message})
	case sched.NoBudget:
		e.notices.Error("a message has used its attempts, but too little succeeds to call it poison; it is held with its key, and retried",
			where(n.Message), "error", echo{errorText(n.Cause), n.Message})
	case sched.KeyHeld:
		e.notices.Error("a message cannot be handled, so its key is held", where(n.Message), "error", echo{errorText(n.Cause), n.Message})
	case sched.FieldNeverFound:
		e.notices.Error("no message so far has the field that --key or --id names, so they are held until one does; check its spelling",
			where(n.Message), "error", echo{errorText(n.Cause), n.Message})
	case sched.QuarantineBegan:
		e.notices.Warn("quarantine: the last members died one after another, so messages are named at the broker before they run",
			"topic", n.Topic, "crashes", n.Count)
	case sched.QuarantineEnded:
		e.notices.Info("the quarantine is over", "topic", n.Topic)
	case sched.HandedBack:
		e.notices.Info("handing messages back and taking them again, before the broker's acknowledgement timeout", "topic", n.Topic)
	}
}
