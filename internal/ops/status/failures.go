package status

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// The checks here look at a handler that fails: everywhere, on one member, or on single messages.

// outageFailures is how many different messages must fail or hang, with no success anywhere, before
// that is called an outage. A member itself waits for more.
const outageFailures = 5

// quietOutageFailures is how many are enough once they have failed for a while, as on a quiet topic. From that
// number on, a member too makes no dead letter before something has succeeded.
const quietOutageFailures = 2

// Failures at random also come in runs. So a member counts as working for betweenSuccesses after a success,
// and a few failures are an outage only after quietOutageAfter with none.
const (
	betweenSuccesses = 2 * time.Second
	quietOutageAfter = 4 * time.Second
)

// throttledMessages is how many different messages must get a 429, with no other answer, before the group is called throttled.
const throttledMessages = 2

// checkThrottled reports whether the handler answers every message on every member with 429.
func (j *judge) checkThrottled(v *topicView) bool {
	if len(v.membersWith(fleet.Working)) > 0 {
		return false
	}
	var messages int
	var cause string
	for _, m := range v.members {
		if m.FailedMessages > 0 {
			return false
		}
		if m.RateLimited > 0 {
			messages += m.RateLimited
			cause = cmp.Or(cause, j.errorText(m.Error))
		}
	}
	if messages < throttledMessages {
		return false
	}
	text := fmt.Sprintf("the handler asks for a lower rate for every message%s, and %s", j.onTopic(v.topic), waiting(v.lag))
	if cause != "" {
		text += ": " + firstLine(cause)
	}
	j.add(Throttled, CauseThrottled, text,
		"Nothing is being lost: weir waits, and goes on by itself when it is let in. Raise the service's limit, or stay within it with --group-rate. More members would not help.")
	return true
}

// checkOutage reports whether the handler succeeds on no member, and fails too much for a few bad messages to be the cause.
func (j *judge) checkOutage(v *topicView) bool {
	if len(v.membersWith(fleet.Working)) > 0 {
		return false
	}
	failing := v.membersWith(fleet.Failing, fleet.Ghost)
	hanging := j.hangingOn(v)
	var (
		failedMessages int
		isDown         bool // a member has seen enough by itself
		knowsLatency   bool
		isRouting      bool // the routes choose no handler
		cause          string
	)
	for _, m := range slices.Concat(failing, v.membersWith(fleet.Idle)) {
		if m.failsOnlyHealthCheck(v) || m.failsOnlyOnRoutes() {
			return false
		}
		unreachable := m.Error.Kind == member.HandlerAway && hanging == 0
		failedMessages += m.FailedMessages
		isDown = isDown || m.Outage || unreachable
		knowsLatency = knowsLatency || m.LatencyMS > 0
		isRouting = isRouting || m.Error.Kind == member.Routing
		cause = cmp.Or(cause, j.errorText(m.Error), m.healthError())
	}
	stillFailing := len(filter(j.stuckOn(v), func(m Message) bool { return m.Error != "" && !m.Stopped }))
	isClear := isDown || failedMessages >= outageFailures || len(failing) >= max(2, len(v.members))
	succeeds := slices.ContainsFunc(v.members, func(m topicMember) bool { return m.hasSucceededWithin(quietOutageAfter) })
	isLikely := !succeeds && min(stillFailing, failedMessages) >= quietOutageFailures

	var text string
	switch where := j.onTopic(v.topic); {
	// Jobs that run long show an outage only where they have been seen to be quick.
	case knowsLatency && hanging >= outageFailures && v.members[0].settings.Batch <= 1:
		text = fmt.Sprintf("the handler answers nothing%s, and %s: its calls hang", where, waiting(v.lag))
	case isRouting && (isClear || isLikely):
		j.add(Outage, CauseRouteWhen, fmt.Sprintf("a route's when fails on every message%s, and %s: %s", where, waiting(v.lag), firstLine(cause)),
			adviceOnRouting+" Nothing is being lost meanwhile.")
		return true
	case isLikely && !isClear:
		text = fmt.Sprintf("the handler has failed all %d messages since its last success%s, and %s: %s", failedMessages, where, waiting(v.lag), firstLine(cause))
	case isClear:
		text = fmt.Sprintf("the handler fails everything%s, and %s", where, waiting(v.lag))
		if cause != "" {
			text += ": " + firstLine(cause)
		}
	default:
		return false
	}
	next := "weir keeps trying, and goes on by itself once that succeeds."
	if due := j.distantRetry(v); due != nil {
		next = "the next retry is due " + j.dueIn(*due) + ", and until then weir tries only new messages. " +
			"To try now, run weir keys retry KEY, or weir keys retry --error TEXT for many keys."
	}
	j.add(Outage, CauseOutage, text, "Fix the handler, or what it depends on. Nothing is being lost: "+next+" More members would not help.")
	return true
}

