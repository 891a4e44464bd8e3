package status

import (
	"fmt"
	"slices"

	"github.com/weir/weir/internal/base/plain"
)

// The check here looks at a service that lets some messages in, and answers the others with 429.

// refusedPart is how many refusals there must be for each success, before they are taken to set the pace.
const refusedPart = 0.05

// refusals returns how many attempts a second the handler answers with 429.
func (v *topicView) refusals() (rate float64) {
	for _, m := range v.members {
		rate += m.Refusals
	}
	return rate
}

// isPacedByRefusals reports whether a topic has a backlog that the service's refusals explain.
// blocked is how many messages are stuck or wait for a stuck one. A few keys that are always refused are no such backlog.
func (v *topicView) isPacedByRefusals(blocked int64) bool {
	if v.completions == nil || *v.completions == 0 || v.refusals() < refusedPart*(*v.completions) {
		return false
	}
	couldDoMore := slices.ContainsFunc(v.members, func(m topicMember) bool { return m.Refusals > 0 && !m.lacksOnlyWorkers() })
	return couldDoMore && !isPassingThrough(v.lag-blocked, v.completions)
}

// lacksOnlyWorkers reports whether messages wait for a member's workers, with no other limit in force.
func (m topicMember) lacksOnlyWorkers() bool {
	return m.Saturated && m.Throttled == 0 && m.settings.Rate == 0 && !m.waitsForGroupRate()
}

// waitsForGroupRate reports whether a member has mostly waited for its share of the group's rate.
func (m topicMember) waitsForGroupRate() bool {
	return m.Report != nil && m.Report.GroupRate != nil && m.Report.GroupRate.Limited
}

// explainRefusals adds the finding for a backlog whose pace the service's refusals set.
func (j *judge) explainRefusals(v *topicView) {
	verdict, trend := j.trendOf(v)
	text := fmt.Sprintf("the service sets the pace: it takes %s, and refuses %s with 429; %s", plain.Rate(*v.completions), plain.Rate(v.refusals()), trend)
	j.add(verdict, CauseThrottled, text,
		"Nothing is being lost: weir tries each refused message again. Raise the service's limit, or set --group-rate to what it takes. "+
			"A higher rate, more members or more concurrency would not help.")
}
