package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

const (
	// outageFaults is how many different messages fail, with no success anywhere, before it is
	// called an outage. A member itself waits for more.
	outageFaults = 5

	maxErrorText = 200
)

// A judge collects findings. Among those of one verdict, the first to be found comes first.
type judge struct {
	*facts
	Status
}

func (f *facts) judge(works []*work) Status {
	j := &judge{f, f.describe(works)}
	j.unreadable()
	if j.presence() {
		for _, w := range works {
			j.overruns(w)
			if j.halted(w) {
				continue
			}
			j.replays(w)
			held := j.stuckKeys(w, j.ghosts(w))
			if !j.standstills(w) {
				j.backlog(w, held)
				j.waitingMembers(w)
			}
		}
	}
	j.aside()

	s := j.Status
	slices.SortStableFunc(s.Findings, func(a, b Finding) int { return slices.Index(verdicts, a.Verdict) - slices.Index(verdicts, b.Verdict) })
	s.Verdict, s.Summary = Healthy, "the group keeps up"
	if s.Lag == 0 {
		s.Summary = "nothing is waiting"
	} else if s.Completions == nil || float64(s.Lag) > passingThrough**s.Completions {
		s.Summary = "the group is at work on " + plain.Count(s.Lag, "message")
	}
	if len(s.Findings) > 0 {
		s.Verdict, s.Cause, s.Summary = s.Findings[0].Verdict, s.Findings[0].Cause, s.Findings[0].Text
	}
	if slices.Index(verdicts, s.Verdict) < slices.Index(verdicts, FallingBehind) || len(f.gaps) > 0 {
		s.undecided = false
	}
	return s
}

func (j *judge) find(v Verdict, cause Cause, text, advice string) {
	j.Findings = append(j.Findings, Finding{v, cause, text, advice})
}

func waiting(n int64) string {
	switch n {
	case 0:
		return "no message waits"
	case 1:
		return "1 message waits"
	}
	return plain.Count(n, "message") + " wait"
}

// said is the first line of an error.
func said(text string) string {
	line, _, _ := strings.Cut(text, "\n")
	return plain.Cut(line, maxErrorText)
}

// on names the topic where there are several.
func (j *judge) on(topic string) string {
	if len(j.topics) == 1 {
		return ""
	}
	return " on " + plain.Name(topic)
}

// unreadable keeps a group from being called healthy while a fault may be out of sight.
func (j *judge) unreadable() {
	if len(j.gaps) == 0 {
		return
	}
	text := "weir cannot read " + said(j.gaps[0])
	if more := len(j.gaps) - 1; more > 0 {
		text += fmt.Sprintf(" (and %d more)", more)
	}
	j.find(Unknown, CauseUnreadable, text, "See whether a node of the broker is down; weir doctor checks names and rights. The rest is what could be read.")
}

// presence reports whether anything consumes.
func (j *judge) presence() bool {
	if slices.ContainsFunc(j.Members, func(m Member) bool { return m.Status != suspect }) {
		return true
	}
	if j.isPartial() && (!j.log || len(j.survey.Parts) == 0) {
		return false // consumers may be where the survey did not reach
	}
	if len(j.Members) > 0 && len(j.survey.Consumers) > 0 {
		j.find(Unknown, CauseSilent, "no heartbeat arrives from any member, though the broker still has them, and "+waiting(j.Lag),
			"The members may be frozen or just dead, or the node that carries their heartbeats may be down.")
		return false
	}
	text, advice := "no member is running, and "+waiting(j.Lag), "Start a member. If they were running, their logs say why they stopped."
	if len(j.peers) > 0 {
		last := slices.MaxFunc(j.peers, func(a, b member.Peer) int { return a.LastSeen.Compare(b.LastSeen) })
		how := map[member.Verdict]string{member.Left: "stopped in good order", member.Dead: "died", member.Suspect: "fell silent"}[last.Verdict]
		text += fmt.Sprintf("; the last member, %s, %s %s ago", last.ID, how, plain.Span(j.silence(&last)))
	}
	if j.mode == fleet.Pause || j.mode == fleet.Drain {
		advice += " The group is also paused, until weir resume."
	}
	j.WouldHelp.Members = true
	j.find(NoMembers, CauseNoMembers, text, advice)
	return false
}

func (w *work) with(statuses ...fleet.Status) []worker {
	return slices.DeleteFunc(slices.Clone(w.workers), func(one worker) bool { return !slices.Contains(statuses, one.status()) })
}

