package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/timestamp"
	"github.com/weir/weir/internal/member"
)

const (
	// passingThrough is how many seconds of work may wait before that counts as a backlog.
	// passingThroughOther is the same for other programs, which commit less often.
	passingThrough      = 3
	passingThroughOther = 15

	// catchingUp is the most seconds that a healthy group needs for its backlog.
	catchingUp = 60

	// longQueue is how many messages must wait for a key before it is to blame.
	longQueue = 10

	// limitReached is the part of a rate limit that must be finishing before the limit is to blame.
	limitReached = 0.7

	// overloaded is the load from which a member can do no more.
	overloaded = 0.9

	adviceForOthers = "Look at the consumers' own logs. They send no heartbeats under this group's name, so weir knows only the broker's view of them."
)

// checkBacklog looks for a backlog on a topic whose messages move, and says what limits the group's speed.
// blocked is how many messages have a finding of their own, as those do that are stuck or stand still.
func (j *judge) checkBacklog(v *topicView, blocked int64) {
	if len(v.members) == 0 {
		j.checkOthersBacklog(v)
		return
	}
	lag := v.lag - blocked
	busiest, slots := v.busiestMember()
	if busiest == nil || float64(lag) <= (passingThrough+2*busiest.settings.BatchWait.Seconds())*(*v.completions) {
		return
	}
	hot := filter(busiest.hot, func(h member.HotKey) bool { return h.Waiting >= longQueue && !j.isStuck(h) })
	if v.parked.Waiting > 0 || v.hasDownRoute() {
		hot = filter(hot, func(h member.HotKey) bool { return !h.Fails }) // the finding on parked keys or on the route stands for those
	}
	allRun := len(hot) == 0 && lag-v.scheduled() <= int64(slots)
	// Members count only what waits in memory, so the rest of the lag may be that of the stuck keys too.
	onlyStuckKeysWait := (blocked > 0 || v.hasDownRoute()) && (len(hot) == 0 && !busiest.Saturated || busiest.Pace.Rate == 0)
	isUnreported := busiest.backlog() == 0 && j.history.hasJustDoubled(v.topic) // it has come since the members' last heartbeats
	if allRun || onlyStuckKeysWait || isUnreported || busiest.isBurst(hot) {
		return
	}
	verdict, trend := j.trendOf(v)
	cause, why, advice := j.bottleneck(v, busiest, hot)
	j.add(verdict, cause, why+"; "+trend, advice)
}

// scheduled returns how many messages in the members' memory wait with jobs that are not due yet.
func (v *topicView) scheduled() (n int64) {
	for _, m := range v.members {
		n += m.Scheduled
	}
	return n
}

// busiestMember returns the member with the largest backlog, or nil if none has a claim. It also returns
// how many messages the members with claims can handle at once.
func (v *topicView) busiestMember() (busiest *topicMember, slots int) {
	for i, m := range v.members {
		if m.Pace.Claims == 0 {
			continue
		}
		slots += m.slots()
		if busiest == nil || m.backlog() > busiest.backlog() {
			busiest = &v.members[i]
		}
	}
	return busiest, slots
}

// isBurst reports whether a member's backlog has just come, and will be gone in a few seconds.
// It goes by the handler's latency, since the measured rate has not caught up yet.
func (m topicMember) isBurst(hot []member.HotKey) bool {
	rounds := float64(m.backlog()) / float64(max(1, m.slots()))
	if len(hot) > 0 {
		rounds = max(rounds, float64(hot[0].Waiting))
	}
	isNew := m.Steady < passingThrough*time.Second
	return isNew && m.LatencyMS > 0 && m.settings.Rate == 0 && rounds*m.LatencyMS < 1000*passingThrough
}

