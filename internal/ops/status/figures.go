package status

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
)

const (
	// format is the version of a Status's JSON.
	format = 1

	// These limit the lists of a Status.
	maxStuck   = 50
	maxHotKeys = 5
	maxTopKeys = 10
	maxTenants = 5
)

// figures returns a Status with its numbers and tables, but no verdict and no findings.
// Its lists are never nil, so that JSON shows them as empty.
func (f *facts) figures(views []*topicView) Status {
	s := Status{
		Format:     format,
		At:         f.at,
		Log:        f.log,
		Merged:     f.merged,
		Partial:    f.isPartial(),
		Members:    f.members(),
		Parked:     f.parkedFigures(views),
		Unknown:    append([]string{}, f.unknown...),
		Findings:   []Finding{},
		HotKeys:    []HotKey{},
		Topics:     []Topic{},
		Partitions: []Partition{},

		// Each sum turns nil once a part of it is not known.
		DeadLetters:    new(int64(0)),
		Unacknowledged: new(int64(0)),
		Arrivals:       new(0.0),
		Completions:    new(0.0),
		secondsForRest: new(0.0),
	}
	stuck, long := splitLongJobs(f.stuckMessages(), views)
	s.Stuck = stuck[:min(len(stuck), maxStuck)]
	s.LongJobs = long[:min(len(long), maxStuck)]
	s.MoreStuck = f.countStuck() - len(long) - len(s.Stuck)
	s.Mode = f.mode
	for _, n := range f.deadLetters {
		s.DeadLetters = plus(s.DeadLetters, n)
	}
	var members []topicMember
	for i, v := range views {
		members = append(members, v.members...)
		destination := f.topics[i].DeadLetter
		s.Topics = append(s.Topics, Topic{Topic: v.topic, Lag: v.lag, Parked: v.parked.Messages, DeadLetter: destination, DeadLetters: f.deadLetters[destination]})
		s.addTopic(v)
	}
	s.Versions = versionsOf(members)
	if s.Partial {
		s.Unacknowledged = nil
	}
	slices.SortStableFunc(s.HotKeys, func(a, b HotKey) int { return b.Waiting - a.Waiting })
	s.HotKeys = s.HotKeys[:min(len(s.HotKeys), maxHotKeys)]
	return s
}

// addTopic adds a topic's numbers to the group's, and its partitions and hot keys to their tables.
func (s *Status) addTopic(v *topicView) {
	s.Lag += v.lag
	for _, m := range v.members {
		s.Filtered += m.Screening.Filtered
	}
	s.Arrivals = rounded(plus(s.Arrivals, v.arrivals))
	s.Completions = rounded(plus(s.Completions, v.completions))
	if d := v.secondsToDrain(); d == nil || s.secondsForRest != nil && *d > *s.secondsForRest {
		s.secondsForRest = d
	}
	for _, p := range v.parts {
		s.Unacknowledged = plus(s.Unacknowledged, p.Unacknowledged)
		if !s.Log {
			p.End = -1
		}
		s.Partitions = append(s.Partitions, Partition{p.Topic, p.Partition, p.Lag, v.parkedIn(&p).Messages, p.Position, p.End, p.Owner})
	}
	for _, m := range v.members {
		for _, h := range m.hot {
			if !h.Whole && !h.Fails && !s.isStuck(h) {
				s.HotKeys = append(s.HotKeys, HotKey{h.Topic, h.Partition, h.Key, h.Waiting})
			}
		}
	}
}

// isStuck reports whether a key's messages wait for a stuck one. Such a key does not count as hot.
func (s *Status) isStuck(h member.HotKey) bool {
	return slices.ContainsFunc(s.Stuck, func(m Message) bool {
		return m.Topic == h.Topic && m.Partition == h.Partition && (m.Key == h.Key || h.Whole)
	})
}

