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

// several is the Owner of a partition or queue that more than one consumer has.
const several = "several"

// ownerOf returns a member that has the partition, or nil if none that can be heard does.
func (w *work) ownerOf(p *ops.PartitionLag) *worker {
	i := slices.IndexFunc(w.workers, func(one worker) bool { return one.ID == p.Owner || p.Owner == several && one.Pace.Claims > 0 })
	if i < 0 {
		return nil
	}
	return &w.workers[i]
}

// hasBacklog passes over a log's last offset where another program has the partition. That may be a
// transaction's marker, which some consumers never commit, unless the survey has found a message there.
func (w *work) hasBacklog(p *ops.PartitionLag, log bool) bool {
	if log && p.Lag == 1 && p.Owner != "" && w.ownerOf(p) == nil {
		return !p.Oldest.IsZero()
	}
	return p.Lag > 0
}

// partitionOf returns the partition that a member's claim is on. On Pulsar a partition may be several claims.
func (w *work) partitionOf(m *member.Motion, claim int32) int32 {
	if !w.hasAllPartitions || m.Shards <= len(w.parts) {
		return claim
	}
	return claim / int32(m.Shards/len(w.parts))
}

// isActive reports whether a member says that it works on the partition.
func (w *work) isActive(p *ops.PartitionLag) bool {
	return slices.ContainsFunc(w.workers, func(one worker) bool {
		if one.Motion == nil { // an older member tells only of the whole topic
			return (one.ID == p.Owner || p.Owner == several) && (one.Pace.Rate > 0 || one.Saturated)
		}
		return slices.ContainsFunc(one.Motion.Active, func(claim int32) bool { return w.partitionOf(one.Motion, claim) == p.Partition })
	})
}

// hasAdvanced reports whether the broker shows that messages were finished between two surveys.
func (w *work) hasAdvanced(was, is *ops.PartitionLag, log bool) bool {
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
func (j *judge) stallOn(w *work, p *ops.PartitionLag) (owner *worker, stall member.Stall, lasted time.Duration) {
	for i, one := range w.workers {
		for _, s := range cmp.Or(one.Motion, &member.Motion{}).Stalled {
			if w.partitionOf(one.Motion, s.Partition) == p.Partition {
				return &w.workers[i], s, one.LastSeen.Sub(s.Since)
			}
		}
	}
	return nil, member.Stall{}, 0
}

// standstills looks for partitions that have a backlog, and on which nothing runs or finishes,
// whatever the cause. It reports whether that explains the topic's backlog.
func (j *judge) standstills(w *work) bool {
	var stuck []*ops.PartitionLag
	var first time.Duration // of stuck[0]
	var doubtful *ops.PartitionLag
	for i := range w.parts {
		p := &w.parts[i]
		still, stands := j.history.standstills[partID{p.Topic, p.Partition}]
		if !stands || slices.ContainsFunc(j.Stuck, func(m Message) bool { return m.Topic == p.Topic && m.Partition == p.Partition }) {
			continue
		}
		lasted := j.at.Sub(still.since)
		if !still.witnessed {
			_, _, reported := j.stallOn(w, p)
			lasted = max(lasted, reported)
		}
		switch {
		case lasted >= stalledAfter:
			stuck = append(stuck, p)
			first = cmp.Or(first, lasted)
		case !still.witnessed:
			doubtful = cmp.Or(doubtful, p)
		}
	}

	if len(stuck) > 0 {
		j.SecondsToDrain = nil
		return j.explainStandstill(w, stuck, first) == Stuck
	}
	if doubtful != nil {
		j.find(Unknown, CauseUndecided, fmt.Sprintf("%s in %s, where nothing has moved since weir began to look", waiting(doubtful.Lag), j.placeOf(w, doubtful)),
			fmt.Sprintf("The group may be starting or rebalancing. After %s like this it counts as stuck.", plain.Span(stalledAfter)))
		// Of other programs there is no more to learn than that they are behind.
		isBehind := len(w.workers) == 0 && j.isOthersBacklog(w) && w.secondsToDrain() == nil
		j.undecided = j.undecided || !isBehind
	}
	return false
}

// placeOf names a partition, a queue or a shard.
func (j *judge) placeOf(w *work, p *ops.PartitionLag) string {
	switch {
	case j.log:
		return fmt.Sprintf("partition %d%s", p.Partition, j.on(w.topic))
	case len(w.parts) > 1:
		return fmt.Sprintf("shard %d of %s", p.Partition, plain.Name(w.topic))
	default:
		return "queue " + plain.Name(w.topic)
	}
}

// explainStandstill tells of the first of the partitions, and returns its verdict.
func (j *judge) explainStandstill(w *work, stuck []*ops.PartitionLag, lasted time.Duration) Verdict {
	p := stuck[0]
	text := fmt.Sprintf("%s has stood still for at least %s, and %s there", j.placeOf(w, p), plain.Span(lasted), waiting(p.Lag))
	if more := len(stuck) - 1; more > 0 {
		text += fmt.Sprintf(" (and %d more like it)", more)
	}
	const seeLog = "See whether a node of the broker is down, and read that member's log. Restarting the member hands its work to the others."
	member, stall, _ := j.stallOn(w, p)
	member = cmp.Or(member, w.ownerOf(p))

	switch {
	case member != nil && member.Motion != nil:
		text += fmt.Sprintf(": member %s starts nothing, since %s", member.ID, cmp.Or(stall.Reason, "the broker delivers no message"))
		j.find(Stuck, CauseStalled, text+reasonToWait(*member), seeLog)
	case p.Owner == "" && (j.log || len(w.workers) > 0):
		j.find(Stuck, CauseNoOwner, text+": no member has a claim on it"+reasonToWait(w.workers...), noOwnerAdvice(w))
	case member != nil || j.isUnheardMember(w, p):
		j.find(Unknown, CauseUnseen, text+"; whether a long job runs is unknown, since no heartbeat tells of it",
			"The members' logs and metrics have that. Give this command their --group and --rename, if they have those.")
		return Unknown
	case !j.log && p.Unacknowledged != nil && p.Lag == *p.Unacknowledged:
		j.find(Unknown, CauseUnseen, text+"; the consumers hold them, and whether they work on them is unknown", onlyTheBrokersView)
		return Unknown
	default:
		j.find(Stuck, CauseNoCommits, text, onlyTheBrokersView)
	}
	return Stuck
}

// isUnheardMember reports whether the partition is with a member of weir's that sends no heartbeats.
func (j *judge) isUnheardMember(w *work, p *ops.PartitionLag) bool {
	if !j.log || p.Owner == several {
		return len(w.workers) == 0 && j.hasWeirConsumers()
	}
	return slices.ContainsFunc(j.survey.Consumers, func(c ops.Consumer) bool { return c.ID == p.Owner && c.Weir })
}

// reasonToWait returns a clause with what the first of the members that waits says, or nothing.
func reasonToWait(members ...worker) string {
	for _, one := range members {
		if one.Away != "" {
			return fmt.Sprintf("; member %s waits: %s", one.ID, said(one.Away))
		}
	}
	return ""
}

func noOwnerAdvice(w *work) string {
	if len(w.workers) > 0 && !slices.ContainsFunc(w.workers, func(one worker) bool { return !one.Standby }) {
		return "All members stand by for their lease. Look at its store, and at who holds it."
	}
	return "See whether a node of the broker is down, and whether a consumer that is not weir's holds it. The members' logs say what they wait for."
}