// trendOf returns the verdict on a topic's backlog, and a clause that says where it is heading.
func (j *judge) trendOf(v *topicView) (Verdict, string) {
	text := waiting(v.runnable()) + j.onTopic(v.topic)
	switch drain := v.secondsToDrain(); {
	case drain != nil && *drain <= catchingUp:
		return Healthy, text + ", and will be done in " + plain.Span(time.Duration(*drain)*time.Second)
	case drain != nil:
		return FallingBehind, text + ", which is " + plain.Span(time.Duration(*drain)*time.Second) + " of work"
	case v.growth != nil && *v.growth > 0:
		j.isBehind = true
		return FallingBehind, text + ", and that backlog grows by " + plain.Rate(*v.growth)
	case len(v.members) > 0 && *v.completions == 0: // long jobs end too seldom to show a trend
		return FallingBehind, text
	default:
		j.isBehind = true
		return FallingBehind, text + ", and that backlog is not shrinking"
	}
}

// bottleneck says what limits the member with the most to do, and records in WouldHelp what would ease that.
// hot are that member's hot keys, the hottest first.
func (j *judge) bottleneck(v *topicView, m *topicMember, hot []member.HotKey) (cause Cause, why, advice string) {
	s := m.settings
	oneKeyDominates := len(hot) > 0 && 2*int64(hot[0].Waiting) >= m.Pace.Buffered
	failing := slices.IndexFunc(hot, func(h member.HotKey) bool { return h.Fails && !h.Whole })
	switch {
	case m.Report == nil:
		return CauseBacklog, "member " + m.ID + " has not said what limits it", "Look at that member's metrics and its log."

	case m.waitsForGroupRate() && j.Completions != nil && *j.Completions < limitReached*m.Report.GroupRate.Limit:
		return CauseBacklog, fmt.Sprintf("the group may start %s, and finishes only %s", plain.Rate(m.Report.GroupRate.Limit), plain.Rate(*j.Completions)),
			"An attempt that fails or is postponed counts towards --group-rate too, so look for those in the members' logs. " +
				"For a few seconds after a member has started or died, a part of the rate also goes unused."

	case m.waitsForGroupRate():
		return CauseGroupRate, "the whole group is limited to " + plain.Rate(m.Report.GroupRate.Limit),
			"Raise --group-rate on all members, if the service can take more. More members or concurrency would not help."

	case m.Relapsing:
		return CauseFailingKey, "most messages fail while a few succeed, so weir tries only a few at a time: " + firstLine(j.errorText(m.Error)),
			"Run weir keys list to see which keys and topics fail. If those have nothing in common, look at the handler. More members would not help."

	case m.finishesNothing():
		return CauseBacklog, "every worker is busy, and none has finished lately",
			"Either the jobs are long, or the handler hangs. Run weir status again in 10 s: it then says how long they have run."

	case s.Rate > 0 && m.Pace.Rate >= limitReached*s.Rate:
		return CauseRateLimit, "the rate is limited to " + plain.Rate(s.Rate) + " for each member",
			"Raise the limit with weir set --rate. " + j.adviseScalingOut(m)

	case failing >= 0 && (failing == 0 && oneKeyDominates || !m.Saturated):
		h := hot[failing]
		return CauseFailingKey, fmt.Sprintf("key %s does not succeed, and %s of it wait", plain.Name(h.Key), plain.Count(h.Waiting, "message")), lookAtKeys(h.Key)

	case m.Throttled > 0:
		return CauseOverload,
			"the handler is overloaded or has just recovered, so weir sends it only " + plain.Count(m.Throttled, "job") + " at a time",
			"Give the handler more capacity. More concurrency would not help."

	case len(hot) > 0 && hot[0].Whole, s.Order == "partition" && m.Pace.Claims <= s.Concurrency:
		j.WouldHelp.Partitions = true
		return CauseOrder, "messages run one at a time, in the order of their partition or queue",
			"Give the messages keys and use --order key, or add " + j.partsName() + ". More members or concurrency would not help."

	case oneKeyDominates || len(hot) > 0 && !m.Saturated:
		why = fmt.Sprintf("key %s is hot: %s of it wait in memory, and run one at a time", plain.Name(hot[0].Key), plain.Count(hot[0].Waiting, "message"))
		if !oneKeyDominates {
			why = "too few keys have work to keep the workers busy; " + why
		}
		advice = "Make the handler faster for that key, or spread its messages over more keys. "
		if s.Batch > 1 {
			advice += "If the handler applies a batch in order, raise --batch-per-key. "
		}
		return CauseHotKey, why, advice + "More members, concurrency or " + j.partsName() + " would not help."

	case m.Load >= overloaded:
		return CauseOverload, fmt.Sprintf("member %s is at %.0f%% load", m.ID, 100*m.Load), j.adviseScalingOut(m) + " More concurrency would not help."

	case m.Saturated:
		j.WouldHelp.Concurrency = true
		return CauseConcurrency, fmt.Sprintf("there is too little concurrency: at %d, every worker is busy", s.Concurrency),
			fmt.Sprintf("If the handler can take more, run weir set --concurrency %d. %s", v.concurrencyNeeded(s.Concurrency), j.adviseScalingOut(m))

	default:
		return CauseBacklog, "workers are free, so reading from the broker sets the pace", j.adviseScalingOut(m)
	}
}

