package member

import (
	"slices"
	"time"

	"github.com/weir/weir/fleet"
)

// A Pace is how fast a member works on one topic, over its last few heartbeats.
type Pace struct {
	Status            fleet.Status
	Claims            int
	Waiting, Buffered int64 // at the broker, and in memory

	// These are as in TopicWork.
	Parked, ParkedWaiting int64

	Rate      float64 // successes a second
	Growth    float64 // of Waiting, Buffered and Parked together, in messages a second
	LatencyMS float64

	// Steady is how long the member has had as many claims as now, without a backlog coming or going.
	// It is at most 10 s.
	Steady time.Duration
}

// recentBeats are a member's heartbeats of the last trendTime, the oldest first.
type recentBeats []heartbeat

func (b recentBeats) add(h heartbeat) recentBeats {
	b = slices.DeleteFunc(b, func(old heartbeat) bool { return h.since(&old) > trendTime })
	return append(b, h)
}

// since returns the time between two heartbeats of one member.
func (h *heartbeat) since(earlier *heartbeat) time.Duration {
	return h.Timestamp.time().Sub(earlier.Timestamp.time())
}

// paces returns the Pace on each topic of the last heartbeat.
func (b recentBeats) paces() map[string]Pace {
	paces := map[string]Pace{}
	if len(b) > 0 {
		for topic := range b[len(b)-1].detail.Topics {
			paces[topic] = b.steadyOn(topic).paceOn(topic)
		}
	}
	return paces
}

// steadyOn returns the last heartbeats whose figures compare: those with the same number of claims,
// which all have a backlog or all have none, and are all paused or all not.
func (b recentBeats) steadyOn(topic string) recentBeats {
	first := len(b) - 1
	now := b[first].detail.Topics[topic]
	for ; first > 0; first-- {
		was := b[first-1].detail.Topics[topic]
		if was.Claims != now.Claims || was.hasBacklog() != now.hasBacklog() || (was.Status == fleet.Paused) != (now.Status == fleet.Paused) {
			break
		}
	}
	return b[first:]
}

// paceOn averages over heartbeats that compare.
func (b recentBeats) paceOn(topic string) Pace {
	last := &b[len(b)-1]
	now := last.detail.Topics[topic]
	p := Pace{
		Status: now.Status, Claims: now.Claims, Waiting: now.Waiting, Buffered: now.Buffered,
		Parked: now.Parked, ParkedWaiting: now.ParkedWaiting,
		Rate: now.Rate, LatencyMS: now.LatencyMS, Steady: last.since(&b[0]),
	}
	// The first heartbeat may have caught messages on their way, and counted them twice or not at all.
	if len(b) > 1 {
		b = b[1:]
	}
	span := last.since(&b[0]).Seconds()
	if span <= 0 {
		return p
	}
	was := b[0].detail.Topics[topic]
	p.Growth = float64(now.unfinished()-was.unfinished()) / span
	p.Rate = 0
	for i := 1; i < len(b); i++ {
		p.Rate += b[i].detail.Topics[topic].Rate * b[i].since(&b[i-1]).Seconds() / span
	}
	return p
}

// hasBacklog reports whether more messages wait than the member finishes in a second.
func (d topicDetail) hasBacklog() bool { return float64(d.unfinished()) > d.Rate+1 }
