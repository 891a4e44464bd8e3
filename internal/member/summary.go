package member

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/apportion"
	"github.com/weir/weir/internal/member/feed"
)

// These keep a summary within the size of a note.
const (
	maxTopics     = 100
	maxTopicName  = 255
	maxRolledBack = 16
	maxSurvivors  = 256
)

// A summarizer makes the observer's summaries. It keeps each topic's trend from one to the next.
type summarizer struct {
	shared bool     // as Config.Shared
	topics []string // that any member has had; the members of a group need not have the same
	trends map[string]*trend
}

// summarize returns the summary of a roster.
func (z *summarizer) summarize(r *roster, now time.Time) fleet.Summary {
	alive := r.alive()
	s := fleet.Summary{
		Format:     feed.Format,
		Alive:      len(alive),
		Suspect:    r.count(Suspect),
		Dead:       r.count(Dead),
		Skewed:     len(r.lastingSkews()),
		AllPark:    r.allPark(),
		LowestLoad: 1,
		Restarting: r.restarting(),
		Survivors:  survivorsOf(alive),
		Topics:     map[string]fleet.TopicSummary{},
	}
	for _, p := range alive {
		if p.Status == fleet.Ghost {
			s.Ghosts++
		}
		if p.isWeirs() && isAvailable(p.Status) && !p.detail.Canary {
			s.LowestLoad = min(s.LowestLoad, p.Load)
		}
		if epoch := p.detail.RolledBack; epoch != "" && len(epoch) <= MaxText {
			s.RolledBack = addOnce(s.RolledBack, epoch, maxRolledBack)
		}
		for topic := range p.detail.Topics {
			if len(topic) <= maxTopicName {
				z.topics = addOnce(z.topics, topic, maxTopics)
			}
		}
	}
	for _, topic := range z.topics {
		if z.trends[topic] == nil {
			z.trends[topic] = &trend{}
		}
		s.Topics[topic] = z.summarizeTopic(topic, alive, now)
	}
	return s
}

// survivorsOf gathers the claims that the peers have outlived. Where those are too many, it always takes the same ones.
func survivorsOf(peers []*peer) map[uint32]uint32 {
	all := map[uint32]uint32{}
	for _, p := range peers {
		own := p.detail.Survivors
		for _, number := range slices.Sorted(maps.Keys(own)) {
			if len(all) == maxSurvivors {
				return all
			}
			all[number] = own[number]
		}
	}
	return all
}

// addOnce appends item, unless the list has it or is full.
func addOnce(list []string, item string, limit int) []string {
	if len(list) >= limit || slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// summarizeTopic returns the part of a summary that is about one topic.
func (z *summarizer) summarizeTopic(topic string, alive []*peer, now time.Time) fleet.TopicSummary {
	var s fleet.TopicSummary
	var sum topicTotals
	var takers []*peer
	var latencies, errorRates []float64
	shards := 0
	for _, p := range alive {
		d, consumes := p.detail.Topics[topic]
		if p.detail.Canary && isAvailable(d.Status) {
			s.Canaries++
		}
		if !consumes || p.detail.Canary {
			continue
		}
		shards = max(shards, d.Shards)
		sum.add(d, p.detail.Workers, z.shared)
		switch {
		case d.Status == fleet.Working:
			s.Working++
			errorRates = append(errorRates, d.Errors)
			if d.LatencyMS > 0 {
				latencies = append(latencies, d.LatencyMS)
			}
		case d.Status == fleet.Failing:
			s.Failing++
		case d.Status == fleet.Idle && !d.Tried:
			s.Idle++
		}
		if d.Tried {
			s.Tried++
		}
		if z.takesShare(d.Status) && !p.detail.Standby {
			takers = append(takers, p)
		}
	}
	for i, p := range takers {
		s.Heaviest = max(s.Heaviest, p.detail.Weight)
		if i == 0 || p.detail.Weight < s.Lightest {
			s.Lightest = p.detail.Weight
		}
	}
	s.LatencyMS = lowMedian(latencies)
	s.Errors = lowMedian(errorRates)
	s.Demand = z.trends[topic].update(sum, z.shared, now)
	if shards > 0 {
		s.Shards = assignShards(shards, topic, takers)
	}
	return s
}

// takesShare reports whether a member with this status gets a share of a topic. A paused member keeps its
// partitions or shards, but takes nothing from a shared queue.
func (z *summarizer) takesShare(status fleet.Status) bool {
	return isAvailable(status) || status == fleet.Failing || status == fleet.Paused && !z.shared
}

// lowMedian returns the median, or the lower of the two middle values, or zero if there are none.
func lowMedian(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[(len(values)-1)/2]
}

// assignShards divides n shards among the takers by weight. A member with too many is told to shed some
// only while another has too few.
func assignShards(n int, topic string, takers []*peer) map[string]fleet.Quota {
	parties := make([]*apportion.Party, len(takers))
	for i, p := range takers {
		parties[i] = &apportion.Party{Weight: p.detail.Weight, Holds: p.detail.Topics[topic].Claims}
	}
	due := apportion.Deal(n, parties)
	anyHasTooFew := false
	for i, p := range parties {
		anyHasTooFew = anyHasTooFew || p.Holds < due[i]
	}
	quotas := map[string]fleet.Quota{}
	for i, p := range parties {
		if due[i] > 0 || p.Holds > 0 {
			quotas[takers[i].InstanceID] = fleet.Quota{Want: due[i], Shed: anyHasTooFew && p.Holds > due[i]}
		}
	}
	return quotas
}

// round keeps two decimals.
func round(f float64) float64 { return math.Round(f*100) / 100 }
