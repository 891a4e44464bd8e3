package member

import (
	"time"

	"github.com/weir/weir/fleet"
)

// Is the handler down here, or everywhere? A member that fails while a peer
// succeeds steps aside. Where no peer has work to show it by, the member hands over
// once, and what becomes of the next one tells.
const (
	// ghostFaults is how many different messages must fail, with no success between them.
	ghostFaults = 2

	// maxTried is how many members hand over before the group calls it an outage.
	maxTried = 2

	// retryHandover is how long an outage goes before the group doubts it again.
	retryHandover = 10 * time.Minute

	// Only real messages can show that a handler is well again. The wait before a ghost
	// takes some doubles, and starts afresh once it has been well for the longest.
	minCoolOff = 5 * time.Second
	maxCoolOff = 2 * time.Minute
)

// A Guard says which dead letters a member keeps back, since a peer may be able to handle them.
type Guard uint8

// The guards. Each keeps back what the one before does.
const (
	GuardNone  Guard = iota
	GuardRuns        // when several messages have failed, with no success between them
	GuardAlone       // when nothing has succeeded since the message first failed
	GuardAll
)

// symptoms are what a member knows of its own handler, on one topic.
type symptoms struct {
	faults    int  // different messages that have failed since the last success
	running   int  // handlers, which may yet succeed
	withheld  bool // the guard holds a dead letter
	sick      bool // the health check fails, or handlers that ignore their timeout stop all work
	succeeded bool // since the last look
	failed    bool
}

// A standing is a member's verdict on itself, for one topic.
type standing struct {
	failingSince time.Time
	away         bool
	backAt       time.Time
	coolOff      time.Duration
	forHealth    bool // so the check can tell when it is well
	onProbation  bool
	triedAt      time.Time
	failedAt     time.Time
	outageAt     time.Time // when the others were last seen to fail too
}

func (s *standing) failing() bool { return !s.failingSince.IsZero() }
func (s *standing) tried() bool   { return !s.triedAt.IsZero() }

// peers is what the last summary says of the others.
type peers struct {
	fleet.TopicSummary
	heard   time.Time
	company bool // there are others, or may be
}

// update needs patience to be long enough for a failure of all to show in a summary.
func (s *standing) update(now time.Time, sym symptoms, p peers, patience time.Duration) {
	if sym.succeeded || p.Working > 0 || now.Sub(s.triedAt) > retryHandover {
		s.triedAt = time.Time{}
	}
	if sym.failed {
		s.failedAt = now
	}
	if p.Working == 0 && p.Failing > 0 {
		s.outageAt = p.heard
	}
	if s.away {
		nobody := p.Working+p.Idle == 0
		outage := p.Working == 0 && p.Failing > 0 && p.Tried >= maxTried && !sym.sick
		if nobody || outage || !sym.sick && (s.forHealth || now.After(s.backAt)) {
			s.away, s.onProbation, s.failingSince, s.backAt = false, !s.forHealth, time.Time{}, now
		}
		return
	}

	if sym.succeeded {
		s.onProbation = false
	}
	failing := sym.faults >= max(ghostFaults, sym.running) || sym.withheld && sym.running == 0
	switch {
	case !sym.sick && (sym.succeeded || !failing && sym.faults == 0):
		s.failingSince = time.Time{}
	case !s.failing() && (failing || sym.sick):
		s.failingSince = now
	}
	settle := patience
	if s.onProbation && p.Working > 0 {
		patience = 0
	}
	if !s.failing() || !failing && !sym.sick || p.heard.Sub(s.failingSince) <= patience {
		return
	}
	// When an outage ends, some member is the first to notice. The others get their own try.
	if p.Working > 0 && (now.Sub(s.outageAt) <= settle || !sym.sick && !sym.withheld && !s.failedAt.After(s.outageAt)) {
		return
	}

	switch {
	case p.Working > 0, sym.sick && p.Idle > 0:
	case s.mayHandOver(p) && sym.faults >= ghostFaults:
		s.triedAt = now
	default:
		return
	}
	if now.Sub(s.backAt) > maxCoolOff && !s.onProbation {
		s.coolOff = 0
	}
	s.coolOff = min(max(minCoolOff, 2*s.coolOff), maxCoolOff)
	s.away, s.forHealth, s.backAt = true, sym.sick, now.Add(s.coolOff)
}

func (s *standing) mayHandOver(p peers) bool {
	return p.Idle > 0 && p.Failing == 0 && p.Tried < maxTried && !s.tried()
}

// guard errs on the side of waiting, until a summary from after the failures began has had its say.
func (s *standing) guard(now time.Time, sym symptoms, p peers, patience time.Duration) Guard {
	decided := s.failing() && (p.heard.Sub(s.failingSince) > patience || now.Sub(s.failingSince) > 4*patience)
	switch {
	case s.away || sym.sick:
		return GuardAll
	case p.Working > 0:
		return GuardAlone
	case p.company && (!decided || s.mayHandOver(p) && sym.faults >= ghostFaults):
		return GuardRuns
	}
	return GuardNone
}
