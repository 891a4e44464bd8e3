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
//   - An operator has ended the hold. All suspects are then blamed, until a message passes.

const (
	// lonePatience is how long the only suspect waits for others to fail or succeed.
	lonePatience = 2 * time.Second

	// recoveryGrace is how long suspects are still retried once a success has ended a hold. A registry may be
	// mended one schema at a time, and a decoder remembers for up to 10 s that a schema is unknown.
	recoveryGrace = 12 * time.Second

	// plainPerSuspect is how many messages that are not encoded outweigh one that cannot be decoded. They
	// say nothing of the registry, but a topic that has few others must not be held for good.
	plainPerSuspect = 10
)

// evidence is what some screened messages show of the decoder and the filter.
type evidence struct {
	decoded  bool // a value has been decoded
	plain    int  // values were not encoded
	filtered bool // the filter has given an answer
}

func (ev *evidence) add(other evidence) {
	ev.decoded = ev.decoded || other.decoded
	ev.plain += other.plain
	ev.filtered = ev.filtered || other.filtered
}

// doubts are those of one topic. They need the engine's lock.
type doubts struct{ decoder, filter doubt }

// A doubt is what has failed at one stage since the last success there.
type doubt struct {
	successes int64 // counts the times that the doubt was lifted
	suspects  int
	plain     int

	// failing says that a message has failed since the last success, and since says when the first did.
	failing bool
	since   sched.Time

	unproven  bool       // a message has been blamed with no success to show that the stage works
	overruled bool       // an operator has ended the hold
	blameFrom sched.Time // no suspect is blamed before this
}

// A suspicion is one message's part in a doubt. It is zero until that message fails.
type suspicion struct {
	doubt     *doubt
	successes int64 // those of the doubt when it failed
	since     sched.Time
}

// isOpen reports whether the message has failed, and nothing has succeeded at that stage since.
func (s *suspicion) isOpen() bool { return s.doubt != nil && s.successes == s.doubt.successes }

// withdraw takes the message out of its doubt.
func (s *suspicion) withdraw() {
	if s.isOpen() {
		s.doubt.suspects--
	}
	*s = suspicion{}
}

// observe takes in what some messages have shown.
func (ds *doubts) observe(now sched.Time, ev evidence) {
	d := &ds.decoder
	if d.failing || d.unproven {
		d.plain += ev.plain
	}
	if ev.decoded || d.plain >= plainPerSuspect*max(1, d.suspects) {
		if d.failing && !d.overruled && now-d.since > lonePatience {
			d.blameFrom = now + recoveryGrace
		}
		d.lift()
	}
	if ev.filtered {
		ds.filter.lift()
	}
}

func (d *doubt) lift() { *d = doubt{successes: d.successes + 1, blameFrom: d.blameFrom} }

// of returns the doubt of the stage that gives a verdict.
func (ds *doubts) of(v verdict) *doubt {
	if v == filterFailed {
		return &ds.filter
	}
	return &ds.decoder
}

// suspect records that a message has failed with a verdict, unless that is known.
func (ds *doubts) suspect(now sched.Time, s *suspicion, v verdict) {
	d := ds.of(v)
	if s.doubt == d {
		return
	}
	s.withdraw()
	*s = suspicion{doubt: d, successes: d.successes, since: now}
	d.suspects++
	if !d.failing {
		d.failing = true
		d.since = now
	}
}

// blame reports whether a suspect is to blame by the rule at the top of this file. The caller must then give it up.
func (s *suspicion) blame(now sched.Time) bool {
	d := s.doubt
	switch {
	case d.overruled:
		return true
	case now < d.blameFrom:
		return false
	case !s.isOpen():
		return true
	case d.suspects > 1 || d.unproven || now-s.since < lonePatience:
		return false
	}
	d.unproven = true
	d.failing = false
	return true
}
