package handler

import (
	"net/http"
	"time"
)

// ShortenPings divides the times of HTTP/2's pings. It must come before the first request.
func (h *HTTP) ShortenPings(by time.Duration) {
	pings := h.connections.kept.(*standardClient).transport.(*http.Transport).HTTP2
	pings.SendPingTimeout /= by
	pings.PingTimeout /= by
}

// SetMinLateWait changes the least time for which a request stays open after its timeout.
func (h *HTTP) SetMinLateWait(d time.Duration) { h.minLateWait = d }

// SetPatience changes how long a worker gets to exit, and to start without a warning. It must come before the start.
func (p *Workers) SetPatience(d time.Duration) {
	p.patience.exit = d
	p.patience.slowStart = d
}

// SetTrial changes how long the first worker of a reload is on trial.
func (p *Workers) SetTrial(d time.Duration) { p.patience.trial = d }

// Waiting returns how many calls wait for a worker.
func (p *Workers) Waiting() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.queue)
}

// Running returns how many calls have a worker.
func (p *Workers) Running() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.calls
}

// FirstWaiting returns a value that stands for the call that has waited longest, or nil.
func (p *Workers) FirstWaiting() <-chan error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		return nil
	}
	return p.queue[0].outcome
}

// SetRefusalWait changes how long a request stays open after its term has ended.
func (h *HTTP) SetRefusalWait(d time.Duration) { h.refusalWait = d }

// KeptConnectionIsStale reports whether the system has anything to read on the connection that the next request would take.
func (h *HTTP) KeptConnectionIsStale() bool {
	client := h.connections.kept.(*plainClient).client
	kept, err := client.AcquireConn(0, false)
	if err != nil {
		return false
	}
	s := kept.Conn().(*socket)
	defer client.ReleaseConn(kept)
	return s.isStale()
}
