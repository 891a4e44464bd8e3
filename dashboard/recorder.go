package dashboard

import (
	"context"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/status"
)

const (
	lookInterval  = 2 * time.Second
	lookTimeout   = 30 * time.Second // a look bounds each of its reads, so this is seldom reached
	peersPatience = time.Second

	// keptFor is how far back the charts reach, and how long the recorder outlasts its last reader.
	keptFor = 10 * time.Minute
)

// A recorder looks at the group every few seconds, and keeps the results for all readers, so that their
// number costs the broker nothing. It is idle until its first reader, and again when none has come for keptFor.
type recorder struct {
	target status.Target
	always bool // it never goes idle
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup

	mu       sync.Mutex
	monitor  *status.Monitor // nil while it is idle
	looked   chan struct{}   // closed after the monitor's first look
	readAt   time.Time       // when a reader last came
	record   record
	progress string // of the work on dead letters that is under way
}

func newRecorder(target status.Target, always bool) *recorder {
	ctx, cancel := context.WithCancel(context.Background())
	return &recorder{target: target, always: always, ctx: ctx, cancel: cancel}
}

// touch notes that a reader has come, and starts the recorder if it is idle. It returns the monitor,
// which is nil after close, and a channel that is closed once that has looked.
func (r *recorder) touch() (*status.Monitor, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.readAt = time.Now()
	if r.monitor == nil && r.ctx.Err() == nil {
		monitor := status.Open(r.target)
		looked := make(chan struct{})
		r.monitor = monitor
		r.looked = looked
		r.wg.Go(func() { r.run(monitor, looked) })
	}
	return r.monitor, r.looked
}

// run looks at the group until the recorder goes idle or is closed.
func (r *recorder) run(m *status.Monitor, looked chan<- struct{}) {
	defer m.Close()
	r.look(m)
	close(looked)
	for pause.For(r.ctx, lookInterval) && !r.idleIfUnread() {
		r.look(m)
	}
}

// idleIfUnread makes the recorder idle if no reader has come for keptFor, and reports whether it did.
func (r *recorder) idleIfUnread() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.always || time.Since(r.readAt) < keptFor {
		return false
	}
	r.monitor = nil
	r.record = record{}
	return true
}

// look reads the group's Status and its members, and adds them to the record.
func (r *recorder) look(m *status.Monitor) {
	ctx, cancel := context.WithTimeout(r.ctx, lookTimeout)
	defer cancel()
	s, err := m.Look(ctx)
	var peers []member.Peer
	if err == nil {
		// The Status lacks the members that have gone. If they cannot be read at once, the next look has them.
		brief, cancel := context.WithTimeout(ctx, peersPatience)
		defer cancel()
		peers, _ = m.Peers(brief)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		r.record.fail(time.Now(), err)
		return
	}
	r.record.add(&s, peers)
}

func (r *recorder) verdict() (status.Verdict, status.Cause) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.record.verdict(time.Now())
}

func (r *recorder) setProgress(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress = text
}

// since returns the update for a page whose last frame is of this time.
func (r *recorder) since(at int64) *update {
	r.mu.Lock()
	defer r.mu.Unlock()
	u := r.record.since(time.Now(), at)
	u.Group = r.target.Group
	u.Progress = r.progress
	return &u
}

func (r *recorder) close() {
	r.mu.Lock()
	r.cancel()
	r.monitor = nil
	r.mu.Unlock()
	r.wg.Wait()
}
