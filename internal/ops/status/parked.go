package status

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// The checks here look at parked keys, and at what keeps members from parking.

// tenantsPart is the part of the keys or messages that a tenant must have to be named as their cause.
const tenantsPart = 0.75

// parkedWaits count a topic's parked keys by what they wait for.
type parkedWaits struct {
	failing, postponed, damaged int
	notDue                      int // among the postponed
	nextDue                     *time.Time
}

func (w parkedWaits) keys() int { return w.failing + w.postponed + w.damaged }

func (v *topicView) parkedWaits() (w parkedWaits) {
	for _, m := range v.members {
		p := m.parking()
		w.failing += p.Failing
		w.postponed += p.Postponed
		w.damaged += p.Damaged
		w.notDue += p.NotDue
		w.nextDue = earlier(w.nextDue, dueOf(m.Peer, p.NextDue))
	}
	if v.isNarrowed { // the members do not say on which topics those keys are
		w.failing = min(w.failing, v.parked.Keys)
		w.postponed = min(w.postponed, v.parked.Keys-w.failing)
		w.damaged = min(w.damaged, v.parked.Keys-w.failing-w.postponed)
	}
	return w
}

// isSetAside reports whether a stuck message is one of the parked ones that wait.
func (v *topicView) isSetAside(m *Message) bool { return m.Parked && v.parked.Waiting > 0 }

// allPark reports whether every member parks the keys that wait.
func (v *topicView) allPark() bool {
	return !slices.ContainsFunc(v.members, func(m topicMember) bool { return m.Parking == nil || m.Parking.Off != "" })
}

// isCoveredByParked reports whether the finding on parked keys stands for a stuck message too. That includes
// keys which fail beside parked ones, since those are parked in their turn if they wait for long or crowd others.
func (v *topicView) isCoveredByParked(m *Message) bool {
	switch {
	case m.isRetried() && !m.SingledOut, m.State == member.Held:
		return v.isSetAside(m) || v.allPark() && v.parkedWaits().failing > 0
	case m.State == member.Running: // a retry that hangs until its timeout, as the last did
		return v.isSetAside(m)
	case m.State == member.Postponed:
		return v.isSetAside(m) && !m.SingledOut
	default:
		return false
	}
}

// checkParkedKeys adds one finding for a topic's parked keys that wait, which names the key or the tenant that is most to blame.
func (j *judge) checkParkedKeys(v *topicView) {
	waits := v.parkedWaits()
	keys := filter(j.parkedKeysOn(v), func(k ParkedKey) bool { return k.State != member.Damaged && !v.isOfDownRoute(k.cause) })
	tenants := tenantsOf(v.members)
	if v.hasDownRoute() {
		tenants = nil // their counts include the keys of that route
	}
	if waits.failing+waits.postponed == 0 || len(keys) == 0 && v.hasDownRoute() {
		return
	}
	if waits.failing == 0 && waits.postponed <= waits.notDue {
		j.mentionScheduled(v, waits)
		return
	}

	cause := CauseFailingKey
	text := plain.Count(waits.failing, "parked key") + j.onTopic(v.topic) + " failed"
	advice := "Fix what fails, and the next attempt goes on in order. Or use weir keys retry or weir keys dead-letter."
	if waits.failing == 0 {
		cause = CausePostponedKey
		text = "the handler has put off " + plain.Count(waits.postponed-waits.notDue, "parked key") + j.onTopic(v.topic)
		advice = "A key goes on by itself when it is due, or at once after weir keys retry."
	}
	var shown ParkedKey
	if len(keys) > 0 { // a member describes only a few keys, which may all be on other topics
		shown = keys[0]
		text = j.Describe(shown.firstMessage())
	}
	if len(tenants) > 0 && tenants[0].FailingKeys > 1 && float64(tenants[0].FailingKeys) >= tenantsPart*float64(waits.failing) {
		cause = CauseFailingTenant
		text = fmt.Sprintf("%s of tenant %s fail%s", plain.Count(tenants[0].FailingKeys, "key"), plain.Name(tenants[0].Tenant), j.onTopic(v.topic))
		if i := slices.IndexFunc(keys, func(k ParkedKey) bool { return k.Tenant == tenants[0].Tenant }); i >= 0 {
			shown = keys[i]
			text += ", and " + j.Describe(shown.firstMessage())
		}
	}

	if shown.State == member.Held && shown.Due == nil {
		advice = shown.firstMessage().heldAdvice() + " Or use weir keys dead-letter."
	}
	advice = lookAtKeys(shown.Key) + " Other keys are not held up. " + advice
	if first := shown.firstMessage(); v.isUntested(first) {
		text += eitherAtFault
		advice = first.untestedAdvice("run weir keys dead-letter") + " " + lookAtKeys(shown.Key)
	}

	text += fmt.Sprintf("; %s with %s %s parked", plain.Count(waits.keys(), "key"), plain.Count(v.parked.Waiting, "message"), isOrAre(int64(waits.keys())))
	if waits.nextDue != nil {
		text += ", and the next retry is due " + j.dueIn(*waits.nextDue)
	}
	j.add(Degraded, cause, text, advice)
}