// members lists the members that are alive or suspect, and then the consumers that only the broker knows of.
func (f *facts) members() []Member {
	members := []Member{}
	heard := map[string]bool{}
	for _, p := range f.peers {
		heard[p.ID] = true
		if isLive(p) || p.Verdict == member.Suspect {
			members = append(members, f.memberOf(&p))
		}
	}

	// The broker does not always know a member by its id, and on a queue one member may be several
	// consumers. So where heartbeats arrive, a consumer that may be one of their senders is left out.
	others := filter(f.described.Consumers, func(c ops.Consumer) bool {
		mayBeListed := len(members) > 0 && (c.Weir || !f.log)
		return !heard[c.ID] && !mayBeListed
	})
	for i, c := range others {
		m := Member{ID: cmp.Or(c.ID, fmt.Sprint("consumer-", i+1)), Status: unknown, Role: "other", Host: c.Host}
		for _, p := range f.described.Parts {
			if c.ID != "" && p.Owner == c.ID {
				m.Claims++
			}
		}
		members = append(members, m)
	}
	return members
}

// memberOf returns the row of a member whose heartbeats have been read.
func (f *facts) memberOf(p *member.Peer) Member {
	m := Member{
		ID: p.ID, Status: cmp.Or(ShownStatus(p), unknown), Role: roleOf(p), Host: p.Host, Version: p.Version,
		Weight: p.Weight, Load: p.Load, Claims: p.Claims, Heartbeat: new(round(f.silence(p).Seconds())),
	}
	if p.Report != nil {
		m.Concurrency = p.Report.Settings.Concurrency
	}
	if !isLive(*p) {
		m.Status = suspect
		return m
	}
	for _, pace := range p.Paces {
		m.Rate = round(m.Rate + pace.Rate)
	}
	return m
}

// ShownStatus returns the status to show for a member. That is its own, or "busy", which its heartbeat cannot say.
func ShownStatus(p *member.Peer) fleet.Status {
	if isLive(*p) && isBusy(p) {
		return busy
	}
	return p.Status
}

// isBusy reports whether a member has jobs running, while its heartbeat tells only of no recent success, or of failures that are out of date.
func isBusy(p *member.Peer) bool {
	if p.Report == nil || p.Report.HealthError != "" || p.Status != fleet.Idle && p.Status != fleet.Failing {
		return false
	}
	topics := p.Report.Topics
	fails := slices.ContainsFunc(topics, func(t member.TopicReport) bool { return p.Paces[t.Topic].Status == fleet.Failing && !t.Recovering })
	return !fails && slices.ContainsFunc(topics, func(t member.TopicReport) bool { return t.Busy })
}

func roleOf(p *member.Peer) string {
	switch {
	case p.Weight == 0: // only weir's members have a weight
		return "other"
	case p.Canary == "fleet":
		return "canary"
	case p.Report != nil && p.Report.Settings.Lease && !p.Standby:
		return "leader"
	case p.Claims == 0:
		return "standby"
	default:
		return "active"
	}
}

