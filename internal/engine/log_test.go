package engine_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

// writerFunc is an io.Writer that calls itself for each write.
type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

// This test has a real clock, since a fake one stands still while a goroutine waits for a lock.
func TestLoggerCannotStopWork(t *testing.T) {
	const limit = 20 * time.Second
	release := make(chan struct{})
	t.Cleanup(func() { close(release) })
	for name, write := range map[string]func(*weir.Consumer){
		"it blocks":          func(*weir.Consumer) { <-release },
		"it calls the Stats": func(c *weir.Consumer) { c.Stats() },
		"it panics":          func(*weir.Consumer) { panic("a bug") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			msgs, _ := testkit.Events(200, 1)
			b, cfg := setup(t, msgs...)
			var c *weir.Consumer
			var calls, done atomic.Int64
			cfg.Logger = slog.New(slog.NewTextHandler(writerFunc(func() { write(c) }), &slog.HandlerOptions{Level: slog.LevelDebug}))
			cfg.Backoff = time.Millisecond
			cfg.Handler = func(context.Context, *weir.Message) error {
				switch n := calls.Add(1); {
				case n <= 20: // an outage, which the scheduler announces
					return errDown
				case n == 50:
					b.LoseClaims()
				}
				done.Add(1)
				return nil
			}
			c, err := weir.New(cfg)
			testkit.Must(t, err)

			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			var returned atomic.Bool
			go func() { returned.Store(c.Run(ctx) == nil) }()
			testkit.WaitUpTo(t, limit, "the messages", func() bool { return done.Load() >= int64(len(msgs)) })
			stop()
			testkit.WaitUpTo(t, limit, "Run to return", returned.Load)
		})
	}
}
