package status

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// The checks here ask whether the group has members, and whether those are able to consume.

// hasMembers reports whether anything consumes for the group, be it weir or another program.
func (j *judge) hasMembers() bool {
	return slices.ContainsFunc(j.Members, func(m Member) bool { return m.Status != suspect })
}

// howItEnded says what became of a member that is no longer alive.
var howItEnded = map[member.Verdict]string{member.Left: "stopped in good order", member.Dead: "died", member.Suspect: "fell silent"}

// explainNoMembers adds the finding for a group in which nothing is seen to consume.
func (j *judge) explainNoMembers() {
	if j.isPartial() && (!j.log || len(j.described.Parts) == 0) {
		return // there may be consumers on what could not be read
	}
	if len(j.Members) > 0 && len(j.described.Consumers) > 0 {
		j.add(Unknown, CauseSilent, "no heartbeat arrives from any member, though the broker still has them, and "+waiting(j.Lag),
			"Check whether the members are frozen or have just died, and whether the node that carries their heartbeats is down.")
		return
	}
	lag := j.Lag
	for _, o := range j.orphans {
		lag += o.Messages
	}
	text := "no member is running, and " + waiting(lag)
	if j.Parked.Messages > 0 {
		text += fmt.Sprintf(", of which %s %s parked", humanize.Comma(j.Parked.Messages), isOrAre(j.Parked.Messages))
	}
	if len(j.peers) > 0 {
		last := slices.MaxFunc(j.peers, func(a, b member.Peer) int { return a.LastSeen.Compare(b.LastSeen) })
		text += fmt.Sprintf("; the last member, %s, %s %s ago", last.ID, howItEnded[last.Verdict], plain.Span(j.silence(&last)))
	}
	advice := "Start a member. If some were running, their logs say why they stopped."
	if j.mode == fleet.Pause || j.mode == fleet.Drain {
		advice += " The group is also paused or drained by command, so run weir resume too."
	}
	j.WouldHelp.Members = true
	j.add(NoMembers, CauseNoMembers, text, advice)
}

// checkHalted looks for a reason why work on a topic has stopped, and reports whether it found one:
// nothing consumes the topic, it is paused, no member can read it, or the handler never replies, throttles it or has an outage.
func (j *judge) checkHalted(v *topicView) bool {
	if len(v.members) == 0 {
		return j.checkUnconsumed(v)
	}
	return j.checkPaused(v) || j.checkNoneReady(v) || j.checkNeverReplied(v) || j.checkThrottled(v) || j.checkOutage(v)
}

// checkUnconsumed reports whether a topic that no member of weir's names has no other consumer either.
func (j *judge) checkUnconsumed(v *topicView) bool {
	if j.isPartial() {
		return false
	}
	// Another program sends no heartbeats. Its signs are an owner or a position, and a queue shows neither.
	runByWeir := slices.ContainsFunc(j.peers, func(p member.Peer) bool { return isLive(p) && len(p.Paces) > 0 })
	hasOwner := slices.ContainsFunc(v.parts, func(p ops.PartitionLag) bool { return p.Owner != "" })
	hasPosition := slices.ContainsFunc(v.parts, func(p ops.PartitionLag) bool { return p.Position >= 0 })
	if hasOwner || !runByWeir && (hasPosition || !j.log) {
		return false
	}
	j.add(NoMembers, CauseNoMembers, fmt.Sprintf("no member of the group consumes %s, where %s", plain.Name(v.topic), waiting(v.lag)),
		"Check the name, or start a member that consumes it.")
	return true
}

// checkPaused reports whether a command has stopped all members on a topic, or one that has claims.
func (j *judge) checkPaused(v *topicView) bool {
	stopped := v.membersWith(fleet.Paused, fleet.Drained)
	if len(stopped) > 0 && len(stopped)+len(v.membersWith(fleet.Starting)) == len(v.members) {
		// One finding stands for all the group's topics.
		if !slices.ContainsFunc(j.Findings, func(f Finding) bool { return f.Verdict == Paused }) {
			j.add(Paused, CausePaused, fmt.Sprintf("the group is %s by command, and %s", stopped[0].status(), waiting(j.Lag)),
				"Run weir resume to let it go on.")
		}
		return true
	}
	for _, m := range stopped {
		if m.Pace.Claims > 0 {
			j.add(Paused, CausePaused, fmt.Sprintf("member %s is paused by command, and keeps its part of %s", m.ID, plain.Name(v.topic)),
				"Run weir resume to let it go on, or weir drain --member "+m.ID+" to hand its work to the others.")
			return true
		}
	}
	return false
}