// halted reports whether no member works on the topic.
func (j *judge) halted(w *work) bool {
	resting, starting, failing := w.with(fleet.Paused, fleet.Drained), w.with(fleet.Starting), w.with(fleet.Failing, fleet.Ghost)
	holding := slices.IndexFunc(resting, func(one worker) bool { return one.Pace.Claims > 0 })
	switch away := slices.IndexFunc(starting, w.isKeptAway); {
	case len(w.workers) == 0:
		return j.unattended(w)
	case len(resting) > 0 && len(resting)+len(starting) == len(w.workers):
		if !slices.ContainsFunc(j.Findings, func(f Finding) bool { return f.Verdict == Paused }) {
			j.find(Paused, CausePaused, fmt.Sprintf("the group is %s by command, and %s", resting[0].status(), waiting(j.Lag)), "weir resume goes on.")
		}
		return true
	case holding >= 0:
		j.find(Paused, CausePaused, fmt.Sprintf("member %s is paused by command, and keeps its part of %s", resting[holding].ID, plain.Name(w.topic)),
			"weir resume goes on; weir drain --member hands its work to the others.")
		return true
	case away >= 0 && len(starting) == len(w.workers):
		j.find(Stuck, CauseNotReady, fmt.Sprintf("no member can consume %s: %s", plain.Name(w.topic), said(starting[away].Away)), "weir doctor checks names and rights.")
		return true
	}
	return j.outage(w, failing)
}

// isKeptAway reports whether a member says why it cannot consume, and is not merely starting.
func (w *work) isKeptAway(one worker) bool {
	hasSettled := one.LastSeen.Sub(one.Started) >= stalledAfter
	switch {
	case one.Away == "":
		return false
	case one.AwayKind == member.Connecting:
		return hasSettled && !one.settings.Lease // a leader connects anew at each term
	default:
		return hasSettled || len(w.parts) == 0 // a topic that is missing is no passing trouble
	}
}

// waitingMembers names a member that cannot consume, where the others can.
func (j *judge) waitingMembers(w *work) {
	if i := slices.IndexFunc(w.workers, w.isKeptAway); i >= 0 {
		one := w.workers[i]
		j.find(Healthy, CauseNotReady, fmt.Sprintf("member %s cannot consume%s: %s", one.ID, j.on(w.topic), said(one.Away)), "It keeps trying. Its log has the details.")
	}
}

// unattended reports whether the group's members leave a topic alone.
func (j *judge) unattended(w *work) bool {
	if j.isPartial() {
		return false
	}
	ours := slices.ContainsFunc(j.peers, func(p member.Peer) bool { return isLive(p) && len(p.Paces) > 0 })
	if slices.ContainsFunc(w.parts, func(p ops.PartitionLag) bool { return p.Owner != "" || p.Position >= 0 && !ours }) || !j.log && !ours {
		return false
	}
	j.find(NoMembers, CauseNoMembers, fmt.Sprintf("no member of the group consumes %s, where %s", plain.Name(w.topic), waiting(w.lag)), "Check the name, or start a member on it.")
	return true
}

func (w worker) sickness() string { return cmp.Or(w.Report, &member.Report{}).HealthError }

// outage reports whether nothing succeeds anywhere.
func (j *judge) outage(w *work, failing []worker) bool {
	if len(w.with(fleet.Working)) > 0 {
		return false
	}
	hanging := slices.DeleteFunc(j.stuckOn(w), func(m Message) bool { return !m.isRunning() })
	faults, down, known, cause := 0, false, false, ""
	for _, one := range slices.Concat(failing, w.with(fleet.Idle)) {
		// A member whose health check fails says that it is failing, whatever becomes of its messages.
		if one.sickness() != "" && one.Faults == 0 && (one.Pace.Rate > 0 || w.lag == 0) && one.Pace.Claims > 0 {
			return false
		}
		away := one.Error.Kind == member.HandlerAway && len(hanging) == 0
		faults, down, known = faults+one.Faults, down || one.Outage || away, known || one.LatencyMS > 0
		cause = cmp.Or(cause, j.excuse(one.Error), one.sickness())
	}
	what := "fails everything"
	// Jobs that run long show an outage only where they have been seen to be quick.
	if known && len(hanging) >= outageFaults && w.settings().Batch <= 1 {
		down, what, cause = true, "answers nothing", "its calls hang"
	}
	if !down && faults < outageFaults && len(failing) < max(2, len(w.workers)) {
		return false
	}
	j.find(Outage, CauseOutage, fmt.Sprintf("the handler %s%s, and %s: %s", what, j.on(w.topic), waiting(w.lag), said(cause)),
		"Mend the handler, or what it depends on. Nothing is being lost: weir probes it, and goes on by itself. More members would not help.")
	return true
}

