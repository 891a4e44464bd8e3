package daemon

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/weir/weir/internal/base/pause"
)

// FollowHangups has each SIGHUP replace the workers, until stop is called. A terminal sends that signal too when
// it closes. The returned context then ends, as it does with ctx, unless the process was started by nohup.
func (d *Daemon) FollowHangups(ctx context.Context) (following context.Context, stop func()) {
	endsWithTerminal := hasTerminal() && !signal.Ignored(syscall.SIGHUP)
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	ctx, cancel := context.WithCancel(ctx)

	reloads := make(chan struct{}, 1) // The signals during a reload lead to one more.
	var loops sync.WaitGroup
	loops.Go(func() {
		for receive(ctx, hangups) {
			if endsWithTerminal && !hasTerminal() {
				cancel()
				return
			}
			pause.Nudge(reloads)
		}
	})
	loops.Go(func() {
		for receive(ctx, reloads) {
			d.reloadWorkers(ctx)
		}
	})
	return ctx, func() {
		cancel()
		loops.Wait()
		signal.Stop(hangups)
	}
}

// receive waits for a value, and reports false if ctx ends first.
func receive[T any](ctx context.Context, from <-chan T) bool {
	select {
	case <-from:
		return true
	case <-ctx.Done():
		return false
	}
}

// hasTerminal reports whether the process has a controlling terminal.
func hasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return false
	}
	_ = terminal.Close() // It was only opened.
	return true
}
