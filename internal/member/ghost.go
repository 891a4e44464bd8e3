package member

import (
	"time"

	"github.com/weir/weir/fleet"
)

// A ghost is a member that takes messages and cannot handle them, as when its database pool is dead.
// This file decides whether the handler fails only here, or everywhere, which is an outage.
//
// A member that fails while a peer succeeds hands its work back. If its peers are idle, they show
// neither. So it makes a test handover, and what happens on the next member tells which it is.
const (
	// ghostFailures is how many different messages must fail, with no success between them.
	ghostFailures = 2

	// maxTestHandovers is how many members make a test handover before the group calls it an outage.
	maxTestHandovers = 2

	// testHandoverLifetime is how long a test handover counts. After that a member may make another.
	testHandoverLifetime = 10 * time.Minute

	// A ghost waits before it takes work again, since only real messages can show that its handler
	// has recovered. The wait doubles each time, and starts afresh after maxCoolOff of good work.
	minCoolOff = 5 * time.Second
	maxCoolOff = 2 * time.Minute
)

// A Guard says which messages a member does not make dead letters of, though they have used their
// attempts, because a peer may be able to handle them.
type Guard uint8

// The guards. Each also holds back what the one before it does.
const (
	GuardNone  Guard = iota // none
	GuardRuns               // those that fail in a run: several messages, with no success between them
	GuardAlone              // also a single message, if nothing has succeeded since it first failed
	GuardAll                // all
)

// ownSigns are what a member knows of its own handler, on one topic.
type ownSigns struct {
	failedMessages int  // different messages that have failed since the last success
	running        int  // handlers, which may yet succeed
	withheld       bool // the Guard holds back a dead letter
	unhealthy      bool // the health check fails, or handlers that ignore their timeout stop all work

	// These say whether any attempt has ended so since the last reconcile.
	succeeded, failed bool
}

// failsEverything reports whether the failures are too many to be those of a bad message or two.
func (o ownSigns) failsEverything() bool {
	return o.failedMessages >= max(ghostFailures, o.running) || o.withheld && o.running == 0
}

// peerSigns are what the last summary says of the other members, on one topic.
type peerSigns struct {
	fleet.TopicSummary
	heard    time.Time // when that summary came
	mayExist bool      // there are other members, or no summary has said yet that there are none
}

// allFail reports whether some peers fail and none succeeds.
func (p peerSigns) allFail() bool { return p.Working == 0 && p.Failing > 0 }

// A ghostPhase says whether a member takes work on a topic.
//
//	active, onProbation → awayFailing     its handler fails, and a peer succeeds or may
//	active, onProbation → awayUnhealthy   it is unhealthy, and a peer is not
//	awayFailing         → onProbation     the cool-off has passed, or no peer can do the work
//	awayUnhealthy       → active          it is healthy again, or no peer can do the work
//	onProbation         → active          a message succeeds
type ghostPhase uint8

const (
	active ghostPhase = iota
	onProbation
	awayFailing
	awayUnhealthy
)

// A ghostState is a member's verdict on itself, for one topic.
type ghostState struct {
	phase ghostPhase

	// backAt is when the cool-off ends while the member is away, and otherwise when it last came back.
	backAt  time.Time
	coolOff time.Duration

	failingSince time.Time // zero unless it is unhealthy or fails everything
	handedOverAt time.Time // of a test handover that still counts, or zero
	failedAt     time.Time // when an attempt last failed
	outageAt     time.Time // when all peers were last seen to fail
}

func (g *ghostState) isAway() bool           { return g.phase == awayFailing || g.phase == awayUnhealthy }
func (g *ghostState) isFailing() bool        { return !g.failingSince.IsZero() }
func (g *ghostState) madeTestHandover() bool { return !g.handedOverAt.IsZero() }

// update moves to the phase that the signs call for. ghostAfter is how long the member must fail before
// it hands its work back. That must be long enough for a failure of all members to show in a summary.
func (g *ghostState) update(now time.Time, own ownSigns, peers peerSigns, ghostAfter time.Duration) {
	if own.succeeded || peers.Working > 0 || now.Sub(g.handedOverAt) > testHandoverLifetime {
		g.handedOverAt = time.Time{}
	}
	if own.failed {
		g.failedAt = now
	}
	if peers.allFail() {
		g.outageAt = peers.heard
	}
	if g.isAway() {
		if g.shouldReturn(now, own, peers) {
			g.comeBack(now)
		}
		return
	}

	if own.succeeded {
		g.phase = active
	}
	g.trackFailing(now, own)
	if !g.hasFailedLongEnough(own, peers, ghostAfter) || g.mayLagBehindRecovery(now, own, peers, ghostAfter) {
		return
	}
	switch {
	case peers.Working > 0, own.unhealthy && peers.Idle > 0:
		g.stepAside(now, own)
	case g.mayMakeTestHandover(own, peers):
		g.handedOverAt = now
		g.stepAside(now, own)
	}
}