func (w *work) settings() member.Settings { return w.workers[0].settings }

func (j *judge) stuckOn(w *work) []Message {
	return slices.DeleteFunc(slices.Clone(j.Stuck), func(m Message) bool { return m.Topic != w.topic })
}

// ghosts returns the members that fail where others do not.
func (j *judge) ghosts(w *work) (ids []string) {
	for _, one := range w.with(fleet.Ghost, fleet.Failing) {
		cause := said(cmp.Or(one.sickness(), j.excuse(one.Error), "it does no useful work"))
		const advice = "Look at that member's handler and host, or replace it. It takes work again by itself once it is well."
		switch {
		case one.status() == fleet.Ghost:
			j.find(Healthy, CauseGhost, fmt.Sprintf("member %s is a ghost%s, and the others have its work: %s", one.ID, j.on(w.topic), cause), advice)
		case len(w.with(fleet.Working)) > 0 && one.Faults > 1:
			j.find(Stuck, CauseGhost, fmt.Sprintf("member %s is turning ghost%s: it fails while the others succeed: %s", one.ID, j.on(w.topic), cause), advice)
		case one.sickness() != "":
			j.find(Healthy, CauseUnhealthy, fmt.Sprintf("the health check of member %s fails, and it works on, since no other can: %s", one.ID, cause),
				"Mend what --health checks, or its URL. Until then no message runs out of attempts.")
			continue
		default:
			continue
		}
		ids = append(ids, one.ID)
	}
	return ids
}

// stuckKeys returns how many messages wait for them.
func (j *judge) stuckKeys(w *work, ghosts []string) (held int64) {
	stuck := slices.DeleteFunc(j.stuckOn(w), func(m Message) bool { return slices.Contains(ghosts, m.Member) })
	if len(stuck) == 0 {
		return 0
	}
	for _, m := range stuck {
		held += int64(m.Behind) + 1
	}
	m := stuck[max(0, slices.IndexFunc(stuck, func(m Message) bool { return m.SingledOut }))]
	text := j.Describe(&m)
	if len(stuck) >= member.MaxStuck {
		text += fmt.Sprintf(" (and at least %d more)", len(stuck)-1)
	} else if len(stuck) > 1 {
		text += fmt.Sprintf(" (and %d more)", len(stuck)-1)
	}
	advice := "Mend what it fails on, and it goes on by itself. Or weir skip makes it a dead letter now, to be replayed later; its key then goes on without it."
	switch m.State {
	case member.Unstored:
		advice = "weir doctor checks the dead-letter destination. The message stays until that takes it."
	case member.Running:
		advice = "Unless jobs take this long, the handler hangs. Without a reply the attempt fails after --timeout, or weir skip cancels it and makes it a dead letter now."
	case member.Late:
		advice = "A late success counts. If jobs take this long, raise --timeout, so that a deploy waits for them too. weir skip makes it a dead letter now."
	case member.Hung:
		advice = "Restart member " + m.Member + "; weir report saves its stacks first."
	case member.TooEarly:
		advice = "See why the message that it waits for has not come. After --max-wait it becomes a dead letter, or now with weir skip."
	case member.Postponed:
		if m.SingledOut {
			advice = "A proxy also answers 503 when a message kills the service behind it, so look at the service's log. " + advice
		}
	default:
	}
	j.find(Stuck, CauseStuckKey, text, advice)
	return held
}

