package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// stalledAfter is how long a backlog may stand still before it is stuck. It is longer than a start,
// a rebalance or a takeover, and than two of another program's commit intervals.
const stalledAfter = 12 * time.Second

// ownerOf returns a member that has the partition, or nil if none that can be heard does.
func (v *topicView) ownerOf(p *ops.PartitionLag) *topicMember {
	i := slices.IndexFunc(v.members, func(m topicMember) bool { return m.ID == p.Owner || p.Owner == ops.SeveralOwners && m.Pace.Claims > 0 })
	if i < 0 {
		return nil
	}
	return &v.members[i]
}

// hasBacklog reports whether a partition has unfinished messages, other than those of parked keys that wait.
// Where another program has it, a lag of one counts only if the broker has found a message there.
// It may be a transaction's marker, which some consumers never commit.
func (v *topicView) hasBacklog(p *ops.PartitionLag, log bool) bool {
	if log && p.Lag == 1 && p.Owner != "" && v.ownerOf(p) == nil {
		return !p.Oldest.IsZero()
	}
	return p.Lag > v.parkedIn(p).Waiting
}

// partitionOf returns the partition that a member's claim is on. On Pulsar a partition may be several claims.
func (v *topicView) partitionOf(motion *member.Motion, claim int32) int32 {
	if !v.hasAllPartitions || isPattern(v.topic) || motion.Shards <= len(v.parts) {
		return claim
	}
	return claim / int32(motion.Shards/len(v.parts))
}

// isActive reports whether a member says that it works on the partition.
func (v *topicView) isActive(p *ops.PartitionLag) bool {
	number := v.numberOf(p.Topic, p.Partition)
	return slices.ContainsFunc(v.members, func(m topicMember) bool {
		if m.Motion == nil { // an older member tells only of the whole topic
			return (m.ID == p.Owner || p.Owner == ops.SeveralOwners) && (m.Pace.Rate > 0 || m.Saturated)
		}
		return slices.ContainsFunc(m.Motion.Active, func(claim int32) bool { return v.partitionOf(m.Motion, claim) == number })
	})
}

// hasAdvanced reports whether the broker shows that messages were finished between two looks.
func (v *topicView) hasAdvanced(was, is *ops.PartitionLag, log bool) bool {
	if log {
		// Retention also lowers the lag, and then it moves the start.
		return is.Position != was.Position || is.Through != was.Through || is.Lag < was.Lag && is.Start == was.Start
	}
	if was.Owner != "" || is.Owner != "" {
		return false // the count also changes as a member takes messages and gives them back
	}
	return is.Lag < was.Lag || is.Unacknowledged != nil && was.Unacknowledged != nil && *is.Unacknowledged < *was.Unacknowledged
}

// stallOn returns what a member says of its stalled claim on a partition, and for how long that has lasted.
func (j *judge) stallOn(v *topicView, p *ops.PartitionLag) (owner *topicMember, stall member.Stall, lasted time.Duration) {
	for i, m := range v.members {
		for _, s := range cmp.Or(m.Motion, &member.Motion{}).Stalled {
			if v.partitionOf(m.Motion, s.Partition) == v.numberOf(p.Topic, p.Partition) {
				return &v.members[i], s, m.LastSeen.Sub(s.Since)
			}
		}
	}
	return nil, member.Stall{}, 0
}

// checkStandstills looks for partitions that have a backlog, and on which nothing runs or finishes,
// whatever the cause. It returns how many messages its finding accounts for, and whether that explains the topic's backlog.
func (j *judge) checkStandstills(v *topicView) (lag int64, explainsAll bool) {
	var stuck []*ops.PartitionLag
	var firstLasted time.Duration  // how long stuck[0] has stood still
	var doubtful *ops.PartitionLag // the first that has stood still for a time that is not known
	isMerged := slices.ContainsFunc(v.members, topicMember.mergesTopics)
	for i := range v.parts {
		p := &v.parts[i]
		still, standsStill := j.history.standstills[partID{p.Topic, p.Partition}]
		// A parked message holds up no other, so it explains nothing.
		isExplained := slices.ContainsFunc(j.Stuck, func(m Message) bool {
			return (m.Topic == p.Topic || isMerged) && m.Partition == p.Partition && !v.isSetAside(&m)
		})
		awaitsRoute := v.hasDownRoute() && v.ownerOf(p) != nil
		if !standsStill || isExplained || awaitsRoute || j.isWithSilentMember(v, p) {
			continue
		}
		lasted := j.at.Sub(still.since)
		if !still.witnessed {
			_, _, reported := j.stallOn(v, p)
			lasted = max(lasted, reported)
		}
		switch {
		case lasted >= stalledAfter:
			stuck = append(stuck, p)
			firstLasted = cmp.Or(firstLasted, lasted)
			lag += p.Lag
		case !still.witnessed:
			doubtful = cmp.Or(doubtful, p)
			lag += p.Lag
		}
	}

	if len(stuck) > 0 {
		j.secondsForRest = nil
		return lag, j.explainStandstill(v, stuck, firstLasted) == Stuck
	}
	if doubtful != nil {
		j.add(Unknown, CauseUndecided, fmt.Sprintf("%s in %s, where nothing has moved since weir began to look", waiting(doubtful.Lag), j.placeOf(v, doubtful)),
			fmt.Sprintf("The group may be starting or rebalancing. If nothing moves for %s, it counts as stuck.", plain.Span(stalledAfter)))
		// Of other programs there is no more to learn than that they are behind.
		isBehind := len(v.members) == 0 && j.isOthersBacklog(v) && v.secondsToDrain() == nil
		j.undecided = j.undecided || !isBehind
	}
	return lag, false
}

