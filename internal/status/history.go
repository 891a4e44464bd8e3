package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/broker"
)

// trendTime is how far back the broker's rates look. It covers a few of another program's commits.
const trendTime = 15 * time.Second

// A history is what earlier surveys showed.
type history struct {
	samples []sample
	marks   map[partID]mark
}

type partID struct {
	topic     string
	partition int32
}

// A mark is since when a partition has had work and the same position.
type mark struct {
	position int64
	since    time.Time
}

type sample struct {
	at     time.Time
	topics map[string]level
}

type level struct {
	parts    int
	end, lag int64
}

func (h *history) add(at time.Time, parts []broker.Part) *history {
	now, marks := sample{at, map[string]level{}}, map[partID]mark{}
	for _, p := range parts {
		l, id := now.topics[p.Topic], partID{p.Topic, p.Partition}
		now.topics[p.Topic] = level{l.parts + 1, l.end + cmp.Or(p.Added, p.End), l.lag + p.Lag - p.Replays}
		// The last offset may be a transaction's marker, which some consumers never commit.
		if was, ok := h.marks[id]; ok && was.position == p.Position {
			marks[id] = was
		} else if p.Lag > 1 {
			marks[id] = mark{p.Position, at}
		}
	}
	old := slices.IndexFunc(h.samples, func(s sample) bool { return at.Sub(s.at) <= trendTime })
	if old < 0 {
		old = len(h.samples)
	}
	h.samples, h.marks = append(slices.Delete(h.samples, 0, old), now), marks
	return h
}

// trend returns by how much a second a topic's end and its lag have risen.
func (h *history) trend(topic string) (arrivals, growth float64, known bool) {
	last := h.samples[len(h.samples)-1]
	for _, s := range h.samples {
		was, is, span := s.topics[topic], last.topics[topic], last.at.Sub(s.at)
		if was.parts == is.parts && span >= Listen/2 {
			return max(0, float64(is.end-was.end)) / span.Seconds(), float64(is.lag-was.lag) / span.Seconds(), true
		}
	}
	return 0, 0, false
}
