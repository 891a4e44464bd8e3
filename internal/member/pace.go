package member

import (
	"slices"
	"time"

	"github.com/weir/weir/fleet"
)

// A Pace is a member's work on one topic, over its last few heartbeats.
type Pace struct {
	Status            fleet.Status
	Claims            int
	Waiting, Buffered int64 // at the broker, and in memory

	Rate      float64 // successes a second
	Growth    float64 // of those two together, a second
	LatencyMS float64

	// Steady is how long it has had these claims, and has had a backlog or none; at most 10 s.
	Steady time.Duration
}

// A track is a member's recent heartbeats, the oldest first.
type track []heartbeat

func (t track) add(h heartbeat) track {
	return append(slices.DeleteFunc(t, func(old heartbeat) bool { return h.Timestamp.time().Sub(old.Timestamp.time()) > trendTime }), h)
}

func (t track) paces() map[string]Pace {
	paces := map[string]Pace{}
	if len(t) == 0 {
		return paces
	}
	last := t[len(t)-1]
	for topic, r := range last.detail.Topics {
		p := Pace{Status: r.Status, Claims: r.Claims, Waiting: r.Waiting, Buffered: r.Buffered, Rate: r.Rate, LatencyMS: r.LatencyMS}
		// Heartbeats compare only while the claims stay the same, and a backlog neither comes nor goes.
		like := func(h *heartbeat) bool {
			was := h.detail.Topics[topic]
			return was.Claims == r.Claims && was.isBehind() == r.isBehind()
		}
		first := len(t) - 1
		for first > 0 && like(&t[first-1]) {
			first--
		}
		p.Steady = last.Timestamp.time().Sub(t[first].Timestamp.time())
		// The first of them may have caught messages on their way, and counted them twice or not at all.
		first = min(first+1, len(t)-1)
		if span := last.Timestamp.time().Sub(t[first].Timestamp.time()).Seconds(); span > 0 {
			was := t[first].detail.Topics[topic]
			p.Growth, p.Rate = float64(r.Waiting+r.Buffered-was.Waiting-was.Buffered)/span, 0
			for i := first + 1; i < len(t); i++ {
				p.Rate += t[i].detail.Topics[topic].Rate * t[i].Timestamp.time().Sub(t[i-1].Timestamp.time()).Seconds() / span
			}
		}
		paces[topic] = p
	}
	return paces
}

func (r report) isBehind() bool { return float64(r.Waiting+r.Buffered) > r.Rate+1 }
