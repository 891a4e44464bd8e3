// Package permissions tracks the permissions that a member lacks at its broker, and logs what
// each costs and how to grant it.
package permissions

import (
	"context"
	"log/slog"
	"sync"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/advice"
)

// A Tracker knows which permissions are missing. It is safe for concurrent use.
type Tracker struct {
	broker broker.Broker
	sub    broker.Subscription
	log    *slog.Logger

	mu      sync.Mutex
	missing map[permission]bool
}

type permission struct {
	use   broker.Use
	topic string // empty for a use that is the whole group's
}

// NewTracker returns a Tracker for a subscription, with nothing missing.
func NewTracker(b broker.Broker, sub broker.Subscription, log *slog.Logger) *Tracker {
	return &Tracker{broker: b, sub: sub, log: log, missing: map[permission]bool{}}
}

// Report records that the broker has denied a use, and logs that unless it is known already. A nil cause clears it.
func (t *Tracker) Report(ctx context.Context, use broker.Use, topic string, cause error) {
	p := permission{use, topic}
	t.mu.Lock()
	known := t.missing[p]
	t.missing[p] = cause != nil
	t.mu.Unlock()
	if cause == nil || known {
		return
	}

	reduced, effect := advice.WithoutPermission(use)
	attrs := []slog.Attr{slog.String("reduced", reduced), slog.String("effect", effect)}
	if planner, ok := t.broker.(ops.Planner); ok {
		if needs := planner.Plan(new(t.sub), 1).Needs(use, topic); needs != "" {
			attrs = append(attrs, slog.String("grant", needs))
		}
	}
	attrs = append(attrs, slog.Any("error", cause))
	t.log.LogAttrs(ctx, slog.LevelWarn,
		"a permission is missing for "+string(use)+"; consuming goes on; weir setup creates what does not exist, and with --print lists all permissions", attrs...)
}

// IsMissing reports whether a use is denied.
func (t *Tracker) IsMissing(use broker.Use, topic string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.missing[permission{use, topic}]
}
