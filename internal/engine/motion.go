package engine

import (
	"fmt"
	"slices"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

// activeFor is how long a claim is reported as active after its last work. It is longer
// than any interval between heartbeats, so that one of them tells of each piece of work.
const activeFor = member.MaxInterval + time.Second

// A motion records whether a claim's messages move. The engine's lock guards it.
type motion struct {
	// worked says that an attempt has ended, or a message was settled, since the last sample.
	worked bool

	activeUntil sched.Time

	// stalledSince is when the claim was first seen to have a backlog and do no work. It is zero otherwise.
	stalledSince sched.Time

	// scheduledUntil is when the last of the jobs that its handler has scheduled is due.
	scheduledUntil sched.Time
}

// stalledFor returns how long the claim has been stalled, or zero.
func (m *motion) stalledFor(now sched.Time) time.Duration {
	if m.stalledSince == 0 {
		return 0
	}
	return now - m.stalledSince
}

// awaitsSchedule reports whether a claim has all its messages in memory, none waits for a worker, and some are not due yet.
func (c *claim) awaitsSchedule(s *sched.ClaimStats, now sched.Time) bool {
	return now < c.motion.scheduledUntil && unparked(s) > 0 && c.undelivered() == 0 && !s.AwaitsWorker && c.mayStart(now)
}

// sampleMotion brings each claim's motion up to date. The watchdog calls it at each tick.
func (e *Engine) sampleMotion() {
	paused := e.membership.member.State().Status == fleet.Paused
	e.mu.Lock()
	defer e.mu.Unlock()
	now := e.clock.now()
	claims := e.loop.sched.Stats()
	running := 0
	runningOn := map[string]int{}
	for _, s := range claims {
		c := e.claims.byID[s.Claim]
		running += s.Running
		runningOn[c.topic()] += s.Running
		if c.motion.worked || s.Running > 0 {
			e.totals.rateLimitedUntil = now + e.rateGap()
		}
	}

	census := e.parkedCensus(claims)
	for _, s := range claims {
		c := e.claims.byID[s.Claim]
		m := &c.motion
		// Parked keys that wait are no work, so a claim that has nothing else is not stalled.
		hasWork := c.undelivered() > 0 || c.input != nil && c.input.merged > 0 || s.Unfinished > census.of(&s).WaitingMessages
		// A claim that only waits for its turn at a worker, as a probe or at the rate limit, is in good order.
		workersBusy := running >= e.membership.concurrency() || runningOn[c.topic()] >= max(1, e.loop.sched.TopicStats(c.topic()).Limit) ||
			runningOn[c.topic()] > 0 && e.isProbing(c.topic())
		awaitsTurn := s.Buffered > 0 && c.mayStart(now) && (workersBusy || now < e.totals.rateLimitedUntil || s.AwaitsWorker && e.membership.awaitsShare(now))
		switch {
		case m.worked || s.Running+s.Joined > 0 || awaitsTurn || s.AwaitsBatch || c.awaitsSchedule(&s, now):
			*m = motion{activeUntil: now + activeFor, scheduledUntil: m.scheduledUntil}
		case paused || !hasWork:
			m.stalledSince = 0
		case m.stalledSince == 0:
			m.stalledSince = now
		}
	}
	e.followLeads(now)
}

// rateGap returns the longest that the rate limit can keep all handlers from starting, or zero without a limit.
func (e *Engine) rateGap() time.Duration {
	rate := e.membership.rate()
	if rate == 0 {
		return 0
	}
	const longest = 365 * 24 * time.Hour // keeps the conversion in range
	seconds := min(float64(max(1, e.cfg.Scheduler.BatchSize))/rate, longest.Seconds())
	return time.Duration(seconds*float64(time.Second)) + 2*watchInterval
}

// motionOn returns what "weir status" needs to know of the claims on a topic. It needs the engine's lock.
func (e *Engine) motionOn(topic string, claims []sched.ClaimStats) *member.Motion {
	now := e.clock.now()
	report := &member.Motion{Shards: e.totals.topics[topic].Shards}
	for _, s := range claims {
		c := e.claims.byID[s.Claim]
		switch {
		case c.topic() != topic:
		case now < c.motion.activeUntil:
			report.Active = append(report.Active, c.number())
		case c.motion.stalledSince != 0 && len(report.Stalled) < member.MaxStuck:
			since := e.clock.wallTime(c.motion.stalledSince).UTC()
			report.Stalled = append(report.Stalled, e.stallOf(c, since, claims))
		}
	}
	slices.Sort(report.Active)
	if e.cfg.Subscription.Pattern != nil {
		report.Active = report.Active[:min(len(report.Active), member.MaxActive)]
	}
	return report
}

// stallOf describes a stalled claim, which is one of claims.
func (e *Engine) stallOf(c *claim, since time.Time, claims []sched.ClaimStats) member.Stall {
	stall := member.Stall{Partition: c.number(), Since: since}
	if topic, why := c.awaitedTopic(); topic != "" {
		stall.Awaits = topic
		stall.Reason = fmt.Sprintf("it waits for topic %q, %s", topic, why)
	} else if i := slices.IndexFunc(claims, func(s sched.ClaimStats) bool { return s.Claim == c.worker().id }); i >= 0 {
		stall.Reason = e.stallReason(c.worker(), claims[i])
	}
	return stall
}

// stallReason completes the sentence "the member starts nothing there, since ...".
func (e *Engine) stallReason(c *claim, s sched.ClaimStats) string {
	switch {
	case !c.mayStart(e.clock.now()):
		return "the broker has not confirmed its claim"
	case e.membership.plan.Paused:
		return "it has not yet read whether the group is paused"
	case !e.membership.hasShareLease(e.clock.now()):
		return "it cannot prove a share of the group's rate"
	case s.AwaitsIndex:
		return "it cannot read which keys are parked"
	case hasParkingFault(&s):
		return "its parking log cannot be read or written"
	case c.obstacle(e.clock.now()).err != nil:
		return "its messages wait to be decoded or filtered"
	case s.Buffered == 0:
		return "the broker delivers no message"
	case s.Quarantined:
		return "it cannot store the marker that quarantine needs"
	default:
		return "each message that it holds waits for a later attempt, or behind one that does"
	}
}
