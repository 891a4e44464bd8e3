package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// Overruns are the jobs that have outlasted the timeout, on the live members where one has lately.
type Overruns struct {
	Count   int64
	Timeout time.Duration
	Longest time.Duration // of those that succeeded all the same, or zero

	// NeverReplied says that they ran on workers whose program has never replied.
	NeverReplied bool

	longestJob time.Duration // of all that succeeded on those members, as in member.TopicReport
}

// adviceOnReplies completes a sentence that advises on a program which has never replied.
const adviceOnReplies = "have the program write a line to file descriptor 3 for each message, and flush it; " +
	"a longer --timeout helps only if the first job really takes this long"

// hasNeverReplied reports whether a member's attempts on a topic end because its workers' program has never replied.
func hasNeverReplied(report *member.Report, t *member.TopicReport) bool {
	isStuckSo := slices.ContainsFunc(report.Stuck, func(s member.Stuck) bool { return s.Error.Kind == member.NeverReplied })
	return t.NeverSucceeded && (t.Error.Kind == member.NeverReplied || isStuckSo)
}

// OverrunsOf adds up what the members say of a topic, or with "" of all their topics.
func OverrunsOf(peers []member.Peer, topic string) (o Overruns) {
	for _, p := range peers {
		if !isLive(p) || p.Report == nil {
			continue
		}
		for _, t := range p.Report.Topics {
			if t.Timeouts.Count > 0 && (topic == "" || t.Topic == topic) {
				o.Count += t.Timeouts.Count
				o.Timeout = max(o.Timeout, p.Report.Settings.Timeout)
				o.Longest = max(o.Longest, t.Timeouts.Longest)
				o.longestJob = max(o.longestJob, t.LongestJob)
				o.NeverReplied = o.NeverReplied || hasNeverReplied(p.Report, &t)
			}
		}
	}
	return o
}

// String describes them in a clause.
func (o Overruns) String() string {
	text := fmt.Sprintf("jobs outlast the timeout: %s ran past --timeout %v", plain.Count(o.Count, "job"), o.Timeout)
	if o.Longest > 0 {
		text += fmt.Sprintf(", and the longest that succeeded took %v", o.Longest.Round(100*time.Millisecond))
	}
	return text
}

// Advice says what to do about them.
func (o Overruns) Advice() string {
	if o.NeverReplied {
		return adviceOnReplies
	}
	if o.Longest == 0 && timesLongest*o.longestJob >= o.Timeout {
		return fmt.Sprintf("raise --timeout, since jobs that succeeded took up to %v", o.longestJob)
	}
	if o.Longest == 0 {
		return "raise --timeout if jobs take this long, and otherwise find out why the handler hangs"
	}
	return fmt.Sprintf("set --timeout %v; a late success counts, but a deploy waits only for the timeout", (2*o.Longest).Truncate(time.Second)+time.Second)
}

// checkOverruns mentions jobs that outlast the timeout. That changes no verdict, since they may well succeed.
func (j *judge) checkOverruns(v *topicView) {
	if o := OverrunsOf(j.peers, v.topic); o.Count > 0 && !v.neverReplies() {
		j.add(Healthy, CauseTimeouts, o.String()+j.onTopic(v.topic), "To fix that, "+o.Advice()+".")
	}
}

// neverReplies reports whether no member succeeds, and the workers of one have never replied.
func (v *topicView) neverReplies() bool {
	return len(v.membersWith(fleet.Working)) == 0 &&
		slices.ContainsFunc(v.members, func(m topicMember) bool { return m.Report != nil && hasNeverReplied(m.Report, &m.TopicReport) })
}

// checkNeverReplied reports whether work has stopped because the workers' program sends no replies.
func (j *judge) checkNeverReplied(v *topicView) bool {
	if !v.neverReplies() {
		return false
	}
	j.add(Outage, CauseNoReply, fmt.Sprintf("the workers' program has never replied%s, so each call times out, and %s", j.onTopic(v.topic), waiting(v.lag)),
		"To fix that, "+adviceOnReplies+". Then restart the members. Nothing is being lost, though the program may do a message's work at each attempt.")
	return true
}