// distantRetry returns the time of a topic's next retry if that is a long wait away, and otherwise nil.
// A message with no set time may be tried at any moment.
func (j *judge) distantRetry(v *topicView) *time.Time {
	waiters := j.stuckOn(v)
	for _, k := range j.parkedKeysOn(v) {
		waiters = append(waiters, *k.firstMessage())
	}
	next := v.parkedWaits().nextDue
	for _, m := range waiters {
		if m.Due == nil && !m.Stopped {
			return nil
		}
		next = earlier(next, m.Due)
	}
	if next == nil || next.Sub(j.At) < longWait {
		return nil
	}
	return next
}

// failsOnlyHealthCheck reports whether a member that calls itself failing handles its messages all the same.
func (m topicMember) failsOnlyHealthCheck(v *topicView) bool {
	return m.healthError() != "" && m.FailedMessages == 0 && m.Pace.Claims > 0 && (m.Pace.Rate > 0 || v.lag == 0)
}

// checkGhosts looks for members that fail where others do not, and returns their ids. It also mentions a
// member that works on with a failing health check.
func (j *judge) checkGhosts(v *topicView) (ids []string) {
	const advice = "Check that member's handler and host, or replace it. It takes work again by itself once it has recovered."
	for _, m := range v.membersWith(fleet.Ghost, fleet.Failing) {
		cause := firstLine(cmp.Or(m.healthError(), j.errorText(m.Error), "it does no useful work"))
		switch where := j.onTopic(v.topic); {
		case m.status() == fleet.Ghost:
			j.add(Healthy, CauseGhost,
				fmt.Sprintf("member %s is a ghost%s: it cannot handle messages, and has handed its work to the others: %s", m.ID, where, cause), advice)
			ids = append(ids, m.ID)
		case len(v.membersWith(fleet.Working)) > 0 && m.FailedMessages > 1 && !v.isOfDownRoute(m.Error):
			j.add(Stuck, CauseGhost,
				fmt.Sprintf("member %s fails%s while the others succeed, and has not handed its work to them yet: %s", m.ID, where, cause), advice)
			ids = append(ids, m.ID)
		case m.healthError() != "":
			j.add(Healthy, CauseUnhealthy,
				fmt.Sprintf("the health check of member %s fails, and it works on until a healthy member can take over: %s", m.ID, cause),
				"Fix what --health checks, or its URL. Until the check passes, no message on that member runs out of attempts.")
		}
	}
	return ids
}

// stuckOn returns the stuck messages of a topic, the oldest first.
func (j *judge) stuckOn(v *topicView) []Message {
	return filter(j.Stuck, func(m Message) bool { return v.covers(m.Topic) })
}

// longWait is the wait from which a finding says when a stuck message is next due.
const longWait = 20 * time.Second

// blockedBy returns how many of a topic's messages are among the stuck ones, wait for one of those, or are parked and wait.
func (v *topicView) blockedBy(stuck []Message) int64 {
	blocked := v.parked.Waiting
	for _, m := range stuck {
		if !v.isSetAside(&m) {
			blocked += int64(m.Behind) + 1
		}
	}
	return blocked
}

// checkStuck adds one finding for a topic's stuck messages, but for those that the finding on parked keys covers.
func (j *judge) checkStuck(v *topicView, stuck []Message) {
	stuck = filter(stuck, func(m Message) bool { return !v.isCoveredByParked(&m) })
	if len(stuck) == 0 {
		return
	}
	// The oldest may have been postponed on purpose, so one that is singled out comes first.
	shown := &stuck[max(0, slices.IndexFunc(stuck, func(m Message) bool { return m.SingledOut }))]
	text := j.Describe(shown)
	if shown.Due != nil && shown.Due.Sub(j.At) >= longWait {
		text += "; its next attempt is due " + j.dueIn(*shown.Due)
	}
	switch more := len(stuck) - 1; {
	case len(stuck) >= member.MaxStuck:
		text += fmt.Sprintf(" (and at least %d more)", more)
	case more > 0:
		text += fmt.Sprintf(" (and %d more)", more)
	}
	advice := shown.advice()
	if shown.cause.Kind == member.Routing {
		advice = adviceOnRouting + " If only this message is at fault, run weir skip to make it a dead letter."
	} else if v.isUntested(shown) {
		text += eitherAtFault
		advice = shown.untestedAdvice("run weir skip to make it a dead letter now")
	}
	j.add(Stuck, CauseStuckKey, text, advice)
}

// eitherAtFault ends the description of a message that isUntested.
const eitherAtFault = "; its member has had no success since, so whether the message or the handler is at fault is unknown"

// untestedAdvice is the advice on a message that isUntested. giveUp says how to make it a dead letter.
func (m *Message) untestedAdvice(giveUp string) string {
	advice := "Check first whether the handler is down: read its log, or send a message that is known to be good. "
	if m.State == member.Held && m.Due == nil {
		advice += heldAndRetried + " "
	}
	return advice + "Only if you find the message itself at fault, " + giveUp + "."
}

// isUntested reports whether a message has failed, and no success has followed. One bad message then looks just like an outage.
func (v *topicView) isUntested(m *Message) bool {
	i := slices.IndexFunc(v.members, func(owner topicMember) bool { return owner.ID == m.Member })
	if i < 0 || m.Error == "" || m.Stopped || m.SingledOut || len(v.membersWith(fleet.Working)) > 0 {
		return false
	}
	switch owner := v.members[i]; m.State {
	case member.Retrying, member.Held, member.Running, member.Late:
		return owner.FailedMessages > 0 || owner.NeverSucceeded
	case member.Postponed: // it may have been put off on purpose
		return owner.FailedMessages > 0
	default:
		return false
	}
}