// checkNoneReady reports whether no member can consume a topic, and one of them says why.
func (j *judge) checkNoneReady(v *topicView) bool {
	why := v.whyNoneReady()
	if why == "" {
		return false
	}
	advice := "The members keep trying. Run weir doctor to check names and permissions."
	if slices.Contains(j.merged, v.topic) {
		advice += " Under --order key-across-topics, all the topics wait meanwhile."
	}
	j.add(Stuck, CauseNotReady, fmt.Sprintf("no member can consume %s: %s", plain.Name(v.topic), firstLine(why)), advice)
	return true
}

// whyNoneReady returns a member's reason if none can consume the topic, and otherwise "".
func (v *topicView) whyNoneReady() string {
	i := slices.IndexFunc(v.members, v.cannotConsume)
	if i < 0 || len(v.membersWith(fleet.Starting)) < len(v.members) {
		return ""
	}
	return v.members[i].NotReady
}

// checkWaitingMembers names a member that cannot consume a topic, where the others can.
func (j *judge) checkWaitingMembers(v *topicView) {
	if i := slices.IndexFunc(v.members, v.cannotConsume); i >= 0 {
		m := v.members[i]
		j.add(Healthy, CauseNotReady, fmt.Sprintf("member %s cannot consume%s: %s", m.ID, j.onTopic(v.topic), firstLine(m.NotReady)),
			"It keeps trying. Its log has the details.")
	}
}

// cannotConsume reports whether a member says why it cannot consume, and is not merely starting.
func (v *topicView) cannotConsume(m topicMember) bool {
	hadTimeToStart := m.LastSeen.Sub(m.Started) >= stalledAfter
	switch {
	case m.NotReady == "":
		return false
	case m.NotReadyKind == member.Connecting:
		return hadTimeToStart && !m.settings.Lease // a leader connects anew at each term
	default:
		return hadTimeToStart || len(v.parts) == 0 // a missing topic does not come with time
	}
}

// checkReplays looks for replayed dead letters that a member lacks the permission to read.
func (j *judge) checkReplays(v *topicView) {
	i := slices.IndexFunc(v.members, func(m topicMember) bool { return m.NoReplays })
	if i >= 0 && slices.ContainsFunc(v.parts, func(p ops.PartitionLag) bool { return p.Replays > 0 }) {
		j.add(Stuck, CauseNotReady,
			fmt.Sprintf("replayed dead letters wait%s, and member %s lacks the permission to read them", j.onTopic(v.topic), v.members[i].ID),
			"Grant the permissions that weir setup --print lists. The member notices within a minute.")
	}
}

// checkTenantField mentions a member whose --tenant names a field that no message has had.
func (j *judge) checkTenantField() {
	for _, p := range j.peers {
		if isLive(p) && p.Report != nil && p.Report.NoTenant.Text != "" {
			j.add(Healthy, CauseNoTenant,
				fmt.Sprintf("no message on member %s has had a tenant, so all count as one: %s", p.ID, firstLine(j.errorText(p.Report.NoTenant))),
				"Check the spelling of the field in --tenant.")
			return
		}
	}
}

const adviceOnSilence = "Check that member's process and host. If it is dead or frozen, the broker moves its work to the others."

// checkHeartbeats looks for members whose heartbeats have stopped, or have never been read.
func (j *judge) checkHeartbeats(views []*topicView) {
	anyHeard := slices.ContainsFunc(j.Members, func(m Member) bool { return m.Heartbeat != nil })
	switch {
	case len(j.Members) == 0 || anyHeard:
	case j.log:
		j.explainUnheardOnLog()
	default:
		j.explainUnheardOnQueue()
	}
	silent := filter(j.Members, func(m Member) bool { return m.Status == suspect })
	if len(silent) > 0 && len(silent) < len(j.Members) {
		verdict, text := Healthy, fmt.Sprintf("member %s has missed its heartbeats", silent[0].ID)
		hadClaims := slices.ContainsFunc(silent, func(m Member) bool { return m.Claims > 0 })
		if hadClaims && slices.ContainsFunc(views, j.mayWaitUnheard) {
			verdict = Unknown
			j.secondsForRest = nil
			text += ", and no other member has all its work yet"
		}
		j.add(verdict, CauseSilent, text, adviceOnSilence)
	}
}