// mentionScheduled mentions parked keys that only wait for jobs which are not due yet.
func (j *judge) mentionScheduled(v *topicView, waits parkedWaits) {
	text := fmt.Sprintf("the handler has scheduled the jobs of %s%s for later", plain.Count(waits.postponed, "key"), j.onTopic(v.topic))
	if waits.nextDue != nil {
		text += ", and the next is due " + j.dueIn(*waits.nextDue)
	}
	j.add(Healthy, CauseScheduled, text, "Each runs when it is due. Run weir keys list to see them, and weir keys retry to run one now.")
}

// mentionParkedForRoom mentions keys that do not fail, and were parked only for the size of their backlog.
func (j *judge) mentionParkedForRoom(v *topicView) {
	n := v.parked.Messages - v.parked.Waiting
	if n == 0 || len(v.members) == 0 {
		return
	}
	text := fmt.Sprintf("%s of the backlog%s %s parked", plain.Count(n, "message"), j.onTopic(v.topic), isOrAre(n))
	if tenants := tenantsOf(v.members); len(tenants) > 0 && tenants[0].WaitingKeys == 0 && float64(tenants[0].Messages) >= tenantsPart*float64(n) {
		text += ", mostly of tenant " + plain.Name(tenants[0].Tenant)
	}
	j.add(Healthy, CauseParked, text+", so that other keys need not wait", "Parked messages run in order as workers come free. Run weir keys list to see their keys.")
}

// firstMessage returns what is known of the message that a parked key waits for.
func (k *ParkedKey) firstMessage() *Message {
	m := &Message{
		Topic: k.Topic, MessageTopic: k.shownTopic, Partition: k.Partition, Offset: -1, Key: k.Key, Unordered: k.Unordered, Parked: true,
		Member: k.Member, State: k.State, Seconds: k.Seconds, Attempt: k.Attempt, Error: k.Error, Due: k.Due, Stopped: k.Stopped,
	}
	if k.Unordered {
		m.Key, m.ID = "", k.Key
	}
	return m
}

// plainKey matches a key that can be typed into a shell as it is.
var plainKey = regexp.MustCompile(`^\w[\w.:/@=+-]{0,63}$`)

// keyArgument returns a key for a command in a finding, or a placeholder if it would need quotes.
func keyArgument(key string) string {
	if !plainKey.MatchString(key) {
		return "KEY"
	}
	return key
}

// lookAtKeys returns the advice on how to see the keys that wait.
func lookAtKeys(key string) string {
	return "Run weir keys list to see the keys that wait, and weir keys show " + keyArgument(key) + " for the messages of one."
}