// Describe says in a sentence which message is stuck, for how long, and why.
func (s *Status) Describe(m *Message) string {
	where := "queue " + plain.Name(m.Topic)
	if s.Log {
		where = fmt.Sprint("partition ", m.Partition)
		if len(s.Topics) > 1 || len(s.Topics) == 1 && isPattern(s.Topics[0].Topic) {
			where += " of " + plain.Name(m.OwnTopic())
		}
	}
	if m.isLongJob {
		return describeJob(m, " on "+where)
	}
	age := plain.Span(time.Duration(m.Seconds) * time.Second)
	if m.Unordered {
		return fmt.Sprintf("%s on %s has been unfinished for %s, though no other message waits for it: %s", m.name(), where, age, m.reason())
	}
	return fmt.Sprintf("%s on %s has been stuck for %s: %s", m.name(), where, age, m.reason())
}

// name returns the subject of a sentence about m. That is its key, if the whole key waits with it.
func (m *Message) name() string {
	switch {
	case m.Key != "" && m.Unordered:
		return "a message with key " + plain.Name(m.Key)
	case m.Key != "":
		return "key " + plain.Name(m.Key)
	case m.Offset >= 0:
		return fmt.Sprint("the message at offset ", m.Offset)
	case m.Parked && m.ID != "":
		return "the message with id " + plain.Name(m.ID)
	default:
		return "a message with no key"
	}
}

// reason says in which way m is stuck, and gives its last error.
func (m *Message) reason() string {
	var how string
	switch m.State {
	case member.Held:
		how = fmt.Sprintf("attempt %d, held", m.Attempt)
	case member.Postponed:
		how = "the handler has put it off"
		if m.SingledOut {
			how = "postponed again and again while others succeed"
		}
	case member.TooEarly:
		how = "it came too early"
	case member.Unstored:
		how = "the broker refuses its dead letter"
	case member.Damaged:
		how = "held"
	case member.Running:
		how = m.RunningAttempt()
	case member.Late:
		how = "its job outlasts the timeout, and weir waits for the reply"
	case member.Hung:
		how = "its handler ignores its timeout"
	default:
		how = fmt.Sprint("attempt ", m.Attempt)
	}
	switch {
	case m.Error == "":
		return how
	case m.isRunning():
		return how + "; an earlier attempt ended in: " + firstLine(m.Error)
	default:
		return how + ", " + firstLine(m.Error)
	}
}

const heldAndRetried = "The message has used its attempts, and weir goes on trying one such message every 2 s."

// HeldAdvice says what becomes of a held message with no time for its next attempt, and what to do about it.
// stopped is as in Message.
func HeldAdvice(key string, stopped bool) string {
	if !stopped {
		return heldAndRetried + " Fix what it fails on, and it goes on by itself."
	}
	retry := "weir keys retry " + keyArgument(key)
	return "The message has failed for good, so weir tries it again only when told to, or at a member's start. " +
		"Fix the handler and run " + retry + ", or correct the message with " + retry + " --body FILE."
}

// heldAdvice is HeldAdvice for m. "weir keys" knows a message that has no order by its id.
func (m *Message) heldAdvice() string {
	if m.Unordered {
		return HeldAdvice(m.ID, m.Stopped)
	}
	return HeldAdvice(m.Key, m.Stopped)
}

// advice says what to do about m.
func (m *Message) advice() string {
	switch m.State {
	case member.Unstored:
		return "Run weir doctor to check the dead-letter destination. The message stays unfinished until the broker stores its dead letter."
	case member.Running:
		if m.isRetried() {
			return "Fix what it fails on or waits for, unless this attempt succeeds. Or run weir skip to cancel it and make the message a dead letter now."
		}
		return "Unless jobs take this long, the handler hangs. The attempt fails after --timeout. Or run weir skip to cancel it and make the message a dead letter now."
	case member.Late:
		return "A late success still counts. If jobs take this long, raise --timeout, so that a deploy waits for them too. " +
			"Or run weir skip to make the message a dead letter now."
	case member.Hung:
		return "Run weir report to save the stacks of member " + m.Member + ", and then restart that member."
	case member.TooEarly:
		return "Find out why the message that it waits for has not come. It waits for up to --max-wait. Or run weir skip to make it a dead letter now."
	default:
	}
	advice := "Fix what it fails on, and weir's next attempt finishes it."
	if m.State == member.Held && m.Due == nil {
		advice = m.heldAdvice()
	}
	advice += " Or run weir skip to make it a dead letter now, which you can replay later"
	if !m.Unordered {
		advice += "; any messages that wait for it then go on"
	}
	if m.State == member.Postponed && m.SingledOut {
		return "Look at the service's log: a proxy also answers 503 when a message kills the service behind it. " + advice + "."
	}
	return advice + "."
}
