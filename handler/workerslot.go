package handler

import (
	"fmt"
	"time"
)

const (
	// maxRestartBackoff caps the wait before a worker is replaced, which doubles with each that dies without a reply.
	maxRestartBackoff = 10 * time.Second

	// startPoll is how often a starting worker's input is looked at. No system call waits for a pipe to be read.
	startPoll = 5 * time.Millisecond
)

// A slot is one of a pool's places for a worker.
type slot struct {
	pool    *Workers
	reloads chan reloadRequest
	backoff time.Duration // the last wait after a death
}

// keepFilled starts a worker, and another whenever that retires, until the pool closes.
func (s *slot) keepFilled() {
	p := s.pool
	for p.open.Err() == nil {
		w, err := p.launch()
		if err != nil {
			p.noteFailedStart(err)
			s.backOff()
			continue
		}
		w = s.attend(w)

		p.mu.Lock()
		died := w.cause == causeCrash || w.cause == causeBadReply
		worked := w.replies > 0 || time.Since(w.born) > 2*maxRestartBackoff
		p.mu.Unlock()
		if worked {
			s.backoff = 0
		}
		if died {
			<-w.ended
			s.backOff()
		}
	}
}

// attend carries out reloads until the slot's worker retires, and returns that worker.
func (s *slot) attend(w *worker) *worker {
	for {
		select {
		case <-w.retired:
			return w
		case <-s.pool.open.Done():
			s.pool.retire(w, causeUnwanted)
			return w
		case request := <-s.reloads:
			w = s.pool.replace(w, request)
		}
	}
}

// backOff waits before the next start. A reload ends the wait, since it may bring the fix.
func (s *slot) backOff() {
	s.backoff = min(max(2*s.backoff, s.pool.patience.minBackoff), maxRestartBackoff)
	select {
	case <-time.After(s.backoff):
	case <-s.pool.open.Done():
	case request := <-s.reloads:
		s.backoff = 0
		request.result <- errSlotEmpty
	}
}

// launch starts a worker, and returns it once it takes messages.
func (p *Workers) launch() (*worker, error) {
	w, err := p.spawn()
	if err != nil {
		p.mu.Lock()
		p.restarts[string(causeFailedStart)]++
		p.mu.Unlock()
		p.cfg.Logger.Error("a worker has failed", "cause", string(causeFailedStart), "error", err)
		return nil, err
	}
	p.awaitStart(w)
	if p.enlist(w) {
		p.cfg.Logger.Debug("a worker has started", "pid", w.group.ID(), "took", time.Since(w.born).Round(time.Millisecond))
		return w, nil
	}
	<-w.ended
	if w.fault == nil {
		return nil, errWorkersClosed
	}
	return nil, w.fault
}

// awaitStart waits until a worker has read its input and passed any probation, or has retired, or the pool closes.
func (p *Workers) awaitStart(w *worker) {
	warned := false
	for w.input.HasUnread() && w.staysFor(startPoll) {
		switch age := time.Since(w.born); {
		case age > p.cfg.StartTimeout:
			p.mu.Lock()
			w.fail(causeFailedStart, fmt.Errorf("the program has not read its standard input within %v; "+
				"if it needs longer to start, raise the start timeout, and otherwise %s", p.cfg.StartTimeout, seeWorkerDocs))
			w.terminate()
			p.mu.Unlock()
		case age > p.patience.slowStart && !warned:
			warned = true
			p.cfg.Logger.Warn("a worker has not read its standard input yet, so it gets no message; it is slow to start, or it never reads; "+seeWorkerDocs, "pid", w.group.ID())
		}
	}
	p.mu.Lock()
	probation := p.probation
	p.mu.Unlock()
	w.staysFor(probation)
}

// staysFor waits for a time, and reports false as soon as the worker retires or the pool closes.
func (w *worker) staysFor(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-w.retired:
		return false
	case <-w.pool.open.Done():
		return false
	}
}

// enlist makes a worker ready, and reports false if it is too late for that.
func (p *Workers) enlist(w *worker) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open.Err() != nil {
		w.retire(causeUnwanted)
		w.terminate() // It has no message, and may be far from reading the end of its input.
	}
	if w.cause != "" {
		return false
	}
	w.wasReady = true
	p.ready = append(p.ready, w)
	p.startErr = nil
	p.settle()
	p.dispatch()
	return true
}

// noteFailedStart has calls postponed from now on while no worker is ready, rather than wait for one.
func (p *Workers) noteFailedStart(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.startErr = err
	p.settle()
	p.dispatch()
}

// retire is worker.retire for a caller that does not have the lock.
func (p *Workers) retire(w *worker, why cause) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w.retire(why)
}
