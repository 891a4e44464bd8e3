package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
)

const (
	format     = 1
	maxStuck   = 50
	maxHotKeys = 5
)

// facts are all that one look has found. Judging them needs no clock and no I/O.
type facts struct {
	at          time.Time
	log, masked bool
	topics      []broker.Topic
	survey      ops.GroupDescription
	peers       []member.Peer
	mode        fleet.Mode
	letters     map[string]*int64 // by destination
	mayShare    bool              // their counts may have other groups' letters
	history     *history

	// unknown names all that could not be read. gaps are those of them that may hide a fault.
	unknown, gaps []string

	// unsurveyed says that the survey failed as a whole, so all that is known comes from the members.
	unsurveyed bool
}

// lack records that something could not be read, and that the group cannot be called healthy without it.
func (f *facts) lack(what string) {
	f.unknown = append(f.unknown, what)
	f.gaps = append(f.gaps, what)
}

// isPartial reports whether the survey lacks some partitions or queues.
func (f *facts) isPartial() bool { return f.unsurveyed || len(f.survey.Unreadable) > 0 }

// record adds the facts to their history, and returns the work on each topic.
func (f *facts) record() (works []*work) {
	if !f.unsurveyed {
		f.history.add(f.at, f.survey.Parts)
	}
	for _, t := range f.topics {
		works = append(works, f.workOn(t.Name))
	}
	if !f.unsurveyed {
		f.history.markStandstills(f.at, works, f.log)
	}
	return works
}

func isLive(p member.Peer) bool { return p.Verdict == member.Alive }

// A worker is a live member of weir's, on one topic.
type worker struct {
	*member.Peer
	member.Pace
	member.TopicReport
	settings member.Settings
	hot      []member.HotKey
}

func (w worker) status() fleet.Status { return w.Pace.Status }

// A work is the group's work on one topic.
type work struct {
	topic   string
	workers []worker
	parts   []ops.PartitionLag
	lag     int64

	// hasAllPartitions says that the topic is a log, and that none of its partitions is missing from parts.
	hasAllPartitions bool

	arrivals, completions *float64
	growth                *float64
}

func (f *facts) workOn(topic string) *work {
	w := &work{topic: topic}
	var rate, growth float64
	for i := range f.peers {
		p := &f.peers[i]
		pace, has := p.Paces[topic]
		if !has || !isLive(*p) {
			continue
		}
		in := cmp.Or(p.Report, &member.Report{})
		one := worker{Peer: p, Pace: pace, settings: in.Settings}
		if i := slices.IndexFunc(in.Topics, func(t member.TopicReport) bool { return t.Topic == topic }); i >= 0 {
			one.TopicReport = in.Topics[i]
		}
		one.hot = slices.DeleteFunc(slices.Clone(in.Hot), func(h member.HotKey) bool { return h.Topic != topic })
		// Members that share a queue each see all of its growth.
		if w.workers, rate = append(w.workers, one), rate+pace.Rate; in.Settings.Order != "none" {
			growth += pace.Growth
		} else if math.Abs(pace.Growth) > math.Abs(growth) {
			growth = pace.Growth
		}
	}
	for _, p := range f.survey.Parts {
		if p.Topic != topic {
			continue
		}
		if !f.log {
			w.addTaken(&p)
		}
		w.parts, w.lag = append(w.parts, p), w.lag+p.Lag
	}

	w.hasAllPartitions = f.log && !f.isPartial() && len(w.parts) > 0
	if f.isPartial() && len(w.parts) == 0 {
		w.lag = w.reportedLag()
	}

	arrivals, rise, known := f.history.trend(topic)
	known = known && !f.isPartial()
	switch ours := len(w.workers) > 0; {
	case ours && (!f.log || !known):
		arrivals = max(0, rate+growth)
	case ours:
	case !known:
		return w
	case f.log:
		rate = max(0, arrivals-rise)
	case len(f.survey.Consumers) == 0:
		arrivals = max(0, rise)
	default:
		w.growth = &rise
		return w
	}
	w.arrivals, w.completions, w.growth = &arrivals, &rate, new(arrivals-rate)
	return w
}

// reportedLag returns the backlog of the members' claims, as they report it.
func (w *work) reportedLag() int64 {
	var waiting, buffered int64
	for _, one := range w.workers {
		buffered += one.Pace.Buffered
		if one.settings.Order == "none" {
			waiting = max(waiting, one.Waiting) // members that share a queue each see all of it
		} else {
			waiting += one.Waiting
		}
	}
	return waiting + buffered
}

// addTaken adds the messages that a queue's consumers have. Members know that sooner than the broker's statistics do.
func (w *work) addTaken(p *ops.PartitionLag) {
	var taken int64
	for _, one := range w.workers {
		if n, has := one.TopicReport.Buffered[p.Partition]; has {
			if taken += int64(n); p.Owner != "" {
				p.Owner = several
			} else {
				p.Owner = one.ID
			}
		}
	}
	if p.Owner == "" && p.Unacknowledged != nil && len(w.workers) == 0 {
		taken = *p.Unacknowledged
	}
	p.Lag += taken
}

// secondsToDrain is nil for a backlog that is not shrinking.
func (w *work) secondsToDrain() *float64 {
	switch {
	case w.lag == 0 || w.completions != nil && float64(w.lag) <= *w.completions:
		return new(0.0)
	case w.growth == nil || *w.growth >= 0:
		return nil
	}
	return new(math.Round(min(float64(w.lag)/-*w.growth, 1e9)))
}

// plus is nil if either is.
func plus[N int64 | float64](a, b *N) *N {
	if a == nil || b == nil {
		return nil
	}
	return new(*a + *b)
}

