package handler

import (
	"strconv"
	"strings"
	"sync"
	"time"
)

// loadMemory is how long a load that the service has reported stays in force.
const loadMemory = 10 * time.Second

// reportedLoad is the mean of what a service has said in its Weir-Load header, or workers in their replies.
type reportedLoad struct {
	mu     sync.Mutex
	sum, n float64 // since the last reading
	last   float64
	at     time.Time
}

// add takes a load from 0 to 1, or a percentage with its sign. It ignores anything else.
func (l *reportedLoad) add(text string) {
	if text == "" {
		return
	}
	text, percent := strings.CutSuffix(text, "%")
	load, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if percent {
		load /= 100
	}
	if err != nil || !(load >= 0) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sum += min(1, load)
	l.n++
}

// Load is for weir.Config.Load. It returns what the service's replies have said in
// their Weir-Load header, or -1 if none has lately.
func (h *HTTP) Load() float64 { return h.load.mean() }

// mean returns the mean since its last call, or else the last one while that is recent, or else -1.
func (l *reportedLoad) mean() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.n > 0 {
		l.last = l.sum / l.n
		l.at = time.Now()
		l.sum, l.n = 0, 0
	}
	if time.Since(l.at) > loadMemory {
		return -1
	}
	return l.last
}
