package member

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member/feed"
)

// A Watcher follows a group's heartbeats, from outside the group.
type Watcher struct {
	control broker.Control
	stop    context.CancelFunc
	done    chan struct{}
	err     error // once done

	mu     sync.Mutex
	roster *roster
	live   bool // it has read the feed's history, and now reads heartbeats as they arrive
}

// Watch starts a Watcher, and returns once that has read the heartbeats that are no older than back.
// It returns broker.ErrNoDestination if the broker has never had any.
func Watch(ctx context.Context, control broker.Control, group string, back time.Duration) (*Watcher, error) {
	ctx, stop := context.WithCancel(ctx)
	w := &Watcher{control: control, stop: stop, done: make(chan struct{}), roster: newRoster(group)}
	current := make(chan struct{})
	go func() {
		defer close(w.done)
		w.err = control.Follow(ctx, broker.Heartbeats, back, feed.Reader{OnNote: w.onNote, OnCurrent: func() {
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

// onNote records a note's heartbeat and its Report. A note may have either, or both.
func (w *Watcher) onNote(n broker.Note) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if sender, _, _ := w.roster.add(n, time.Now(), w.live); sender != nil {
		sender.recent = sender.recent.add(sender.heartbeat)
	}
	report := decodeReport(n.Report)
	if report == nil || w.roster.peers[report.Member] == nil {
		return
	}
	sender := w.roster.peers[report.Member]
	// A bundle in the history answered an earlier command.
	if w.live && report.DebugBundle != nil {
		sender.bundle = decodeDebugBundle(report.DebugBundle)
	}
	report.DebugBundle = nil
	sender.report = report
	sender.reportedAt = sender.Timestamp
}

// Peers returns the members, present and past, in the order in which they started. Until a new heartbeat
// of a member arrives, its verdict goes by that member's own clock.
func (w *Watcher) Peers(ctx context.Context) ([]Peer, error) {
	select {
	case <-w.done:
		return nil, w.err
	default:
	}
	w.mu.Lock()
	w.roster.suspectSilent(time.Now())
	suspects := w.roster.suspects()
	w.mu.Unlock()
	var absent []string
	if len(suspects) > 0 {
		absent, _ = w.control.Absent(ctx, suspects) // without an answer they stay suspects
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.roster.markDead(absent)
	return w.roster.list(), ctx.Err()
}

const (
	// Recent is how far back Watch must read to find the last heartbeat and Report of each live member.
	Recent = 20 * time.Second

	// AnswerWait is how long members get to carry out a command.
	AnswerWait = 12 * time.Second
)

// Await returns the Peers once done holds for them, or wait has passed.
func (w *Watcher) Await(ctx context.Context, wait time.Duration, done func([]Peer) bool) ([]Peer, error) {
	for end := time.Now().Add(wait); ; pause.For(ctx, 50*time.Millisecond) {
		if peers, err := w.Peers(ctx); err != nil || done(peers) || time.Now().After(end) {
			return peers, err
		}
	}
}

// Empty reports whether the Watcher has read no member's heartbeat.
func (w *Watcher) Empty() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.roster.peers) == 0
}

// Close stops the Watcher, and leaves its Control open.
func (w *Watcher) Close() {
	w.stop()
	<-w.done
}