// Describe says in a sentence what is stuck, and why.
func (s *Status) Describe(m *Message) string {
	who, where := "a message with no key", "queue "+plain.Name(m.Topic)
	if m.Key != "" {
		who = "key " + plain.Name(m.Key)
	} else if m.Offset >= 0 {
		who = fmt.Sprint("offset ", m.Offset)
	}
	if s.Log && len(s.Topics) > 1 {
		where = fmt.Sprintf("partition %d of %s", m.Partition, plain.Name(m.Topic))
	} else if s.Log {
		where = fmt.Sprint("partition ", m.Partition)
	}
	how := map[member.StuckState]string{
		member.Postponed: "postponed", member.TooEarly: "it came too early", member.Unstored: "its dead letter is refused",
		member.Running: "its handler is still running", member.Hung: "its handler ignores its timeout",
		member.Late: "its job outlasts the timeout, and weir waits for the reply",
	}[m.State]
	if how = cmp.Or(how, fmt.Sprint("attempt ", m.Attempt)); m.State == member.Held {
		how = fmt.Sprintf("attempt %d, held", m.Attempt)
	}
	if m.SingledOut && m.State == member.Postponed {
		how = "postponed again and again while others succeed"
	}
	if m.isRunning() && m.Error != "" {
		how += "; an earlier attempt ended in: " + said(m.Error)
	} else if m.Error != "" {
		how += ", " + said(m.Error)
	}
	return fmt.Sprintf("%s has held %s for %s: %s", who, where, plain.Span(time.Duration(m.Seconds)*time.Second), how)
}

// aside adds what changes no verdict.
func (j *judge) aside() {
	var missed int64
	for _, p := range j.survey.Parts {
		if p.Position >= 0 {
			missed += max(0, p.Start-p.Position)
		}
	}
	if missed > 0 {
		j.find(Healthy, CauseMissed, "the broker has deleted "+plain.Count(missed, "message")+" that the group had not read", "Raise the topic's retention; weir doctor has the details.")
	}
	if len(j.Members) > 0 && !slices.ContainsFunc(j.Members, func(m Member) bool { return m.Heartbeat != nil }) {
		j.unseen()
	}
	silent := slices.DeleteFunc(slices.Clone(j.Members), func(m Member) bool { return m.Status != suspect })
	if len(silent) > 0 && len(silent) < len(j.Members) {
		j.find(Healthy, CauseSilent, fmt.Sprintf("member %s has missed its heartbeats", silent[0].ID), "If it is dead or frozen, the broker moves its work to the others.")
	}
	if n := j.DeadLetters; n != nil && *n > 0 {
		text := "the group has " + plain.Count(*n, "dead letter")
		if j.mayShare {
			text = "the group's destination has " + plain.Count(*n, "dead letter") + ", of which some may be others'"
		}
		j.find(Healthy, CauseDeadLetters, text, "weir dlq list groups them by error, and weir dlq replay sends them back.")
	}
}

func (j *judge) replays(w *work) {
	i := slices.IndexFunc(w.workers, func(one worker) bool { return one.NoReplays })
	if i >= 0 && slices.ContainsFunc(j.survey.Parts, func(p ops.PartitionLag) bool { return p.Topic == w.topic && p.Replays > 0 }) {
		j.find(Stuck, CauseNotReady, fmt.Sprintf("replayed dead letters wait%s, and member %s may not read them", j.on(w.topic), w.workers[i].ID),
			"Grant what weir setup --print names. The member notices within a minute.")
	}
}

func (f *facts) hasWeirConsumers() bool {
	return slices.ContainsFunc(f.survey.Consumers, func(c ops.Consumer) bool { return c.Weir })
}

// unseen says what cannot be told of consumers that send no heartbeats.
func (j *judge) unseen() {
	if j.log {
		if j.Lag > 0 && j.hasWeirConsumers() {
			j.find(Healthy, CauseUnseen, waiting(j.Lag)+", and whether any is stuck is unknown, since no heartbeat of the members can be read",
				"Their logs say what right they lack. Give this command their --rename, if they have one.")
		}
		return
	}
	text, advice := "the consumers hold "+plain.Count(*cmp.Or(j.Unacknowledged, new(int64)), "message")+", and whether those are stuck is unknown", ""
	if j.Unacknowledged == nil {
		text, advice = "what the consumers hold is unknown, and may be stuck", "Add --management URL to count it. "
	} else if *j.Unacknowledged == 0 {
		return
	}
	if j.hasWeirConsumers() {
		advice += "They are weir's, so add the --group that they were started with."
	} else {
		advice += "They are not weir's, or have a --rename that this command lacks, so only the broker's view is known."
	}
	// Without a count, the consumers may hold a backlog and do nothing. With one, a standstill shows.
	verdict := Healthy
	if j.Unacknowledged == nil {
		verdict = Unknown
	}
	j.find(verdict, CauseUnseen, waiting(j.Lag-*cmp.Or(j.Unacknowledged, new(int64)))+" in the queue; "+text, advice)
}
