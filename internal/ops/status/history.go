package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/weir/weir/broker/ops"
)

// trendTime is how far back the broker's rates look. It covers a few of another program's commits.
const trendTime = 15 * time.Second

// A history is what the broker showed at earlier looks. Rates and standstills come from comparing those.
type history struct {
	samples []sample

	// These are as of the last look.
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

// A sample is the totals of each topic at one look.
type sample struct {
	at     time.Time
	topics map[string]totals
}

// totals are sums over a topic's partitions.
type totals struct {
	parts int
	end   int64 // rises with each message that arrives
	lag   int64 // without replayed dead letters
}

// add takes a sample, and drops those older than trendTime.
func (h *history) add(at time.Time, parts []ops.PartitionLag, patterns patterns) {
	latest := sample{at, map[string]totals{}}
	for _, p := range parts {
		name := patterns.viewName(p.Topic)
		t := latest.topics[name]
		t.parts++
		t.end += cmp.Or(p.Added, p.End) // Added stands in for End where offsets have gaps
		t.lag += p.Lag - p.Replays
		latest.topics[name] = t
	}
	firstKept := slices.IndexFunc(h.samples, func(s sample) bool { return at.Sub(s.at) <= trendTime })
	if firstKept < 0 {
		firstKept = len(h.samples)
	}
	h.samples = append(slices.Delete(h.samples, 0, firstKept), latest)
}

// markStandstills finds the partitions that have a backlog, and show no work since the last look.
func (h *history) markStandstills(at time.Time, views []*topicView, log bool) {
	parts := map[partID]ops.PartitionLag{}
	standstills := map[partID]standstill{}
	for _, v := range views {
		for _, p := range v.parts {
			id := partID{p.Topic, p.Partition}
			parts[id] = p
			was, seen := h.parts[id]
			if !v.hasBacklog(&p, log) || v.isActive(&p) || seen && v.hasAdvanced(&was, &p, log) {
				continue
			}
			still, known := h.standstills[id]
			if !known {
				still = standstill{since: at, witnessed: seen}
			}
			standstills[id] = still
		}
	}
	h.parts = parts
	h.standstills = standstills
}

// trend returns a topic's arrivals and the growth of its lag, in messages a second. It compares the last sample with
// the oldest within a window that has as many partitions. It goes further back only if too little time lies between those.
func (h *history) trend(topic string, window time.Duration) (arrivals, growth float64, known bool) {
	if len(h.samples) == 0 {
		return 0, 0, false
	}
	last := h.samples[len(h.samples)-1]
	for _, s := range h.samples {
		was, is := s.topics[topic], last.topics[topic]
		span := last.at.Sub(s.at)
		if was.parts != is.parts || span < Listen/2 {
			continue
		}
		arrivals = max(0, float64(is.end-was.end)) / span.Seconds()
		growth = float64(is.lag-was.lag) / span.Seconds()
		known = true
		if span <= window {
			break
		}
	}
	return arrivals, growth, known
}

// hasJustDoubled reports whether most of a topic's lag has come since the look before the last.
func (h *history) hasJustDoubled(topic string) bool {
	n := len(h.samples)
	return n > 1 && h.samples[n-1].topics[topic].lag > 2*h.samples[n-2].topics[topic].lag
}