// isWithSilentMember reports whether a member whose heartbeats have stopped may still have a partition. A queue names no owner.
func (j *judge) isWithSilentMember(v *topicView, p *ops.PartitionLag) bool {
	return v.ownerOf(p) == nil && slices.ContainsFunc(j.Members, func(m Member) bool {
		return m.Status == suspect && m.Claims > 0 && (!j.log || m.ID == p.Owner)
	})
}

// lagOfSilentMembers counts a topic's messages that checkHeartbeats accounts for, since they are with a silent member.
func (j *judge) lagOfSilentMembers(v *topicView) (lag int64) {
	for _, p := range v.parts {
		if j.isWithSilentMember(v, &p) {
			lag += p.Lag - v.parkedIn(&p).Waiting
		}
	}
	return lag
}

// mayWaitUnheard is hasUnheardBacklog, and also true of a shard that no live member has. Its count leaves out what a silent one holds.
func (j *judge) mayWaitUnheard(v *topicView) bool {
	return v.hasUnheardBacklog() || !j.log && slices.ContainsFunc(v.parts, func(p ops.PartitionLag) bool { return v.ownerOf(&p) == nil })
}

// hasUnheardBacklog reports whether messages wait on a partition that no live member has.
func (v *topicView) hasUnheardBacklog() bool {
	return slices.ContainsFunc(v.parts, func(p ops.PartitionLag) bool { return p.Lag > 0 && v.ownerOf(&p) == nil })
}

// checkReports looks for a member at work whose heartbeats come with no report, so that its failures are out of sight.
func (j *judge) checkReports() {
	i := slices.IndexFunc(j.peers, func(p member.Peer) bool {
		return isLive(p) && p.Claims > 0 && p.Report == nil && p.LastSeen.Sub(p.Started) >= stalledAfter
	})
	if i >= 0 {
		j.add(Unknown, CauseUnseen, fmt.Sprintf("member %s has sent no recent report, so whether its messages fail is unknown", j.peers[i].ID),
			"Look at that member's metrics and its log.")
	}
}

// hasWeirConsumers reports whether the broker knows any of the group's consumers to be weir.
func (f *facts) hasWeirConsumers() bool {
	return slices.ContainsFunc(f.described.Consumers, func(c ops.Consumer) bool { return c.Weir })
}

// explainUnheardOnLog says what is not known of a log's members when none of their heartbeats can be read.
func (j *judge) explainUnheardOnLog() {
	if j.Lag > 0 && j.hasWeirConsumers() {
		j.add(Healthy, CauseUnseen, waiting(j.Lag)+", and whether any is stuck is unknown, since no heartbeat of the members can be read",
			"If the members were started with --rename, give this command the same. Otherwise look in their logs for a missing permission.")
	}
}

// explainUnheardOnQueue says what is not known of a queue's consumers when none of them sends heartbeats.
func (j *judge) explainUnheardOnQueue() {
	advice := "They are not weir, or they were started with a --rename that this command lacks, so only the broker's view is known."
	if j.hasWeirConsumers() {
		advice = "They are weir's members, so give this command the --group that they were started with."
	}
	delivered := *cmp.Or(j.Unacknowledged, new(int64))
	text := waiting(j.Lag-delivered) + " in the queue; "
	switch {
	case j.Unacknowledged == nil:
		// Without a count, the consumers may hold a backlog and do nothing. With one, a standstill shows.
		j.secondsForRest = nil
		j.add(Unknown, CauseUnseen, text+"how many more the consumers hold is unknown, and those may be stuck",
			"Add --management URL to count what the consumers hold. "+advice)
	case delivered > 0:
		j.add(Healthy, CauseUnseen, text+"the consumers hold "+plain.Count(delivered, "message")+", and whether any is stuck is unknown", advice)
	}
}
