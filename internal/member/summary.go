package member

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/apportion"
)

func validSummary(s *fleet.Summary) bool {
	ok := s.Format == format && s.Observer != "" && len(s.Observer) <= maxID
	for _, t := range s.Topics {
		ok = ok && inRange(float64(t.Working), float64(t.Idle), float64(t.Failing), t.Heaviest, t.Lightest, t.LatencyMS, t.Errors)
		for _, q := range t.Shards {
			ok = ok && q.Want >= 0
		}
	}
	return ok
}

const maxRolledBack = 16

// A summarizer keeps what it takes to tell a trend.
type summarizer struct {
	shared bool
	topics []string
	trends map[string]*trend
}

func (z *summarizer) summarize(r *roster, now time.Time) fleet.Summary {
	present := r.present()
	s := fleet.Summary{
		Format: format, Alive: len(present), Skewed: len(r.skews()), LowestLoad: 1,
		Restarting: r.restarting(), Topics: map[string]fleet.TopicSummary{},
	}
	for _, p := range r.peers {
		switch p.verdict {
		case Suspect:
			s.Suspect++
		case Dead:
			s.Dead++
		default:
		}
	}
	for _, p := range present {
		if p.Status == fleet.Ghost {
			s.Ghosts++
		}
		if p.detail.Format != 0 && (p.Status == fleet.Working || p.Status == fleet.Idle) && !p.detail.Canary {
			s.LowestLoad = min(s.LowestLoad, p.Load)
		}
		if epoch := p.detail.RolledBack; epoch != "" && len(epoch) <= MaxText && len(s.RolledBack) < maxRolledBack && !slices.Contains(s.RolledBack, epoch) {
			s.RolledBack = append(s.RolledBack, epoch)
		}
		// Members of a group need not have the same topics.
		for topic := range p.detail.Topics {
			if len(z.topics) < maxTopics && len(topic) <= 255 && !slices.Contains(z.topics, topic) {
				z.topics = append(z.topics, topic)
			}
		}
	}
	for _, topic := range z.topics {
		if z.trends[topic] == nil {
			z.trends[topic] = &trend{}
		}
		s.Topics[topic] = z.summarizeTopic(topic, present, now)
	}
	return s
}

// maxTopics keeps a summary within the size of a note.
const maxTopics = 100

func (z *summarizer) summarizeTopic(topic string, present []*peer, now time.Time) (s fleet.TopicSummary) {
	var takers []*peer
	var latencies, errors []float64
	var sum totals
	shards := 0
	for _, p := range present {
		r, has := p.detail.Topics[topic]
		if p.detail.Canary && r.available() {
			s.Canaries++
		}
		if !has || p.detail.Canary {
			continue
		}
		shards = max(shards, r.Shards)
		sum.add(r, p.detail.Workers, z.shared)
		switch {
		case r.Status == fleet.Working:
			if s.Working++; r.LatencyMS > 0 {
				latencies = append(latencies, r.LatencyMS)
			}
			errors = append(errors, r.Errors)
		case r.Status == fleet.Failing:
			s.Failing++
		case r.Status == fleet.Idle && !r.Tried:
			s.Idle++
		}
		if r.Tried {
			s.Tried++
		}
		if (r.available() || r.Status == fleet.Failing || r.Status == fleet.Paused && !z.shared) && !p.detail.Standby {
			if takers = append(takers, p); len(takers) == 1 {
				s.Lightest = p.detail.Weight
			}
			s.Heaviest, s.Lightest = max(s.Heaviest, p.detail.Weight), min(s.Lightest, p.detail.Weight)
		}
	}
	s.LatencyMS, s.Errors = lowMedian(latencies), lowMedian(errors)
	s.Demand = z.trends[topic].update(sum, z.shared, now)
	if shards > 0 {
		s.Shards = dealShards(shards, topic, takers)
	}
	return s
}

func lowMedian(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[(len(values)-1)/2]
}

func dealShards(n int, topic string, takers []*peer) map[string]fleet.Quota {
	parties := make([]*apportion.Party, len(takers))
	for i, p := range takers {
		parties[i] = &apportion.Party{Weight: p.detail.Weight, Holds: p.detail.Topics[topic].Claims}
	}
	seats, short := apportion.Deal(n, parties), false
	for i, p := range parties {
		short = short || p.Holds < seats[i]
	}
	quotas := map[string]fleet.Quota{}
	for i, p := range parties {
		if seats[i] > 0 || p.Holds > 0 {
			quotas[takers[i].InstanceID] = fleet.Quota{Want: seats[i], Shed: short && p.Holds > seats[i]}
		}
	}
	return quotas
}

func round(f float64) float64 { return math.Round(f*100) / 100 }