// placeOf names a partition, a queue or a shard.
func (j *judge) placeOf(v *topicView, p *ops.PartitionLag) string {
	switch {
	case isPattern(v.topic):
		return fmt.Sprintf("partition %d of %s", p.Partition, plain.Name(p.Topic))
	case j.log:
		return fmt.Sprintf("partition %d%s", p.Partition, j.onTopic(v.topic))
	case len(v.parts) > 1:
		return fmt.Sprintf("shard %d of %s", p.Partition, plain.Name(v.topic))
	default:
		return "queue " + plain.Name(v.topic)
	}
}

// explainStandstill adds the finding for the first of the partitions that stand still, and returns its verdict.
func (j *judge) explainStandstill(v *topicView, stuck []*ops.PartitionLag, lasted time.Duration) Verdict {
	p := stuck[0]
	text := fmt.Sprintf("%s has stood still for at least %s, and %s there", j.placeOf(v, p), plain.Span(lasted), waiting(p.Lag))
	if more := len(stuck) - 1; more > 0 {
		text += fmt.Sprintf(" (and %d more like it)", more)
	}
	owner, stall, _ := j.stallOn(v, p)
	owner = cmp.Or(owner, v.ownerOf(p))

	switch {
	case stall.Awaits != "" && j.hasOwnFinding(stall.Awaits):
		// That finding has the cause, and this would only be its effect.
	case owner != nil && stall.Awaits != "":
		j.add(Stuck, CauseStalled, text+fmt.Sprintf(": member %s starts nothing, since %s", owner.ID, stall.Reason)+reasonToWait(*owner),
			"Under --order key-across-topics a partition goes on only with all its topics. Check that "+plain.Name(stall.Awaits)+
				" has no open transaction, lost node or parked key of its own, and that all members have the same topics and order.")
	case owner != nil && owner.Motion != nil:
		text += fmt.Sprintf(": member %s starts nothing, since %s", owner.ID, cmp.Or(stall.Reason, "the broker delivers no message"))
		j.add(Stuck, CauseStalled, text+reasonToWait(*owner),
			"Check whether a node of the broker is down, and read that member's log. Restarting the member hands its work to the others.")
	case p.Owner == "" && (j.log || len(v.members) > 0):
		j.add(Stuck, CauseNoOwner, text+": no member has a claim on it"+reasonToWait(v.members...), noOwnerAdvice(v))
	case owner == nil && len(v.members) > 0 && j.isUnheardMember(v, p):
		j.add(Unknown, CauseSilent, text+": member "+p.Owner+" has it, and sends no heartbeats", adviceOnSilence)
		return Unknown
	case owner != nil || j.isUnheardMember(v, p):
		j.add(Unknown, CauseUnseen, text+"; whether a long job runs is unknown, since no heartbeat tells of it",
			"Look at the members' logs and metrics. If they were started with another --group or with --rename, give this command the same.")
		return Unknown
	case !j.log && p.Unacknowledged != nil && p.Lag == *p.Unacknowledged:
		j.add(Unknown, CauseUnseen, text+"; the consumers hold them, and whether they work on them is unknown", adviceForOthers)
		return Unknown
	default:
		j.add(Stuck, CauseNoCommits, text, adviceForOthers)
	}
	return Stuck
}

// isUnheardMember reports whether the partition is with a member of weir's that sends no heartbeats.
func (j *judge) isUnheardMember(v *topicView, p *ops.PartitionLag) bool {
	if !j.log || p.Owner == ops.SeveralOwners {
		return len(v.members) == 0 && j.hasWeirConsumers()
	}
	return slices.ContainsFunc(j.described.Consumers, func(c ops.Consumer) bool { return c.ID == p.Owner && c.Weir })
}

// reasonToWait returns a clause that says why the first of the members that cannot consume waits, or "".
func reasonToWait(members ...topicMember) string {
	for _, m := range members {
		if m.NotReady != "" {
			return fmt.Sprintf("; member %s waits: %s", m.ID, firstLine(m.NotReady))
		}
	}
	return ""
}

// noOwnerAdvice says what to do about a partition that no member has a claim on.
func noOwnerAdvice(v *topicView) string {
	if len(v.members) > 0 && !slices.ContainsFunc(v.members, func(m topicMember) bool { return !m.Standby }) {
		return "All members stand by for their lease. Check the lease's store, and find out who holds the lease."
	}
	return "Check whether a node of the broker is down, and whether a consumer that is not weir holds it. The members' logs say what they wait for."
}
