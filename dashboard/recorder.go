package dashboard

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/ops/status"
)

const (
	lookInterval = 2 * time.Second
	lookTimeout  = 30 * time.Second // a look bounds each of its reads, so this is seldom reached

	// keptFor is how far back the charts reach, and how long the recorder outlasts its last reader.
	keptFor = 10 * time.Minute
)

// A frame is what the charts keep of a Status.
type frame struct {
	At          int64    `json:"at"` // Unix milliseconds
	Lag         int64    `json:"lag"`
	Arrivals    *float64 `json:"arrivals"`
	Completions *float64 `json:"completions"`
	Heat        []int64  `json:"heat"` // the lag of each partition
}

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
	status   *status.Status  // of the last look that succeeded
	err      error           // of the last look
	frames   []frame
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
		r.frames = nil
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
	r.status = nil
	r.frames = nil
	return true
}

// look reads the group's Status, and adds a frame to the charts.
func (r *recorder) look(m *status.Monitor) {
	ctx, cancel := context.WithTimeout(r.ctx, lookTimeout)
	defer cancel()
	s, err := m.Look(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.err = err
	if err != nil {
		return
	}
	r.status = &s
	f := frame{At: s.At.UnixMilli(), Lag: s.Lag, Arrivals: s.Arrivals, Completions: s.Completions, Heat: make([]int64, len(s.Partitions))}
	for i, p := range s.Partitions {
		f.Heat[i] = p.Lag
	}
	r.frames = slices.DeleteFunc(r.frames, func(old frame) bool { return f.At-old.At > keptFor.Milliseconds() })
	r.frames = append(r.frames, f)
}

// verdict returns that of the last look, or Unknown if that failed.
func (r *recorder) verdict() (status.Verdict, status.Cause) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status == nil || r.err != nil {
		return status.Unknown, status.CauseUnreadable
	}
	return r.status.Verdict, r.status.Cause
}

func (r *recorder) setProgress(text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.progress = text
}

// An update is what a page needs, beside the frames that it has.
type update struct {
	Status   *status.Status `json:"status"`
	Error    string         `json:"error"`
	Frames   []frame        `json:"frames"`
	Progress string         `json:"progress"`
}

// since returns the update for a page whose last frame is of this time.
func (r *recorder) since(at int64) update {
	r.mu.Lock()
	defer r.mu.Unlock()
	u := update{Status: r.status, Progress: r.progress, Frames: slices.DeleteFunc(append([]frame{}, r.frames...), func(f frame) bool { return f.At <= at })}
	if r.err != nil {
		u.Error = explain(r.err)
	}
	return u
}

func (r *recorder) close() {
	r.mu.Lock()
	r.cancel()
	r.monitor = nil
	r.mu.Unlock()
	r.wg.Wait()
}