// dueIn completes the sentence "it is due ...".
func (s *Status) dueIn(due time.Time) string {
	if wait := due.Sub(s.At); wait >= time.Second {
		return "in " + plain.Span(wait)
	}
	return "now"
}

func isOrAre(n int64) string {
	if n == 1 {
		return "is"
	}
	return "are"
}

// checkDamaged looks for parked keys whose next message cannot be read.
func (j *judge) checkDamaged(v *topicView) {
	n := v.parkedWaits().damaged
	if n == 0 {
		return
	}
	text := "a parked message cannot be read" + j.onTopic(v.topic) + ", so its key is held"
	var key string
	if keys := j.parkedKeysOn(v); len(keys) > 0 && keys[0].State == member.Damaged {
		key = keys[0].Key
		text = j.Describe(keys[0].firstMessage())
	}
	if n > 1 {
		text += fmt.Sprintf(" (and %d more)", n-1)
	}
	j.add(Stuck, CauseDamagedKey, text, lookAtKeys(key)+
		" If a newer version of weir wrote the message, upgrade the members. If it is damaged or gone, weir keys dead-letter lets the key go on without it.")
}

// checkParkingLogs looks for a parking log that a member cannot read or write.
func (j *judge) checkParkingLogs(v *topicView) {
	faulty := filter(v.members, func(m topicMember) bool { return m.parking().Fault != nil })
	if len(faulty) == 0 {
		return
	}
	m := faulty[max(0, slices.IndexFunc(faulty, func(m topicMember) bool { return m.Parking.Fault.Halts }))]
	fault := m.Parking.Fault
	where := plain.Name(fault.Log)
	number := v.partitionOf(m.motion(), fault.Partition)
	if j.log && !isPattern(v.topic) {
		where += fmt.Sprint(" for partition ", number)
	} else if i := slices.IndexFunc(v.parts, func(p ops.PartitionLag) bool { return v.numberOf(p.Topic, p.Partition) == number }); j.log && i >= 0 {
		where += " for " + j.placeOf(v, &v.parts[i])
	}
	text := fmt.Sprintf("member %s cannot read or write the parking log %s: %s", m.ID, where, firstLine(fault.Error))
	if fault.Halts {
		text = fmt.Sprintf("member %s cannot read the parking log %s, and so starts nothing there: %s", m.ID, where, firstLine(fault.Error))
	}
	advice := "Run weir doctor to check the log and the permissions. The member keeps trying, and what it has not parked stays at the source."
	if fault.Unreadable {
		advice = "If a newer version of weir wrote the log, upgrade that member. If the log is damaged, weir seek gives up what is parked in it."
	}
	j.add(Stuck, CauseParkingLog, text, advice)
}

// whyNoParking has a clause about a member, and advice, for each reason to park nothing.
var whyNoParking = map[member.ParkingOff]struct{ text, advice string }{
	member.OffDenied:      {"lacks the permission to park", "Grant the permissions that weir setup --print lists. The member notices by itself."},
	member.OffOlderMember: {"parks nothing while an older version of weir shares the group", "Finish the upgrade of the members."},
	member.OffForeign:     {"parks nothing while a consumer that is not weir shares the group", "Parking begins once that consumer has left."},
	member.OffFull:        {"parks no more, since its parking log is full", "Run weir keys list, and mend or give up the keys that wait."},
	member.OffBySetting:   {"runs with --no-parking", "Leave that flag out, so that a key which waits holds up only itself."},
}

// checkParkingOff mentions a member that parks nothing. Where that is by choice, it does so only while a message is stuck.
func (j *judge) checkParkingOff(v *topicView) {
	for _, m := range v.members {
		off := m.parking().Off
		why, isOff := whyNoParking[off]
		if isOff && (off != member.OffBySetting || len(j.stuckOn(v)) > 0) {
			j.add(Healthy, CauseNoParking, fmt.Sprintf("member %s %s, so a key that waits%s can hold up others", m.ID, why.text, j.onTopic(v.topic)), why.advice)
			return
		}
	}
}