// finishesNothing reports whether all the member's workers are busy, and none has finished in the time that a few jobs take.
func (m topicMember) finishesNothing() bool {
	isOverdue := m.LatencyMS == 0 || m.Steady > time.Duration(3*m.LatencyMS)*time.Millisecond+time.Second
	return m.Saturated && m.Pace.Rate == 0 && m.settings.Rate == 0 && isOverdue && !m.mergesTopics() // it may work on another topic
}

// adviseScalingOut says whether more members would take work off m, and records that in WouldHelp.
// They would only if they share its queue, or it has a partition to give.
func (j *judge) adviseScalingOut(m *topicMember) string {
	if !j.log && m.isUnordered() || m.Pace.Claims > 1 {
		j.WouldHelp.Members = true
		return "More members would help."
	}
	j.WouldHelp.Partitions = true
	return "More members would help only with more " + j.partsName() + "."
}

// concurrencyNeeded returns a concurrency that would keep up, and clear the backlog in catchingUp seconds.
// It is from 2 to 16 times the present one.
func (v *topicView) concurrencyNeeded(present int) int {
	if *v.completions <= 0 {
		return 2 * present
	}
	rateNeeded := *v.arrivals + float64(v.runnable())/catchingUp
	needed := int(float64(present)*rateNeeded/(*v.completions)) + 1
	return max(2*present, min(needed, 16*present))
}

// checkOthersBacklog looks for a backlog on a topic that another program consumes, from the broker's view alone.
func (j *judge) checkOthersBacklog(v *topicView) {
	if !j.isOthersBacklog(v) {
		return
	}
	verdict, text := j.trendOf(v)
	if age := j.oldestAge(v); age > 0 {
		text += "; the oldest is " + plain.Span(age) + " old"
	}
	j.WouldHelp.Members = !j.log || len(j.Members) < len(v.parts)
	j.WouldHelp.Partitions = !j.WouldHelp.Members
	j.add(verdict, CauseBacklog, text, adviceForOthers)
}

// isOthersBacklog reports whether more messages wait than another program would have on their way through.
func (j *judge) isOthersBacklog(v *topicView) bool {
	// Each partition may end in a transaction's marker, which some consumers never commit.
	var markers int64
	for _, p := range v.parts {
		markers += min(p.Lag, 1)
	}
	age := j.oldestAge(v)
	isYoung := age != 0 && age < passingThroughOther*time.Second
	isPassing := v.completions != nil && float64(v.lag) <= passingThroughOther*(*v.completions)
	return v.lag > max(markers, longQueue) && !isYoung && !isPassing
}

// oldestAge returns the age of the topic's oldest unfinished message, or zero if the broker
// does not tell, or if its producer's clock is ahead or in the wrong unit.
func (j *judge) oldestAge(v *topicView) (age time.Duration) {
	for _, p := range v.parts {
		if timestamp.IsPlausible(p.Oldest) {
			age = max(age, j.at.Sub(p.Oldest))
		}
	}
	return age
}
