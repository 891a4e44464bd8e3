package status

import (
	"fmt"
	"slices"

	"github.com/weir/weir/internal/base/errtext"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// A judge turns the facts of one look into findings. Each of its check methods looks for one kind of
// trouble, and adds a Finding that says what was seen and what to do about it.
type judge struct {
	*facts
	Status
}

// judge runs the checks, and returns the Status. The gravest finding gives the verdict, and of several
// with one verdict, the first that was found.
func (f *facts) judge(views []*topicView) Status {
	j := &judge{f, f.figures(views)}
	j.checkGaps()
	if j.hasMembers() {
		for _, v := range views {
			j.checkTopic(v)
		}
	} else {
		j.explainNoMembers()
	}
	j.checkCanary()
	j.checkOrphans()
	j.checkMissed()
	j.checkHeartbeats(views)
	j.checkReports()
	j.checkTenantField()
	j.checkDeadLetters()

	s := j.Status
	s.takeGravest()
	if len(s.Findings) == 0 {
		s.Verdict = Healthy
		s.Summary = s.healthySummary()
	}
	s.setTimeToDrain()
	if s.Verdict.rank() < Degraded.rank() || len(f.gaps) > 0 {
		s.undecided = false // more looks would not change the verdict
	}
	return s
}

// takeGravest sorts the findings, and gives s the verdict of the first, if there is one.
func (s *Status) takeGravest() {
	slices.SortStableFunc(s.Findings, func(a, b Finding) int { return a.Verdict.rank() - b.Verdict.rank() })
	if len(s.Findings) > 0 {
		first := s.Findings[0]
		s.Verdict = first.Verdict
		s.Cause = first.Cause
		s.Summary = first.Text
	}
}

// checkTopic runs the checks of one topic. It stops at a finding that explains the whole backlog, since
// the later checks would only report its effects.
func (j *judge) checkTopic(v *topicView) {
	j.checkOverruns(v)
	j.checkParkingLogs(v)
	j.checkDamaged(v)
	j.checkParkingOff(v)
	j.checkUnmatched(v)
	if j.checkObstacles(v) || j.checkHalted(v) {
		return
	}
	j.checkReplays(v)
	j.checkRoutes(v)
	ghosts := j.checkGhosts(v)
	stuck := filter(j.stuckOn(v), func(m Message) bool { return !slices.Contains(ghosts, m.Member) }) // a ghost is itself at fault
	blocked := v.blockedBy(stuck) + j.lagOfSilentMembers(v)
	stuck = filter(stuck, func(m Message) bool { return !v.awaitsRoute(&m) })
	isRefused := v.isPacedByRefusals(blocked)
	if isRefused {
		stuck = filter(stuck, func(m Message) bool { return m.State != member.Postponed })
	}
	j.checkFailures(v, stuck)
	j.checkLongJobs(v)
	standing, explainsAll := j.checkStandstills(v)
	if explainsAll {
		return
	}
	if isRefused {
		j.explainRefusals(v)
	} else if !v.isProbing() {
		j.checkBacklog(v, blocked+standing)
	}
	j.mentionParkedForRoom(v)
	j.checkWaitingMembers(v)
}

// checkFailures looks at the messages that fail, singly and as a rate. A version that does worse than
// another is the cause of the keys that fail, and otherwise those keys say more than the rate does.
func (j *judge) checkFailures(v *topicView, stuck []Message) {
	r := v.raisedOn()
	if r != nil {
		stuck = r.unexplained(v, stuck)
	}
	j.checkStuck(v, stuck)
	if r != nil && r.isDeploy() {
		j.explainRate(v, r)
	}
	j.checkParkedKeys(v)
	if r != nil && !r.isDeploy() {
		j.explainRate(v, r)
	}
}

// healthySummary describes a group of which there is no finding.
func (s *Status) healthySummary() string {
	switch {
	case s.Lag == 0:
		return "nothing is waiting"
	case !isPassingThrough(s.Lag, s.Completions) || s.isOutpaced():
		return "the group is at work on " + plain.Count(s.Lag, "message")
	default:
		return "the group keeps up"
	}
}

// add adds a finding. Its text is a clause in lower case, and its advice is whole sentences.
func (j *judge) add(v Verdict, cause Cause, text, advice string) {
	j.Findings = append(j.Findings, Finding{Verdict: v, Cause: cause, Text: text, Advice: advice})
}

// checkGaps keeps a group from being called healthy while a fault may be out of sight.
func (j *judge) checkGaps() {
	if len(j.gaps) == 0 {
		return
	}
	text := "weir cannot read " + firstLine(j.gaps[0])
	if more := len(j.gaps) - 1; more > 0 {
		text += fmt.Sprintf(" (and %d more)", more)
	}
	j.add(Unknown, CauseUnreadable, text,
		"Check whether a node of the broker is down, and run weir doctor to check names and permissions. The figures cover only what could be read.")
}

// checkMissed looks for messages that retention has deleted before the group read them.
func (j *judge) checkMissed() {
	var missed int64
	for _, p := range j.described.Parts {
		if p.Position >= 0 {
			missed += max(0, p.Start-p.Position)
		}
	}
	if missed > 0 {
		j.add(Healthy, CauseMissed, "the broker has deleted "+plain.Count(missed, "message")+" that the group had not read",
			"Raise the topic's retention, so that no more are lost. Run weir doctor for the details.")
	}
}

// checkDeadLetters mentions the group's dead letters, if it has any.
func (j *judge) checkDeadLetters() {
	if j.DeadLetters == nil || *j.DeadLetters == 0 {
		return
	}
	count := plain.Count(*j.DeadLetters, "dead letter")
	text := "the group has " + count
	others := "other groups"
	if j.isNarrowed && len(j.patterns) > 0 {
		text += " of the chosen topics"
		others = "other topics or groups"
	}
	if j.sharesDeadLetters {
		text = "the group's dead-letter destination has " + count + ", which may include those of " + others
	}
	j.add(Healthy, CauseDeadLetters, text, "Run weir dlq list to see them by error, and weir dlq replay to send them back once the cause is fixed.")
}

// waiting returns a clause such as "5 messages wait".
func waiting(n int64) string {
	switch n {
	case 0:
		return "no message waits"
	case 1:
		return "1 message waits"
	default:
		return plain.Count(n, "message") + " wait"
	}
}

// maxErrorText is the most characters of an error in a finding.
const maxErrorText = 200

// firstLine shortens an error's text for a finding.
func firstLine(text string) string {
	return plain.Cut(errtext.Line(text), maxErrorText)
}

// onTopic returns " on TOPIC", or "" if the group has only one topic.
func (j *judge) onTopic(topic string) string {
	if len(j.topics) == 1 {
		return ""
	}
	return " on " + plain.Name(topic)
}
