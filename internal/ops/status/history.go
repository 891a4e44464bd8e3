package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/broker/ops"
)

// trendTime is how far back the broker's rates look. It covers a few of another program's commits.
const trendTime = 15 * time.Second

// A history is what earlier surveys showed.
type history struct {
	samples []sample

	// These are as of the last survey.
	parts       map[partID]ops.PartitionLag
	standstills map[partID]standstill
}

type partID struct {
	topic     string
	partition int32
}

// A standstill is a time in which a partition has had a backlog, and no sign of work.
type standstill struct {
	since time.Time

	// witnessed says that the partition was seen to be in good order before it. Otherwise it may be much older than since.
	witnessed bool
}

type sample struct {
	at     time.Time
	topics map[string]level
}

type level struct {
	parts    int
	end, lag int64
}

func (h *history) add(at time.Time, parts []ops.PartitionLag) {
	now := sample{at, map[string]level{}}
	for _, p := range parts {
		l := now.topics[p.Topic]
		now.topics[p.Topic] = level{l.parts + 1, l.end + cmp.Or(p.Added, p.End), l.lag + p.Lag - p.Replays}
	}
	old := slices.IndexFunc(h.samples, func(s sample) bool { return at.Sub(s.at) <= trendTime })
	if old < 0 {
		old = len(h.samples)
	}
	h.samples = append(slices.Delete(h.samples, 0, old), now)
}

// markStandstills finds the partitions that have a backlog, and show no work since the last survey.
func (h *history) markStandstills(at time.Time, works []*work, log bool) {
	parts, standstills := map[partID]ops.PartitionLag{}, map[partID]standstill{}
	for _, w := range works {
		for _, p := range w.parts {
			id := partID{p.Topic, p.Partition}
			parts[id] = p
			was, seen := h.parts[id]
			if !w.hasBacklog(&p, log) || w.isActive(&p) || seen && w.hasAdvanced(&was, &p, log) {
				continue
			}
			still, known := h.standstills[id]
			if !known {
				still = standstill{since: at, witnessed: seen}
			}
			standstills[id] = still
		}
	}
	h.parts, h.standstills = parts, standstills
}

// trend returns by how much a second a topic's end and its lag have risen.
func (h *history) trend(topic string) (arrivals, growth float64, known bool) {
	if len(h.samples) == 0 {
		return 0, 0, false
	}
	last := h.samples[len(h.samples)-1]
	for _, s := range h.samples {
		was, is, span := s.topics[topic], last.topics[topic], last.at.Sub(s.at)
		if was.parts == is.parts && span >= Listen/2 {
			return max(0, float64(is.end-was.end)) / span.Seconds(), float64(is.lag-was.lag) / span.Seconds(), true
		}
	}
	return 0, 0, false
}
