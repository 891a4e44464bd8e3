package status

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
)

// facts are all that one look has read. Judging them needs no clock and no I/O.
type facts struct {
	at         time.Time
	log        bool           // the broker is a partitioned log, and not a queue
	masked     bool           // as Monitor.Masked
	topics     []broker.Topic // of the views, among which a pattern is one
	patterns   patterns
	merged     Merged
	isNarrowed bool // the caller has chosen topics
	peers      []member.Peer
	mode       fleet.Mode // read only while no member is alive
	history    *history

	// described is the broker's view of the group. describeFailed says that it could not be read at
	// all, so everything that is known comes from the members.
	described      ops.GroupDescription
	describeFailed bool

	deadLetters       map[string]*int64 // by destination; nil where the number is not known
	sharesDeadLetters bool              // those numbers may include other groups' dead letters

	// storedLogs are the parking logs that were read from the broker, by topic.
	storedLogs map[string][]storedLog
	orphans    []ops.Orphan

	// unknown names all that could not be read. gaps are those of them that may hide a fault.
	unknown, gaps []string
}

// addGap records that something could not be read, and that the group cannot be called healthy without it.
func (f *facts) addGap(what string) {
	f.unknown = append(f.unknown, what)
	f.gaps = append(f.gaps, what)
}

// isPartial reports whether the broker's view lacks some partitions or queues.
func (f *facts) isPartial() bool { return f.describeFailed || len(f.described.Unreadable) > 0 }

// silence returns the time since a member's last heartbeat, corrected for its clock.
func (f *facts) silence(p *member.Peer) time.Duration { return max(0, f.at.Sub(p.LastSeen)+p.Skew) }

// ageOf returns the time since a moment on a member's clock.
func (f *facts) ageOf(p *member.Peer, moment time.Time) time.Duration {
	return p.LastSeen.Sub(moment) + f.silence(p)
}

// dueOf turns a due time on a member's clock into one on this machine's. It returns nil for zero.
func dueOf(p *member.Peer, due time.Time) *time.Time {
	if due.IsZero() {
		return nil
	}
	return new(due.Add(-p.Skew).Round(time.Second))
}

// errorText returns the form of a handler's error that may be shown.
func (f *facts) errorText(e member.LastError) string {
	if f.masked {
		return e.Masked
	}
	return e.Text
}

func isLive(p member.Peer) bool { return p.Verdict == member.Alive }

// record adds the facts to their history, and returns the view of each topic.
func (f *facts) record() (views []*topicView) {
	if !f.describeFailed {
		f.history.add(f.at, f.described.Parts, f.patterns)
	}
	for _, t := range f.topics {
		views = append(views, f.viewOf(t.Name))
	}
	if !f.describeFailed {
		f.history.markStandstills(f.at, views, f.log)
	}
	return views
}

// A topicMember is a live member of weir's, with what it says of one topic.
type topicMember struct {
	*member.Peer
	member.Pace
	member.TopicReport
	settings member.Settings
	hot      []member.HotKey
}

// status returns the member's status on the topic.
func (m topicMember) status() fleet.Status {
	switch {
	case m.Pace.Status != fleet.Failing || m.healthError() != "":
		return m.Pace.Status
	case m.Relapsing || m.hasSucceededWithin(betweenSuccesses):
		return fleet.Working // Its heartbeat has caught it between two successes.
	case m.Recovering:
		return fleet.Idle // Its failures are out of date.
	default:
		return fleet.Failing
	}
}

// hasSucceededWithin reports whether a member with failures has had a success so shortly before its last heartbeat.
func (m topicMember) hasSucceededWithin(d time.Duration) bool {
	return m.LastSeen.Sub(m.SucceededAt) < d
}

// backlog returns the messages of the member's claims, but for those of parked keys that wait.
func (m topicMember) backlog() int64 { return m.Waiting + m.Pace.Buffered + m.Parked - m.ParkedWaiting }

// parking returns what the member says of its parked keys, which from an older one is nothing.
func (m topicMember) parking() *member.ParkingReport {
	return cmp.Or(m.Parking, &member.ParkingReport{})
}

// motion returns what the member says of its claims' motion, which from an older one is nothing.
func (m topicMember) motion() *member.Motion { return cmp.Or(m.Motion, &member.Motion{}) }

// slots returns how many messages the member can handle at once.
func (m topicMember) slots() int { return m.settings.Concurrency * m.settings.Batch }

// isUnordered reports whether the member keeps no order. On a queue it then shares the whole backlog with its peers.
func (m topicMember) isUnordered() bool { return m.settings.Order == "none" }

// mergesTopics reports whether the member runs the messages of all its topics in one order.
func (m topicMember) mergesTopics() bool { return m.settings.Order == orderAcrossTopics }

// healthError returns the error of the member's health check, or "".
func (m topicMember) healthError() string { return cmp.Or(m.Report, &member.Report{}).HealthError }

// A topicView joins what the broker and the members say of one topic.
type topicView struct {
	topic   string
	matched map[string]bool // the topics, if it is a pattern's
	// isNarrowed says that it has only some of a pattern's topics, while its members report on all.
	isNarrowed bool

	members []topicMember
	parts   []ops.PartitionLag
	lag     int64

	// parked counts the topic's parked keys, and parkedOn those of each partition. The lags include their messages.
	parked   member.ParkedCount
	parkedOn map[int32]member.ParkedCount

	// hasAllPartitions says that the topic is a log, and that none of its partitions is missing from parts.
	hasAllPartitions bool

	// These are messages a second, or nil where that is not known. growth is that of the lag.
	arrivals, completions, growth *float64
}

