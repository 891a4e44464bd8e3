package fleet

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/broker"
)

// A Watcher follows a group's heartbeats, from outside the group.
type Watcher struct {
	control broker.Control
	stop    context.CancelFunc
	done    chan struct{}
	err     error // once done

	mu     sync.Mutex
	roster *roster
	live   bool
}

// Watch returns once it has read the heartbeats of the last back. It returns
// broker.ErrNoDestination if the broker has never had any.
func Watch(ctx context.Context, control broker.Control, group string, back time.Duration) (*Watcher, error) {
	ctx, stop := context.WithCancel(ctx)
	w := &Watcher{control: control, stop: stop, done: make(chan struct{}), roster: newRoster(group)}
	current := make(chan struct{})
	go func() {
		defer close(w.done)
		w.err = control.Follow(ctx, broker.Heartbeats, back, reader{w.hear, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.live = true
			close(current)
		}})
	}()
	select {
	case <-current:
		return w, nil
	case <-w.done:
		stop()
		return nil, w.err
	}
}

func (w *Watcher) hear(n broker.Note) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.roster.hear(n, time.Now(), w.live)
}

// Peers returns who has come and gone, the oldest first. Until it has heard a member
// as it speaks, it goes by that member's clock.
func (w *Watcher) Peers(ctx context.Context) ([]Peer, error) {
	select {
	case <-w.done:
		return nil, w.err
	default:
	}
	w.mu.Lock()
	w.roster.judge(time.Now())
	suspects := w.roster.suspects()
	w.mu.Unlock()
	var absent []string
	if len(suspects) > 0 {
		absent, _ = w.control.Absent(ctx, suspects) // without an answer they stay suspects
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.roster.bury(absent)
	return w.roster.list(), ctx.Err()
}

// Close stops the Watcher, and leaves its Control open.
func (w *Watcher) Close() {
	w.stop()
	<-w.done
}
