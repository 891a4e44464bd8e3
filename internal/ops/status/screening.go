package status

import (
	"fmt"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// The checks here look at messages that cannot be decoded or filtered, and at a filter that matches nothing.

// obstacles has the finding for each obstacle that a member may report.
var obstacles = map[member.Obstacle]struct {
	cause        Cause
	text, advice string
}{
	member.RegistryAway: {
		CauseRegistry, "cannot get a schema from the schema registry",
		"Nothing is being lost, and no attempt is counted: weir goes on by itself when the registry is back. Check the registry, and the URL and login in --schema-registry.",
	},
	member.NothingDecodes: {
		CauseUndecodable, "has too many messages that it cannot decode",
		"Check that --schema-registry is the registry that the producers use. weir holds the messages until enough others decode, and then makes dead letters of those that still do not. If they are bad, weir skip --invalid does that now.",
	},
	member.FilterFails: {
		CauseFilterError, "has a filter that fails on too many messages",
		"Try the filter with weir peek. weir holds the messages until the filter answers for enough others, and then makes dead letters of those on which it still fails. If they are bad, weir skip --invalid does that now.",
	},
}

// checkObstacles reports whether messages wait to be decoded or filtered, on a member that is not paused.
func (j *judge) checkObstacles(v *topicView) bool {
	blocked := filter(v.members, func(m topicMember) bool {
		_, isKnown := obstacles[m.Screening.Obstacle]
		return isKnown && m.status() != fleet.Paused
	})
	if len(blocked) == 0 {
		return false
	}
	first := blocked[0]
	o := obstacles[first.Screening.Obstacle]
	who := "member " + first.ID
	if more := len(blocked) - 1; more > 0 {
		who += fmt.Sprintf(" (and %d more)", more)
	}
	j.secondsForRest = nil
	j.add(Stuck, o.cause, fmt.Sprintf("%s %s%s, and %s: %s", who, o.text, j.onTopic(v.topic), waiting(v.lag), firstLine(j.errorText(first.Screening.Error))), o.advice)
	return true
}

// checkUnmatched mentions a filter that has long dropped every message of a topic, on all the members that have had any.
func (j *judge) checkUnmatched(v *topicView) {
	var all member.Screening
	for _, m := range v.members {
		if m.Screening.Unmatched == 0 && m.Pace.Rate > 0 {
			return
		}
		all.Unmatched += m.Screening.Unmatched
		all.UnmatchedFor = max(all.UnmatchedFor, m.Screening.UnmatchedFor)
	}
	if all.Unmatched > 0 {
		j.add(Healthy, CauseNoMatch,
			fmt.Sprintf("the filter has matched nothing%s for %s, and has dropped %s", j.onTopic(v.topic), plain.Span(all.UnmatchedFor), plain.Count(all.Unmatched, "message")),
			"If that is not meant, try the filter with weir peek. Dropped messages are finished; on a log, weir seek has them read again.")
	}
}
