package engine

import (
	"time"

	"github.com/weir/weir/internal/sched"
)

// A message that the decoder or the filter refuses is either bad, or the victim of a wrong registry or a
// wrong filter. As with a handler's failures, only successes can tell. So it is a suspect, and waits, until:
//
//   - Another message of its topic has passed that stage since it failed.
//   - It has been the only suspect for a while. That is unproven and may be wrong, so it is done once.
//   - An operator has ended the hold. All suspects are then blamed, until they are rare again.
//
// A wrong filter lets some messages pass, such as those that never reach its mistake. So the first two cases also
// need a budget, which successes earn. It must cover all the suspects, since a part of a flood is not worth making.

const (
	// lonePatience is how long the only suspect waits for others to fail or succeed.
	lonePatience = 2 * time.Second

	// recoveryGrace is how long suspects are still retried once a success has ended a hold. A registry may be
	// mended one schema at a time, and a decoder remembers for up to 10 s that a schema is unknown.
	recoveryGrace = 12 * time.Second

	// plainPerSuspect is how many messages that are not encoded outweigh one that cannot be decoded. They
	// say nothing of the registry, but a topic that has few others must not be held for good.
	plainPerSuspect = 10

	// overruleLife is how long an operator's command outlasts the last message that it has blamed, once one has passed.
	overruleLife = time.Minute

	// The budget is counted in successes. To blame a suspect costs blameCost, and a member starts with fullBudget.
	blameCost  = sched.SuccessesPerDeadLetter
	fullBudget = sched.FullBudget * blameCost
)

// A stage is a step of screening at which a message can fail. Each has its own doubt.
type stage uint8

const (
	atDecoder stage = iota
	atFilter

	// atFilterOfEmpty is for messages with no body, such as tombstones. They do not show that the filter can read a body.
	atFilterOfEmpty

	stages
)

// evidence is what some screened messages show of the decoder and the filter.
type evidence struct {
	passed [stages]int32
	plain  int32 // values that were not encoded
}

func (ev *evidence) add(other evidence) {
	for i, n := range other.passed {
		ev.passed[i] += n
	}
	ev.plain += other.plain
}

// without returns the part of ev that is not in counted. A message earns once, however often it is screened.
func (ev *evidence) without(counted evidence) (rest evidence) {
	for i, n := range ev.passed {
		rest.passed[i] = max(0, n-counted.passed[i])
	}
	rest.plain = max(0, ev.plain-counted.plain)
	return rest
}

// doubts are those of one topic. They need the engine's lock.
type doubts [stages]doubt

// A doubt is what is known of one stage.
type doubt struct {
	sinceSuccess

	successes int64      // counts the times that the doubt was lifted
	blameFrom sched.Time // no suspect is blamed before this

	suspects int // also those that failed before the last success
	spent    int // of the budget; it is negative while successes have earned more for the suspects

	// overruled says that an operator has ended the hold, and overruledAt when that last had an effect.
	overruled   bool
	overruledAt sched.Time
}

// sinceSuccess is what has happened at a stage since the last success there.
type sinceSuccess struct {
	open  int // the suspects that have failed
	plain int

	// failing says that a message has failed, and since says when the first did.
	failing bool
	since   sched.Time

	unproven bool // a message has been blamed with no success to show that the stage works
}

// canAfford reports whether the budget covers all the suspects.
func (d *doubt) canAfford() bool { return fullBudget-d.spent >= d.suspects*blameCost }

// earn adds successes to the budget. That holds no more than a full one beyond what the suspects will cost.
func (d *doubt) earn(successes int32) {
	most := d.suspects * blameCost
	d.spent = max(d.spent-int(successes), -most)
	if successes > 0 && d.spent == -most {
		d.overruled = false
	}
}

func (d *doubt) lift() {
	d.successes++
	d.sinceSuccess = sinceSuccess{}
}

// A suspicion is one message's part in a doubt. It is zero until that message fails.
type suspicion struct {
	doubt     *doubt
	successes int64 // those of the doubt when it failed
	since     sched.Time
}

// isOpen reports whether the message has failed, and nothing has succeeded at that stage since.
func (s *suspicion) isOpen() bool { return s.doubt != nil && s.successes == s.doubt.successes }

// needsSuccesses reports whether the message has failed, and more others must pass before it is proven to be bad.
func (s *suspicion) needsSuccesses() bool {
	d := s.doubt
	return d != nil && !d.overruled && (s.isOpen() || !d.canAfford())
}

// withdraw takes the message out of its doubt.
func (s *suspicion) withdraw() {
	if s.isOpen() {
		s.doubt.open--
	}
	if d := s.doubt; d != nil {
		d.suspects--
		d.spent = max(d.spent, -d.suspects*blameCost)
	}
	*s = suspicion{}
}

// observe takes in what some messages have shown.
func (ds *doubts) observe(now sched.Time, ev evidence) {
	d := &ds[atDecoder]
	if d.failing || d.unproven {
		d.plain += int(ev.plain)
	}
	if ev.passed[atDecoder] > 0 || d.plain >= plainPerSuspect*max(1, d.open) {
		if d.failing && !d.overruled && now-d.since > lonePatience {
			d.blameFrom = now + recoveryGrace
		}
		d.lift()
	}
	d.earn(ev.passed[atDecoder] + ev.plain)

	ev.passed[atFilterOfEmpty] += ev.passed[atFilter]
	for _, st := range [...]stage{atFilter, atFilterOfEmpty} {
		if n := ev.passed[st]; n > 0 {
			ds[st].lift()
			ds[st].earn(n)
		}
	}
}

// overrule ends a hold on the messages that fail with a verdict.
func (ds *doubts) overrule(now sched.Time, v verdict) {
	for st := range stages {
		givesVerdict := (st == atDecoder) == (v == undecodable)
		if d := &ds[st]; givesVerdict && d.suspects > 0 {
			d.overruled = true
			d.overruledAt = now
		}
	}
}

// suspect records that a message has failed at a stage, unless that is known.
func (ds *doubts) suspect(now sched.Time, s *suspicion, at stage) {
	d := &ds[at]
	if s.doubt == d {
		return
	}
	s.withdraw()
	*s = suspicion{doubt: d, successes: d.successes, since: now}
	d.suspects++
	d.open++
	if !d.failing {
		d.failing = true
		d.since = now
		d.overruled = d.overruled && now-d.overruledAt < overruleLife
	}
}

// blame reports whether a suspect is to blame by the rule at the top of this file. If so, it
// pays for it and withdraws it, and the caller must give the message up.
func (s *suspicion) blame(now sched.Time) bool {
	d := s.doubt
	switch {
	case d.overruled:
		d.overruledAt = now
	case now < d.blameFrom || !d.canAfford():
		return false
	case !s.isOpen():
	case d.open > 1 || d.unproven || now-s.since < lonePatience:
		return false
	default:
		d.unproven = true
		d.failing = false
	}
	d.spent = min(d.spent+blameCost, fullBudget)
	s.withdraw()
	return true
}
