// Package logs has the engine's loggers, and the ways in which it writes messages and errors into a line.
package logs

import (
	"context"
	"log/slog"
	"sync"

	"golang.org/x/time/rate"

	"github.com/weir/weir/internal/base/logqueue"
)

// Loggers all write to the same place, through a queue, so that a logger which blocks stops no work.
type Loggers struct {
	// Main waits a little for each line to be written.
	Main *slog.Logger

	// Throttled is for lines that each message may cause. It leaves some out when there are many.
	Throttled *slog.Logger

	// Locked and LockedThrottled never wait, so they are for code that holds a lock.
	Locked, LockedThrottled *slog.Logger

	queue *logqueue.Handler
}

// New returns Loggers that write to the user's handler through a queue, and directly to recent.
func New(user, recent slog.Handler) *Loggers {
	queue := logqueue.New(user)
	waiting := slog.NewMultiHandler(queue, recent)
	notWaiting := slog.NewMultiHandler(queue.NoWait(), recent)
	return &Loggers{
		Main: slog.New(waiting), Throttled: slog.New(newThrottle(waiting)),
		Locked: slog.New(notWaiting), LockedThrottled: slog.New(newThrottle(notWaiting)),
		queue: queue,
	}
}

// Flush waits for the queued lines to be written, unless the user's handler blocks.
func (l *Loggers) Flush() { l.queue.Flush() }

// These are how many lines of one kind are logged at once, and then in each second.
const (
	burst     = 50
	perSecond = 2
)

// A throttle keeps a failing handler from flooding the log. It limits each kind
// of line by itself, and the next one that passes says how many were left out.
type throttle struct {
	slog.Handler

	mu    sync.Mutex
	kinds map[string]*kind // by the line's message
}

type kind struct {
	limiter *rate.Limiter
	omitted int
}

func newThrottle(next slog.Handler) *throttle {
	return &throttle{Handler: next, kinds: map[string]*kind{}}
}

func (t *throttle) Handle(ctx context.Context, r slog.Record) error {
	omitted, ok := t.allow(r.Message)
	if !ok {
		return nil
	}
	if omitted > 0 {
		r.AddAttrs(slog.Int("similar_omitted", omitted))
	}
	return t.Handler.Handle(ctx, r)
}

// allow reports whether a line may be logged now, and if so how many of its kind were left out before it.
func (t *throttle) allow(message string) (omitted int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	k := t.kinds[message]
	if k == nil {
		k = &kind{limiter: rate.NewLimiter(perSecond, burst)}
		t.kinds[message] = k
	}
	if !k.limiter.Allow() {
		k.omitted++
		return 0, false
	}
	omitted = k.omitted
	k.omitted = 0
	return omitted, true
}
