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

// These count heartbeat intervals.
const (
	// workingFor is how long a member counts as Working after a success.
	workingFor = 2

	// summaryDelay is how long summaries may go on counting a member under a status that it has left.
	summaryDelay = 3
)

// makePlan decides what the engine should do, and sets the member's status on each topic.
// All methods here need m.mu.
func (m *Member) makePlan(now time.Time, work *Work, summary *fleet.Summary) Plan {
	c := &m.commands
	plan := Plan{
		Paused:      m.awaitsCommands(now) || c.mode == fleet.Pause,
		Rate:        c.rate,
		Concurrency: c.concurrency,
		Canary:      c.canary,
		Survivors:   summary.Survivors,
		Epoch:       fmt.Sprintf("%08x", crc32.ChecksumIEEE(fmt.Append(nil, c.canarySeq, m.cfg.Canary, m.cfg.Version))),
	}
	plan.RateShare = m.planShare(now, work, plan.Paused)
	// The last summary counts however old it is, since an older member does not go away when summaries stop.
	plan.NoParking = m.view.summary != nil && !m.view.summary.AllPark
	if work.CanaryFailed == plan.Epoch || slices.Contains(summary.RolledBack, plan.Epoch) {
		m.state.rolledBackEpoch = plan.Epoch
	}
	plan.RolledBack = m.state.rolledBackEpoch == plan.Epoch
	if m.cfg.Canary {
		plan.Stable = summary.Topics[m.cfg.Topics[0]]
	}
	for i := range work.Topics {
		plan.Topics = append(plan.Topics, m.planTopic(now, i, work, summary, &plan))
		m.state.topics[i].detail.Status = m.statusOn(now, i, work, &plan)
	}
	return plan
}

// isDrained reports whether the member is to hand back all its claims: by command, or because it
// belongs to a canary fleet that is switched off or rolled back.
func (m *Member) isDrained(plan *Plan) bool {
	return m.commands.mode == fleet.Drain || m.cfg.Canary && (plan.RolledBack || m.commands.canary.Off)
}

// planTopic decides whether the member is a ghost on topic i, and how much of that topic it asks for.
func (m *Member) planTopic(now time.Time, i int, work *Work, summary *fleet.Summary, plan *Plan) TopicPlan {
	t := &m.state.topics[i]
	group := summary.Topics[m.cfg.Topics[i]]
	own := t.readOwnSigns(now, &work.Topics[i])
	own.unhealthy = m.healthErr != nil || work.Stuck
	peers := peerSigns{TopicSummary: m.withoutSelf(now, t, group), heard: m.view.summaryAt, mayExist: m.mayHavePeers(summary)}

	takesNoWork := plan.Paused || m.isDrained(plan) || !m.state.admitted
	if takesNoWork && !t.ghost.isAway() {
		t.ghost.failingSince = time.Time{}
	} else {
		t.ghost.update(now, own, peers, m.cfg.GhostAfter)
	}

	p := TopicPlan{
		Part:  1,
		Ghost: t.ghost.isAway(),
		Guard: t.ghost.guard(now, own, peers, m.cfg.GhostAfter),
		Share: broker.Share{Turns: 1, Canary: group.Canaries > 0},
	}
	if !p.Ghost && !m.isDrained(plan) && m.state.commandsErr == nil {
		p.Share.Weight = m.weight()
	}
	m.applyWeight(&p, t, group)
	return p
}

// readOwnSigns compares the engine's counts with those of the last reconcile.
func (t *topicState) readOwnSigns(now time.Time, w *TopicWork) ownSigns {
	own := ownSigns{
		failedMessages: w.FailedMessages,
		running:        w.Running,
		withheld:       w.Withheld,
		succeeded:      w.Successes > t.successes,
		failed:         w.Failures > t.failures,
	}
	if w.CannotScreen { // Such messages reach no handler, but a peer may do better with them just the same.
		own.failedMessages = max(own.failedMessages, ghostFailures)
		own.failed = true
	}
	t.cannotScreen = w.CannotScreen
	t.successes = w.Successes
	t.failures = w.Failures
	if own.succeeded {
		t.succeededAt = now
	}
	return own
}

// mayHavePeers reports whether the summary shows other members, or one that could is still to come.
func (m *Member) mayHavePeers(summary *fleet.Summary) bool {
	if summary.Alive == 0 {
		return m.control != nil && m.noLinkIsDown()
	}
	return summary.Alive > 1
}

// withoutSelf takes this member out of a summary's counts, so that it does not take itself for a peer.
// A summary names no members and is a little behind, so this goes by the statuses that it has had lately.
func (m *Member) withoutSelf(now time.Time, t *topicState, group fleet.TopicSummary) fleet.TopicSummary {
	if t.lastHad == nil {
		t.lastHad = map[fleet.Status]time.Time{}
	}
	t.lastHad[t.detail.Status] = now
	if m.cfg.Canary {
		return group // summaries leave a canary fleet out
	}
	counts := map[fleet.Status]*int{fleet.Working: &group.Working, fleet.Idle: &group.Idle, fleet.Failing: &group.Failing}
	latestFirst := []fleet.Status{fleet.Working, fleet.Idle, fleet.Failing}
	slices.SortFunc(latestFirst, func(a, b fleet.Status) int { return t.lastHad[b].Compare(t.lastHad[a]) })
	for _, status := range latestFirst {
		isRecent := m.view.summaryAt.Sub(t.lastHad[status]) < summaryDelay*m.cfg.Interval
		isCounted := status != fleet.Idle || !t.ghost.madeTestHandover() // after a test handover it counts as Tried, and not as Idle
		if isRecent && isCounted && *counts[status] > 0 {
			*counts[status]--
			break
		}
	}
	return group
}

// applyWeight turns the member's weight into its part of a shared queue, or its number of shards.
// That is for the brokers that know nothing of weights.
func (m *Member) applyWeight(p *TopicPlan, t *topicState, group fleet.TopicSummary) {
	if m.cfg.Shared && group.Heaviest > group.Lightest && !m.cfg.Canary {
		p.Part = min(1, m.weight()/group.Heaviest)
		p.Share.Turns = max(1, int(math.Round(p.Part*broker.MaxTurns)))
	}
	// Without a quota, as while a node of the broker is frozen, the member asks for as many shards as
	// before. Otherwise free shards would wait until nobody has wanted them, and then all go to one member.
	quota, hasQuota := group.Shards[m.id]
	if hasQuota {
		t.wantedShards = quota.Want
	}
	p.Share.Want = t.wantedShards
	p.Share.Max = maxShards
	if quota.Shed {
		p.Share.Max = quota.Want
	}
}

// statusOn returns the member's status on topic i.
func (m *Member) statusOn(now time.Time, i int, work *Work, plan *Plan) fleet.Status {
	t := &m.state.topics[i]
	canConsume := work.Topics[i].Ready || work.Standby
	switch {
	case work.Stopping:
		return fleet.Stopping
	case t.ghost.isAway():
		return fleet.Ghost
	case m.cfg.Canary && plan.RolledBack && m.commands.mode != fleet.Drain:
		return fleet.RolledBack
	case m.isDrained(plan):
		return fleet.Drained
	case m.commands.mode == fleet.Pause:
		return fleet.Paused
	case !m.state.admitted || m.state.commandsErr != nil || !canConsume:
		return fleet.Starting
	case t.ghost.isFailing():
		return fleet.Failing
	case now.Sub(t.succeededAt) <= workingFor*m.cfg.Interval:
		return fleet.Working
	default:
		return fleet.Idle
	}
}