// stuckMessages lists what the live members report as stuck on the group's topics, the oldest first.
func (f *facts) stuckMessages() []Message {
	stuck := []Message{}
	for _, p := range f.peers {
		if !isLive(p) || p.Report == nil {
			continue
		}
		for _, m := range p.Report.Stuck {
			if !f.shows(m.Topic) {
				continue
			}
			age := max(0, f.ageOf(&p, m.Since))
			var attemptSeconds *float64
			if !m.Started.IsZero() {
				attemptSeconds = new(math.Round(max(0, f.ageOf(&p, m.Started).Seconds())))
			}
			stuck = append(stuck, Message{
				Topic: m.Topic, MessageTopic: m.MessageTopic, Partition: m.Partition, Offset: m.Offset, Key: m.Key, ID: m.ID, Member: p.ID, Serial: m.Serial,
				State: m.State, Seconds: math.Round(age.Seconds()), Attempt: m.Attempt, Behind: m.Behind, Error: f.errorText(m.Error),
				ErrorLine:  firstLine(f.errorText(m.Error)),
				SingledOut: m.SingledOut, Unordered: m.Unordered, Parked: m.Parked, Stopped: m.Stopped, Due: dueOf(&p, m.Due), cause: m.Error,
				AttemptSeconds: attemptSeconds, outlasted: m.Outlasted,
			})
		}
	}
	slices.SortStableFunc(stuck, func(a, b Message) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return stuck
}

// countStuck counts the stuck messages on the group's topics. Those that a member had no room to report
// are taken to be on the topics of those that it did.
func (f *facts) countStuck() (n int) {
	for _, p := range f.peers {
		if !isLive(p) || p.Report == nil {
			continue
		}
		if shown := filter(p.Report.Stuck, func(m member.Stuck) bool { return f.shows(m.Topic) }); len(shown) > 0 {
			n += len(shown) + p.Report.MoreStuck
		}
	}
	return n
}

// parkedFigures adds up what is parked on all topics.
func (f *facts) parkedFigures(views []*topicView) Parked {
	p := Parked{TopKeys: []ParkedKey{}}
	var members []topicMember
	for _, v := range views {
		waits := v.parkedWaits()
		p.Keys += int64(v.parked.Keys)
		p.Messages += v.parked.Messages
		p.WaitingKeys += waits.keys()
		p.WaitingMessages += v.parked.Waiting
		p.DamagedKeys += waits.damaged
		p.NextDue = earlier(p.NextDue, waits.nextDue)
		p.TopKeys = append(p.TopKeys, f.parkedKeysOn(v)...)
		members = append(members, v.members...)
	}
	slices.SortStableFunc(p.TopKeys, compareParkedKeys)
	p.TopKeys = p.TopKeys[:min(len(p.TopKeys), maxTopKeys)]
	tenants := tenantsOf(members)
	p.Tenants = tenants[:min(len(tenants), maxTenants)]
	return p
}

// parkedKeysOn lists the parked keys that a topic's members describe, the gravest first.
func (f *facts) parkedKeysOn(v *topicView) (keys []ParkedKey) {
	for _, m := range v.members {
		for _, k := range cmp.Or(m.Report, &member.Report{}).Parked {
			if !v.covers(k.Topic) {
				continue
			}
			own := m.firstTopicOf(&k)
			keys = append(keys, ParkedKey{
				MessageTopic: own, shownTopic: f.merged.Label(k.Topic, own),
				Topic: k.Topic, Partition: k.Partition, Key: k.Key, Unordered: k.Unordered, Tenant: k.Tenant, Member: m.ID, State: k.State,
				Seconds: math.Round(max(0, f.ageOf(m.Peer, k.Since).Seconds())), Attempt: k.Attempt, Messages: k.Messages,
				Due: dueOf(m.Peer, k.Due), Stopped: k.Stopped, Error: f.errorText(k.Error), cause: k.Error,
			})
		}
	}
	slices.SortStableFunc(keys, compareParkedKeys)
	return keys
}

// compareParkedKeys sorts damaged keys first and postponed ones last, and otherwise the longest first.
func compareParkedKeys(a, b ParkedKey) int {
	place := map[member.StuckState]int{member.Damaged: -1, member.Postponed: 1}
	return cmp.Or(place[a.State]-place[b.State], cmp.Compare(b.Messages, a.Messages))
}

// tenantsOf adds up the tenants that members report, and sorts them. The list is never nil.
func tenantsOf(members []topicMember) []member.ParkedTenant {
	tenants := []member.ParkedTenant{}
	for _, m := range members {
		for _, t := range m.parking().Tenants {
			i := slices.IndexFunc(tenants, func(other member.ParkedTenant) bool { return other.Tenant == t.Tenant })
			if i < 0 {
				tenants = append(tenants, t)
				continue
			}
			tenants[i].Keys += t.Keys
			tenants[i].WaitingKeys += t.WaitingKeys
			tenants[i].FailingKeys += t.FailingKeys
			tenants[i].Messages += t.Messages
		}
	}
	slices.SortFunc(tenants, member.CompareTenants)
	return tenants
}

// earlier returns the earlier of two times, either of which may be nil.
func earlier(a, b *time.Time) *time.Time {
	if a == nil || b != nil && b.Before(*a) {
		return b
	}
	return a
}

// plus returns the sum, or nil if either number is not known.
func plus[N int64 | float64](a, b *N) *N {
	if a == nil || b == nil {
		return nil
	}
	return new(*a + *b)
}

// round keeps two decimals.
func round(n float64) float64 { return math.Round(n*100) / 100 }

// rounded is round for a number that may not be known.
func rounded(n *float64) *float64 {
	if n == nil {
		return nil
	}
	return new(round(*n))
}
