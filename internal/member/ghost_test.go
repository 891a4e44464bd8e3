package member

import (
	"testing"
	"time"

	"github.com/weir/weir/fleet"
)

func TestGhostPhases(t *testing.T) {
	var (
		fails     = ownSigns{failedMessages: 5, failed: true}
		succeeds  = ownSigns{succeeded: true}
		unhealthy = ownSigns{unhealthy: true}
		quiet     = ownSigns{}

		peerWorks  = fleet.TopicSummary{Working: 1}
		peerIsIdle = fleet.TopicSummary{Idle: 1}
		peerFails  = fleet.TopicSummary{Failing: 1}
	)
	// A step lasts for some seconds, with an update in each, and ends in a phase.
	type step struct {
		seconds int
		own     ownSigns
		peers   fleet.TopicSummary
		want    ghostPhase
	}
	for name, steps := range map[string][]step{
		"it fails beside a peer that works, and recovers": {
			{4, fails, peerWorks, active}, {1, fails, peerWorks, awayFailing},
			{5, quiet, peerWorks, awayFailing}, {1, quiet, peerWorks, onProbation}, {1, succeeds, peerWorks, active},
		},
		"on probation it leaves sooner, and for twice as long": {
			{5, fails, peerWorks, awayFailing}, {6, quiet, peerWorks, onProbation}, {2, fails, peerWorks, awayFailing},
			{10, quiet, peerWorks, awayFailing}, {1, quiet, peerWorks, onProbation},
		},
		"it is away for as long as it is unhealthy": {
			{600, unhealthy, peerIsIdle, awayUnhealthy}, {1, quiet, peerIsIdle, active},
		},
		"it stays in an outage": {{600, fails, peerFails, active}},
		"a test handover shows an outage": {
			{5, fails, peerIsIdle, awayFailing}, {1, quiet, peerFails, onProbation}, {60, fails, peerIsIdle, onProbation},
		},
	} {
		var g ghostState
		now := epoch
		for i, s := range steps {
			for range s.seconds {
				now = now.Add(time.Second)
				g.update(now, s.own, peerSigns{TopicSummary: s.peers, heard: now}, 3*time.Second)
			}
			if g.phase != s.want {
				t.Errorf("%s: after step %d the phase is %d, want %d", name, i+1, g.phase, s.want)
			}
		}
	}
}
