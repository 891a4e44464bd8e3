package handler

import (
	"io"
	"sync"
)

// recentOutput passes a worker's output on, and keeps the end of what it has written since the last call of forget.
type recentOutput struct {
	all io.Writer

	mu   sync.Mutex
	kept []byte
}

func (o *recentOutput) Write(p []byte) (int, error) {
	o.mu.Lock()
	o.kept = appendToEnd(o.kept, p)
	o.mu.Unlock()
	_, _ = o.all.Write(p) // A broken log must not fail the worker, and a slow one must not hold the lock.
	return len(p), nil
}

func (o *recentOutput) forget() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.kept = nil
}

func (o *recentOutput) last() []byte {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.kept
}
