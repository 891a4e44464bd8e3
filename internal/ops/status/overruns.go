package status

import (
	"fmt"
	"time"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// Overruns are the jobs that have outlasted the timeout, on the live members where one has lately.
type Overruns struct {
	Count   int64
	Timeout time.Duration
	Longest time.Duration // of those that succeeded all the same, or zero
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
	if o.Longest == 0 {
		return "raise --timeout if jobs take this long, and otherwise find out why the handler hangs"
	}
	return fmt.Sprintf("set --timeout %v; a late success counts, but a deploy waits only for the timeout", (2*o.Longest).Truncate(time.Second)+time.Second)
}

// checkOverruns mentions jobs that outlast the timeout. That changes no verdict, since they may well succeed.
func (j *judge) checkOverruns(v *topicView) {
	if o := OverrunsOf(j.peers, v.topic); o.Count > 0 {
		j.add(Healthy, CauseTimeouts, o.String()+j.onTopic(v.topic), "To fix that, "+o.Advice()+".")
	}
}