// parkedIn returns what is parked on one of the view's partitions.
func (v *topicView) parkedIn(p *ops.PartitionLag) member.ParkedCount {
	return v.parkedOn[v.numberOf(p.Topic, p.Partition)]
}

// runnable returns the lag without the messages of parked keys that wait.
func (v *topicView) runnable() int64 { return v.lag - v.parked.Waiting }

// membersWith returns the members that have one of the statuses on the topic.
func (v *topicView) membersWith(statuses ...fleet.Status) []topicMember {
	return filter(v.members, func(m topicMember) bool { return slices.Contains(statuses, m.status()) })
}

// filter returns a new slice with the items for which keep is true.
func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

// viewOf picks out and joins the facts about one topic.
func (f *facts) viewOf(topic string) *topicView {
	v := &topicView{topic: topic, matched: f.matchedBy(topic), isNarrowed: f.isNarrowed && isPattern(topic), members: f.membersOn(topic)}
	for _, p := range f.described.Parts {
		if !v.covers(p.Topic) {
			continue
		}
		if !f.log {
			v.addDelivered(&p)
		}
		v.parts = append(v.parts, p)
		v.lag += p.Lag
	}
	for i := range v.members {
		m := &v.members[i]
		m.hot = filter(m.hot, func(h member.HotKey) bool { return v.covers(h.Topic) })
	}
	v.hasAllPartitions = f.log && !f.isPartial() && len(v.parts) > 0
	if f.isPartial() && len(v.parts) == 0 {
		v.lag = v.reportedLag()
	}
	f.countParked(v)
	v.lag += v.parked.Messages
	for i := range v.parts {
		v.parts[i].Lag += v.parkedIn(&v.parts[i]).Messages
	}
	f.setRates(v)
	return v
}

// membersOn returns the live members of weir's that consume a topic.
func (f *facts) membersOn(topic string) (members []topicMember) {
	for i := range f.peers {
		p := &f.peers[i]
		pace, consumes := p.Paces[topic]
		if !consumes || !isLive(*p) {
			continue
		}
		report := cmp.Or(p.Report, &member.Report{})
		m := topicMember{Peer: p, Pace: pace, settings: report.Settings}
		if at := slices.IndexFunc(report.Topics, func(t member.TopicReport) bool { return t.Topic == topic }); at >= 0 {
			m.TopicReport = report.Topics[at]
		}
		m.hot = filter(report.Hot, func(h member.HotKey) bool { return h.Topic == topic || isPattern(topic) })
		members = append(members, m)
	}
	return members
}

// setRates fills in a topic's rates, from the best source that there is. Members know their completions.
// The history of a log shows its arrivals, and that of a queue only how its backlog grows.
func (f *facts) setRates(v *topicView) {
	completions, reportedGrowth := v.reportedRates()
	arrivals, growth, hasHistory := f.history.trend(v.topic, v.rateWindow())
	hasHistory = hasHistory && !f.isPartial()
	switch {
	case len(v.members) > 0:
		if hasHistory && v.hasUnheardBacklog() { // members report only the growth of their own shards
			reportedGrowth = max(reportedGrowth, growth)
		}
		if !f.log || !hasHistory {
			arrivals = max(0, completions+reportedGrowth)
		}
	case !hasHistory:
		return
	case f.log:
		completions = max(0, arrivals-growth)
	case len(f.described.Consumers) == 0:
		arrivals = max(0, growth)
	default:
		v.growth = &growth
		return
	}
	v.arrivals = &arrivals
	v.completions = &completions
	v.growth = new(arrivals - completions)
}

// rateWindow returns the time that the fastest member's rate covers. The broker's rates compare with it only over the same time.
func (v *topicView) rateWindow() time.Duration {
	working := filter(v.members, func(m topicMember) bool { return m.Pace.Claims > 0 })
	if len(working) == 0 {
		return trendTime
	}
	return slices.MaxFunc(working, func(a, b topicMember) int { return cmp.Compare(a.Pace.Rate, b.Pace.Rate) }).Steady
}

// reportedRates returns the completions and the growth of the backlog, as the members report them.
func (v *topicView) reportedRates() (completions, growth float64) {
	for _, m := range v.members {
		completions += m.Pace.Rate + m.Screening.FilterRate + m.DeadLetterRate
		if !m.isUnordered() {
			growth += m.Growth
		} else if math.Abs(m.Growth) > math.Abs(growth) {
			growth = m.Growth // members that share a queue each see all of its growth
		}
	}
	return completions, growth
}

// reportedLag returns the backlog of the members' claims, as they report it, without what is parked.
func (v *topicView) reportedLag() int64 {
	var waiting, buffered int64
	for _, m := range v.members {
		buffered += m.Pace.Buffered
		if m.isUnordered() {
			waiting = max(waiting, m.Waiting) // members that share a queue each see all of it
		} else {
			waiting += m.Waiting
		}
	}
	return waiting + buffered
}

// addDelivered adds to a queue's lag the messages that its consumers have and have not finished, and
// names its owner. Members know that sooner than the broker's statistics do.
func (v *topicView) addDelivered(p *ops.PartitionLag) {
	var delivered int64
	for _, m := range v.members {
		n, hasClaim := m.TopicReport.Buffered[p.Partition]
		if !hasClaim {
			continue
		}
		delivered += int64(n)
		if p.Owner == "" {
			p.Owner = m.ID
		} else {
			p.Owner = ops.SeveralOwners
		}
	}
	if p.Owner == "" && p.Unacknowledged != nil && len(v.members) == 0 {
		delivered = *p.Unacknowledged
	}
	p.Lag += delivered
}
