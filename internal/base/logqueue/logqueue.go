// Package logqueue keeps a logger from holding up the program. Lines go through a bounded queue to a
// goroutine of their own, so a writer that blocks, such as a full pipe, costs lines and never work.
package logqueue

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// A line that finds the queue at one of these limits is dropped, and counted.
	maxLines = 1024
	maxBytes = 1 << 20

	// patience is how long a caller waits for its line, so that a crash right after it does not lose
	// it. Once that has run out, nobody waits until the writer has caught up.
	patience = 100 * time.Millisecond

	flushPatience = time.Second
)

// A Handler is a slog.Handler that passes its lines on to another, in order. It calls
// that only from the queue's goroutine, which runs only while there are lines.
type Handler struct {
	queue  *queue
	next   func() slog.Handler
	noWait bool
}

// New puts a queue before next, unless that has one already.
func New(next slog.Handler) *Handler {
	if h, ok := next.(*Handler); ok {
		return h
	}
	q := &queue{root: next}
	q.noteLevel()
	return &Handler{queue: q, next: func() slog.Handler { return next }}
}

// Logger returns a logger that writes to h.
func (h *Handler) Logger() *slog.Logger { return slog.New(h) }

// NoWait returns a Handler of the same queue that never waits for a line, for callers that hold a lock.
func (h *Handler) NoWait() *Handler { return &Handler{queue: h.queue, next: h.next, noWait: true} }

// Enabled lets all but debug lines into the queue. For those it goes by the next handler's latest answer.
func (h *Handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || h.queue.debug.Load()
}

// WithAttrs implements slog.Handler.
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{h.queue, sync.OnceValue(func() slog.Handler { return h.next().WithAttrs(attrs) }), h.noWait}
}

// WithGroup implements slog.Handler.
func (h *Handler) WithGroup(name string) slog.Handler {
	return &Handler{h.queue, sync.OnceValue(func() slog.Handler { return h.next().WithGroup(name) }), h.noWait}
}

// Handle queues a line. It resolves the values first, since what they refer to may be large, or may change.
func (h *Handler) Handle(ctx context.Context, r slog.Record) error {
	l := &line{
		ctx: ctx, next: h.next, record: slog.NewRecord(r.Time, r.Level, r.Message, r.PC),
		size: len(r.Message), written: make(chan struct{}),
	}
	for attr := range r.Attrs {
		attr.Value = attr.Value.Resolve()
		l.record.AddAttrs(attr)
		l.size += sizeOf(attr)
	}
	if h.queue.push(l) && !h.noWait {
		h.queue.await(l.written, patience)
	}
	return nil
}

// Flush waits until the queue is empty, for a second at most.
func (h *Handler) Flush() {
	q := h.queue
	q.mu.Lock()
	drained := q.drained
	q.mu.Unlock()
	if drained != nil {
		q.await(drained, flushPatience)
	}
}

// sizeOf counts the text in an attribute. The limit on lines bounds the rest.
func sizeOf(attr slog.Attr) int {
	size := len(attr.Key)
	switch attr.Value.Kind() {
	case slog.KindString:
		size += len(attr.Value.String())
	case slog.KindGroup:
		for _, member := range attr.Value.Group() {
			size += sizeOf(member)
		}
	default:
	}
	return size
}

type line struct {
	ctx     context.Context
	next    func() slog.Handler
	record  slog.Record
	size    int
	written chan struct{}
}

type queue struct {
	root  slog.Handler
	debug atomic.Bool // root takes debug lines

	mu      sync.Mutex
	lines   []*line
	bytes   int
	dropped int
	behind  bool          // a caller has waited in vain
	drained chan struct{} // closed when the goroutine ends; nil while there is none
}

func (q *queue) noteLevel() { q.debug.Store(q.root.Enabled(context.Background(), slog.LevelDebug)) }

// push queues a line, or drops it if the queue is full. It reports whether the caller should wait for the
// line.
func (q *queue) push(l *line) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) >= maxLines || q.bytes >= maxBytes {
		q.dropped++
		return false
	}
	q.lines = append(q.lines, l)
	q.bytes += l.size
	if q.drained == nil {
		q.drained = make(chan struct{})
		go q.drain()
	}
	return !q.behind
}

// await waits for done. If limit passes first, it records that the writer is behind, unless that has caught up meanwhile.
func (q *queue) await(done <-chan struct{}, limit time.Duration) {
	select {
	case <-done:
	case <-time.After(limit):
		q.mu.Lock()
		defer q.mu.Unlock()
		q.behind = q.drained != nil
	}
}

func (q *queue) drain() {
	for l := q.pop(); l != nil; l = q.pop() {
		q.write(l)
	}
}

// pop returns the next line, and after the last one the count of those that were dropped. With nil, the goroutine must end.
func (q *queue) pop() *line {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case len(q.lines) > 0:
		l := q.lines[0]
		q.lines[0] = nil
		q.lines = q.lines[1:]
		q.bytes -= l.size
		return l
	case q.dropped > 0:
		r := slog.NewRecord(time.Now(), slog.LevelWarn, "log lines were dropped, since the log's writer did not keep up", 0)
		r.AddAttrs(slog.Int("lines", q.dropped))
		q.dropped = 0
		return &line{ctx: context.Background(), next: func() slog.Handler { return q.root }, record: r, written: make(chan struct{})}
	default:
		close(q.drained)
		q.drained = nil
		q.behind = false
		return nil
	}
}

// write passes a line to the next handler. It has nowhere to report that handler's error or panic.
func (q *queue) write(l *line) {
	defer close(l.written)
	defer func() { _ = recover() }()
	if next := l.next(); next.Enabled(l.ctx, l.record.Level) {
		_ = next.Handle(l.ctx, l.record)
	}
	q.noteLevel()
}