// trackFailing starts or stops the clock of a member that is unhealthy or fails everything.
func (g *ghostState) trackFailing(now time.Time, own ownSigns) {
	recovered := own.succeeded || !own.failsEverything() && own.failedMessages == 0
	switch {
	case recovered && !own.unhealthy:
		g.failingSince = time.Time{}
	case !g.isFailing() && (own.failsEverything() || own.unhealthy):
		g.failingSince = now
	}
}

// hasFailedLongEnough reports whether the member still fails, and has a summary from ghostAfter after it
// began to. On probation any later summary will do, if a peer succeeds.
func (g *ghostState) hasFailedLongEnough(own ownSigns, peers peerSigns, ghostAfter time.Duration) bool {
	if g.phase == onProbation && peers.Working > 0 {
		ghostAfter = 0
	}
	stillFails := own.failsEverything() || own.unhealthy
	return g.isFailing() && stillFails && peers.heard.Sub(g.failingSince) > ghostAfter
}

// mayLagBehindRecovery reports whether a peer may only have been the first to notice that an outage is
// over. This member then gets some time, and an attempt of its own, before it is called a ghost.
func (g *ghostState) mayLagBehindRecovery(now time.Time, own ownSigns, peers peerSigns, ghostAfter time.Duration) bool {
	justEnded := now.Sub(g.outageAt) <= ghostAfter
	failedSince := own.unhealthy || own.withheld || g.failedAt.After(g.outageAt)
	return peers.Working > 0 && (justEnded || !failedSince)
}

// mayMakeTestHandover reports whether the member may hand its work to an idle peer, to see whether that fails too.
func (g *ghostState) mayMakeTestHandover(own ownSigns, peers peerSigns) bool {
	return own.failedMessages >= ghostFailures && !g.madeTestHandover() && peers.Idle > 0 && peers.Failing == 0 && peers.Tried < maxTestHandovers
}

// stepAside makes the member hand its work back.
func (g *ghostState) stepAside(now time.Time, own ownSigns) {
	if g.phase == active && now.Sub(g.backAt) > maxCoolOff {
		g.coolOff = 0
	}
	g.coolOff = min(max(minCoolOff, 2*g.coolOff), maxCoolOff)
	g.backAt = now.Add(g.coolOff)
	if own.unhealthy {
		g.phase = awayUnhealthy
	} else {
		g.phase = awayFailing
	}
}

// shouldReturn reports whether a member that is away should take work again.
func (g *ghostState) shouldReturn(now time.Time, own ownSigns, peers peerSigns) bool {
	switch {
	case peers.Working+peers.Idle == 0:
		return true // no peer can do the work, in an outage or because none is left
	case own.unhealthy:
		return false
	case peers.allFail() && peers.Tried >= maxTestHandovers:
		return true // the test handovers have shown an outage
	default:
		return g.phase == awayUnhealthy || now.After(g.backAt)
	}
}

// comeBack makes the member take work again. A health check shows that a member has recovered, and the
// end of a cool-off does not.
func (g *ghostState) comeBack(now time.Time) {
	if g.phase == awayUnhealthy {
		g.phase = active
	} else {
		g.phase = onProbation
	}
	g.failingSince = time.Time{}
	g.backAt = now
}

// guard returns the dead letters to hold back. A dead letter cannot be taken back, so the member holds
// them until a summary from after the failures began has come, or it has given up waiting for one.
func (g *ghostState) guard(now time.Time, own ownSigns, peers peerSigns, ghostAfter time.Duration) Guard {
	decided := g.isFailing() && (peers.heard.Sub(g.failingSince) > ghostAfter || now.Sub(g.failingSince) > 4*ghostAfter)
	switch {
	case g.isAway() || own.unhealthy:
		return GuardAll
	case peers.Working > 0:
		return GuardAlone
	case peers.mayExist && (!decided || g.mayMakeTestHandover(own, peers)):
		return GuardRuns
	default:
		return GuardNone
	}
}
