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
		w.err = control.Follow(ctx, broker.Heartbeats, back, feed.Reader{OnNote: w.hear, OnCurrent: func() {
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
	if p, _, _ := w.roster.hear(n, time.Now(), w.live); p != nil {
		p.track = p.track.add(p.heartbeat)
	}
	insight, ok := decodeReport(n.Report)
	if p := w.roster.peers[insight.Member]; ok && p != nil {
		if w.live && insight.DebugBundle != nil {
			p.dossier = decodeDossier(insight.DebugBundle)
		}
		p.insight, insight.DebugBundle = insight, nil
	}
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
	peers := w.roster.list()
	for i := range peers {
		p := w.roster.peers[peers[i].ID]
		peers[i].Paces, peers[i].Report, peers[i].DebugBundle = p.track.paces(), p.insight, p.dossier
	}
	return peers, ctx.Err()
}

const (
	// Recent reaches the last heartbeat, and the last Report, of each live member.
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

// Empty reports whether it has heard of nobody.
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