func rounded(n *float64) *float64 {
	if n == nil {
		return nil
	}
	return new(math.Round(*n*100) / 100)
}

// describe fills in all but the verdict.
func (f *facts) describe(works []*work) Status {
	s := Status{
		Format: format, At: f.at, Log: f.log, Partial: f.isPartial(), Members: f.members(), Stuck: f.stuck(), Unknown: append([]string{}, f.unknown...),
		Findings: []Finding{}, HotKeys: []HotKey{}, Topics: []Topic{}, Partitions: []Partition{},
		DeadLetters: new(int64(0)), Unacknowledged: new(int64(0)), Arrivals: new(0.0), Completions: new(0.0), SecondsToDrain: new(0.0),
	}
	for _, n := range f.letters {
		s.DeadLetters = plus(s.DeadLetters, n)
	}
	for i, w := range works {
		s.Lag, s.Arrivals, s.Completions = s.Lag+w.lag, rounded(plus(s.Arrivals, w.arrivals)), rounded(plus(s.Completions, w.completions))
		if d := w.secondsToDrain(); d == nil || s.SecondsToDrain != nil && *d > *s.SecondsToDrain {
			s.SecondsToDrain = d
		}
		s.Topics = append(s.Topics, Topic{w.topic, w.lag, f.topics[i].DeadLetter, f.letters[f.topics[i].DeadLetter]})
		for _, p := range w.parts {
			if s.Unacknowledged = plus(s.Unacknowledged, p.Unacknowledged); !f.log {
				p.End = -1
			}
			s.Partitions = append(s.Partitions, Partition{p.Topic, p.Partition, p.Lag, p.Position, p.End, p.Owner})
		}
		for _, one := range w.workers {
			for _, h := range one.hot {
				if !h.Whole && !s.isStuck(h) {
					s.HotKeys = append(s.HotKeys, HotKey{h.Topic, h.Partition, h.Key, h.Waiting})
				}
			}
		}
	}
	if len(s.Stuck) > 0 || s.Partial {
		s.SecondsToDrain = nil
	}
	if s.Partial {
		s.Unacknowledged = nil
	}
	slices.SortStableFunc(s.HotKeys, func(a, b HotKey) int { return b.Waiting - a.Waiting })
	s.HotKeys = s.HotKeys[:min(len(s.HotKeys), maxHotKeys)]
	return s
}

// isStuck tells a key whose messages wait for one bad one from a key that has too many.
func (s *Status) isStuck(h member.HotKey) bool {
	return slices.ContainsFunc(s.Stuck, func(m Message) bool {
		return m.Topic == h.Topic && m.Partition == h.Partition && (m.Key == h.Key || h.Whole)
	})
}

func (f *facts) members() []Member {
	members, known := []Member{}, map[string]bool{}
	for _, p := range f.peers {
		if known[p.ID] = true; !isLive(p) && p.Verdict != member.Suspect {
			continue
		}
		m := Member{
			ID: p.ID, Status: cmp.Or(p.Status, unknown), Role: "active", Host: p.Host, Version: p.Version, Weight: p.Weight, Load: p.Load, Claims: p.Claims,
			Heartbeat: rounded(new(f.silence(&p).Seconds())),
		}
		for _, pace := range p.Paces {
			m.Rate = *rounded(new(m.Rate + pace.Rate))
		}
		switch in := p.Report; {
		case p.Weight == 0:
			m.Role = "other"
		case p.Canary == "fleet":
			m.Role = "canary"
		case in != nil && in.Settings.Lease && !p.Standby:
			m.Role = "leader"
		case p.Claims == 0:
			m.Role = "standby"
		}
		if p.Report != nil {
			m.Concurrency = p.Report.Settings.Concurrency
		}
		if !isLive(p) {
			m.Status, m.Rate = suspect, 0
		}
		members = append(members, m)
	}

	// The broker's consumers have weir's ids only where all of them are weir's, and on a queue one member may be several.
	others := slices.DeleteFunc(slices.Clone(f.survey.Consumers), func(c ops.Consumer) bool {
		return known[c.ID] || len(members) > 0 && (c.Weir || !f.log)
	})
	for i, c := range others {
		m := Member{ID: cmp.Or(c.ID, fmt.Sprint("consumer-", i+1)), Status: unknown, Role: "other", Host: c.Host}
		for _, p := range f.survey.Parts {
			if c.ID != "" && p.Owner == c.ID {
				m.Claims++
			}
		}
		members = append(members, m)
	}
	return members
}

func (f *facts) silence(p *member.Peer) time.Duration { return max(0, f.at.Sub(p.LastSeen)+p.Skew) }

func (f *facts) excuse(e member.LastError) string {
	if f.masked {
		return e.Masked
	}
	return e.Text
}

func (f *facts) stuck() []Message {
	stuck := []Message{}
	for _, p := range f.peers {
		if !isLive(p) || p.Report == nil {
			continue
		}
		for _, m := range p.Report.Stuck {
			if slices.ContainsFunc(f.topics, func(t broker.Topic) bool { return t.Name == m.Topic }) {
				stuck = append(stuck, Message{
					Topic: m.Topic, Partition: m.Partition, Offset: m.Offset, Key: m.Key, ID: m.ID, Member: p.ID, Serial: m.Serial, State: m.State,
					Seconds: math.Round(max(0, p.LastSeen.Sub(m.Since)+f.silence(&p)).Seconds()), Attempt: m.Attempt, Behind: m.Behind, Error: f.excuse(m.Error),
					SingledOut: m.SingledOut,
				})
			}
		}
	}
	slices.SortStableFunc(stuck, func(a, b Message) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return stuck[:min(len(stuck), maxStuck)]
}
