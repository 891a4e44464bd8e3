package member

import (
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
)

// These count intervals.
const (
	// workingFor is how long a success makes a member Working.
	workingFor = 2

	// echoTime is how long what a member has said may stay in summaries.
	echoTime = 3
)

func (m *Member) makePlan(now time.Time, work *Work, summary *fleet.Summary) Plan {
	o := &m.orders
	plan := Plan{
		Paused: m.awaitsCommands(now) || o.mode == fleet.Pause, Rate: o.rate, Concurrency: o.concurrency, Canary: o.canary,
		Epoch: fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, o.canarySeq, m.cfg.Canary, m.cfg.Version))),
	}
	if work.CanaryFailed == plan.Epoch || slices.Contains(summary.RolledBack, plan.Epoch) {
		m.mind.rolledBack = plan.Epoch
	}
	plan.RolledBack = m.mind.rolledBack == plan.Epoch
	if m.cfg.Canary {
		plan.Stable = summary.Topics[m.cfg.Topics[0]]
	}
	drained := o.mode == fleet.Drain || m.cfg.Canary && (plan.RolledBack || o.canary.Off)

	for i, w := range work.Topics {
		t, group := &m.mind.topics[i], summary.Topics[m.cfg.Topics[i]]
		sym := symptoms{faults: w.Faults, running: w.Running, withheld: w.Withheld, sick: m.sickness != nil || work.Stuck}
		if sym.succeeded, t.successes = w.Successes > t.successes, w.Successes; sym.succeeded {
			t.lastGood = now
		}
		sym.failed, t.failures = w.Failures > t.failures, w.Failures
		others := m.othersOf(t, group, now)
		others.company = summary.Alive > 1 || summary.Alive == 0 && m.control != nil && m.allLinksUp()
		if resting := plan.Paused || drained || !m.mind.admitted; !resting || t.away {
			t.update(now, sym, others, m.cfg.GhostAfter)
		} else {
			t.failingSince = time.Time{}
		}

		p := TopicPlan{Part: 1, Ghost: t.away, Guard: t.guard(now, sym, others, m.cfg.GhostAfter), Share: broker.Share{Turns: 1, Canary: group.Canaries > 0}}
		if !t.away && !drained && m.mind.commandsErr == nil {
			p.Share.Weight = m.weight()
		}
		m.divide(&p, group)
		plan.Topics = append(plan.Topics, p)

		switch r := &t.report; {
		case work.Stopping:
			r.Status = fleet.Stopping
		case t.away:
			r.Status = fleet.Ghost
		case drained && o.mode != fleet.Drain && plan.RolledBack:
			r.Status = fleet.RolledBack
		case drained:
			r.Status = fleet.Drained
		case o.mode == fleet.Pause:
			r.Status = fleet.Paused
		case !m.mind.admitted || m.mind.commandsErr != nil || !w.Ready && !work.Standby:
			r.Status = fleet.Starting
		case t.failing():
			r.Status = fleet.Failing
		case now.Sub(t.lastGood) <= workingFor*m.cfg.Interval:
			r.Status = fleet.Working
		default:
			r.Status = fleet.Idle
		}
	}
	return plan
}

// othersOf takes the member itself out of a summary, as it may have been counted there.
func (m *Member) othersOf(t *topicMind, group fleet.TopicSummary, now time.Time) peers {
	if t.said == nil {
		t.said = map[fleet.Status]time.Time{}
	}
	t.said[t.report.Status] = now
	if m.cfg.Canary { // which summaries leave out
		return peers{TopicSummary: group, heard: m.view.heard}
	}
	// Its latest word first. Each earlier one counts only if the summary cannot have the later.
	counts := map[fleet.Status]*int{fleet.Working: &group.Working, fleet.Idle: &group.Idle, fleet.Failing: &group.Failing}
	words := []fleet.Status{fleet.Working, fleet.Idle, fleet.Failing}
	slices.SortFunc(words, func(a, b fleet.Status) int { return t.said[b].Compare(t.said[a]) })
	for _, word := range words {
		if *counts[word] > 0 && m.view.heard.Sub(t.said[word]) < echoTime*m.cfg.Interval && (word != fleet.Idle || !t.tried()) {
			*counts[word]--
			break
		}
	}
	return peers{TopicSummary: group, heard: m.view.heard}
}

// divide works out the share of a queue or of a topic's shards, where the broker has no weights.
func (m *Member) divide(p *TopicPlan, group fleet.TopicSummary) {
	if m.cfg.Shared && group.Heaviest > group.Lightest && !m.cfg.Canary {
		p.Part = min(1, m.weight()/group.Heaviest)
		p.Share.Turns = max(1, int(math.Round(p.Part*broker.MaxTurns)))
	}
	quota := group.Shards[m.id]
	if p.Share.Want, p.Share.Max = quota.Want, maxShards; quota.Shed {
		p.Share.Max = quota.Want
	}
}
