package fleet

import (
	"math"
	"slices"
	"time"

	"github.com/weir/weir/internal/base/apportion"
)

// A Summary is what the observer tells all members. Its size does not grow with their number.
type Summary struct {
	Format   int    `json:"format"`
	Observer string `json:"observer"`
	Since    int64  `json:"since"` // when it started; of two observers the older stays
	Seq      int64  `json:"seq"`
	Last     bool   `json:"last,omitzero"` // it is stopping

	// Offer says that it has nothing to tell yet, but that nobody else need start observing.
	Offer bool `json:"offer,omitzero"`

	// Members by verdict; the dead are those of the last 10 minutes.
	Alive   int `json:"alive"`
	Suspect int `json:"suspect,omitzero"`
	Dead    int `json:"dead,omitzero"`

	// Of those that are alive.
	Ghosts int `json:"ghosts,omitzero"`
	Skewed int `json:"skewed,omitzero"`

	LowestLoad float64                 `json:"lowestLoad,omitzero"`
	RolledBack []string                `json:"rolledBack,omitzero"`
	Restarting map[string]Restarts     `json:"restarting,omitempty"`
	Topics     map[string]TopicSummary `json:"topics"`
}

// A TopicSummary is the group's work on one topic. It leaves out a canary fleet.
type TopicSummary struct {
	// Members. Those that have Tried are not counted as Idle.
	Working  int `json:"working,omitzero"`
	Idle     int `json:"idle,omitzero"`
	Failing  int `json:"failing,omitzero"`
	Tried    int `json:"tried,omitzero"`
	Canaries int `json:"canaries,omitzero"`

	Heaviest float64 `json:"heaviest,omitzero"`
	Lightest float64 `json:"lightest,omitzero"`

	// Medians of the members that are working.
	LatencyMS float64 `json:"latency,omitzero"`
	Errors    float64 `json:"errors,omitzero"`

	Shards map[string]Quota `json:"shards,omitempty"`
	Demand Demand           `json:"demand,omitzero"`
}

// A Quota is a member's number of shards.
type Quota struct {
	Want int  `json:"want"`
	Shed bool `json:"shed,omitzero"` // another is waiting for the rest
}

func (s *Summary) valid() bool {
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

func (z *summarizer) summarize(r *roster, now time.Time) Summary {
	present := r.present()
	s := Summary{
		Format: format, Alive: len(present), Skewed: len(r.skews()), LowestLoad: 1,
		Restarting: r.restarting(), Topics: map[string]TopicSummary{},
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
		if p.Status == Ghost {
			s.Ghosts++
		}
		if p.detail.Format != 0 && (p.Status == Working || p.Status == Idle) && !p.detail.Canary {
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

func (z *summarizer) summarizeTopic(topic string, present []*peer, now time.Time) (s TopicSummary) {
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
		case r.Status == Working:
			if s.Working++; r.LatencyMS > 0 {
				latencies = append(latencies, r.LatencyMS)
			}
			errors = append(errors, r.Errors)
		case r.Status == Failing:
			s.Failing++
		case r.Status == Idle && !r.Tried:
			s.Idle++
		}
		if r.Tried {
			s.Tried++
		}
		if (r.available() || r.Status == Failing || r.Status == Paused && !z.shared) && !p.detail.Standby {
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

func dealShards(n int, topic string, takers []*peer) map[string]Quota {
	parties := make([]*apportion.Party, len(takers))
	for i, p := range takers {
		parties[i] = &apportion.Party{Weight: p.detail.Weight, Holds: p.detail.Topics[topic].Claims}
	}
	seats, short := apportion.Deal(n, parties), false
	for i, p := range parties {
		short = short || p.Holds < seats[i]
	}
	quotas := map[string]Quota{}
	for i, p := range parties {
		if seats[i] > 0 || p.Holds > 0 {
			quotas[takers[i].InstanceID] = Quota{Want: seats[i], Shed: short && p.Holds > seats[i]}
		}
	}
	return quotas
}

func round(f float64) float64 { return math.Round(f*100) / 100 }
