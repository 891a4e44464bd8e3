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

// A recorder looks at the group for all readers, so that their number costs the broker nothing.
type recorder struct {
	target status.Target
	always bool
	life   context.Context
	end    context.CancelFunc
	wg     sync.WaitGroup

	mu       sync.Mutex
	monitor  *status.Monitor // nil while it rests
	looked   chan struct{}   // closed after the first look
	wanted   time.Time
	status   *status.Status
	err      error
	frames   []frame
	progress string
}

// wake returns nil after close.
func (r *recorder) wake() (*status.Monitor, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.wanted = time.Now(); r.monitor == nil && r.life.Err() == nil {
		m, looked := status.Open(r.target), make(chan struct{})
		r.monitor, r.looked, r.frames = m, looked, nil
		r.wg.Go(func() {
			defer m.Close()
			r.look(m)
			close(looked)
			for pause.For(r.life, lookInterval) && !r.rest() {
				r.look(m)
			}
		})
	}
	return r.monitor, r.looked
}

func (r *recorder) rest() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.always || time.Since(r.wanted) < keptFor {
		return false
	}
	r.monitor, r.status, r.frames = nil, nil, nil
	return true
}

func (r *recorder) look(m *status.Monitor) {
	ctx, cancel := context.WithTimeout(r.life, lookTimeout)
	defer cancel()
	s, err := m.Look(ctx)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err = err; err != nil {
		return
	}
	f := frame{At: s.At.UnixMilli(), Lag: s.Lag, Arrivals: s.Arrivals, Completions: s.Completions, Heat: make([]int64, len(s.Partitions))}
	for i, p := range s.Partitions {
		f.Heat[i] = p.Lag
	}
	r.status, r.frames = &s, append(slices.DeleteFunc(r.frames, func(old frame) bool { return f.At-old.At > keptFor.Milliseconds() }), f)
}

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
	r.end()
	r.monitor = nil
	r.mu.Unlock()
	r.wg.Wait()
}
