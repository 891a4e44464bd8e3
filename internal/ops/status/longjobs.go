package status

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// The checks here tell a job that is only long from a handler that hangs. The evidence is how long the jobs took that succeeded.

// A job is of a usual length up to so many times the average of those that succeeded, or so many times the longest.
const (
	timesAverage = 100
	timesLongest = 2
)

// usualLimit returns how long a job on the topic may run with no sign of a fault, or zero if none has succeeded yet.
func (v *topicView) usualLimit() (limit time.Duration) {
	for _, m := range v.members {
		average := time.Duration(m.LatencyMS * float64(time.Millisecond))
		limit = max(limit, timesAverage*average, timesLongest*m.LongestJob)
		if m.Pace.Rate > 0 {
			limit = max(limit, time.Second) // the average of a very quick handler is rounded to zero
		}
	}
	return limit
}

// isOverlong reports whether a job has run for far longer than any that has succeeded.
func (v *topicView) isOverlong(m *Message) bool {
	limit := v.usualLimit()
	return limit > 0 && m.Seconds > limit.Seconds()
}

// isLongJob reports whether nothing is known against a message but that its job takes long.
// A member reports an error only with a message that keeps failing, but it keeps the errors of just a few.
func (v *topicView) isLongJob(m *Message) bool {
	keepsFailing := !m.outlasted && (m.Error != "" || m.Attempt > 2 || v.isSetAside(m))
	return !keepsFailing && (m.State == member.Running || m.State == member.Late && !v.isOverlong(m))
}

// splitLongJobs divides what the members report into the stuck messages and the long jobs. Neither list is nil.
func splitLongJobs(reported []Message, views []*topicView) (stuck, long []Message) {
	stuck, long = []Message{}, []Message{}
	for _, m := range reported {
		if slices.ContainsFunc(views, func(v *topicView) bool { return v.covers(m.Topic) && v.isLongJob(&m) }) {
			m.isLongJob = true
			long = append(long, m)
		} else {
			stuck = append(stuck, m)
		}
	}
	return stuck, long
}

// longJobsOn returns the long jobs of a topic, the oldest first.
func (j *judge) longJobsOn(v *topicView) []Message {
	return filter(j.LongJobs, func(m Message) bool { return v.covers(m.Topic) })
}

// isRecovering reports whether calls have failed, none has succeeded since, and those that run now have outlasted the failures.
func (v *topicView) isRecovering() bool {
	return slices.ContainsFunc(v.members, func(m topicMember) bool { return m.Recovering }) && len(v.membersWith(fleet.Working)) == 0
}

// isProbing reports whether the backlog waits because members start only single messages until the handler is known to be back.
func (v *topicView) isProbing() bool {
	return v.isRecovering() && slices.ContainsFunc(v.members, func(m topicMember) bool { return m.Probing })
}

// hangingOn counts the calls on a topic that seem to hang. Within its timeout, a call that has outlasted failures does not.
func (j *judge) hangingOn(v *topicView) int {
	stuck := filter(j.stuckOn(v), func(m Message) bool { return m.isRunning() && !m.isRetried() })
	overlong := filter(j.longJobsOn(v), func(m Message) bool { return v.isOverlong(&m) && !m.outlasted && !v.isRecovering() })
	return len(filter(slices.Concat(stuck, overlong), func(m Message) bool { return !v.isSetAside(&m) }))
}

// checkLongJobs mentions a topic's long jobs. They are healthy if jobs of about their length have succeeded.
func (j *judge) checkLongJobs(v *topicView) {
	const ifItHangs = "Wait for the job to end. If jobs never take this long, look at what the handler waits for: a call that hangs fails in the end, and is tried again."
	jobs := j.longJobsOn(v)
	if v.isRecovering() {
		text := "calls failed earlier" + j.onTopic(v.topic) + ", and those that run now have not ended yet, so whether the handler is back is unknown"
		if len(jobs) > 0 {
			text += "; " + describeJob(&jobs[0], "")
		}
		j.add(Unknown, CauseLongJobs, text, ifItHangs)
		return
	}
	if len(jobs) == 0 {
		return
	}
	oldest := &jobs[0]
	text := describeJob(oldest, j.onTopic(v.topic))
	switch {
	case v.usualLimit() == 0:
		j.add(Unknown, CauseLongJobs, text+", and none has succeeded yet, so whether jobs are long or hang is unknown", ifItHangs)
	case v.isOverlong(oldest):
		j.add(Unknown, CauseLongJobs, text+", which is within --timeout but far longer than the others took, so whether it hangs is unknown", ifItHangs)
	default:
		j.add(Healthy, CauseLongJobs, text+", which is not unusual for this handler", "Nothing needs doing.")
	}
}

// describeJob says in a clause how long a job has run. where follows the name of its message.
func describeJob(m *Message, where string) string {
	job := "the job"
	if m.Attempt > 1 {
		job = fmt.Sprint("attempt ", m.Attempt)
	}
	return fmt.Sprintf("%s of %s%s has run for %s", job, m.name(), where, plain.Span(time.Duration(m.Seconds)*time.Second))
}
