package engine

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/engine/logs"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

// ghostDrain is how long the handlers of a ghost, a member that fails while others succeed, get to finish.
const ghostDrain = 2 * time.Second

// membership connects the engine to its Member. It tells the Member of the engine's work, and
// passes the Member's plan on to the scheduler and the driver.
type membership struct {
	engine *Engine
	member *member.Member
	shares shares
	plan   member.Plan // the latest; it needs the engine's lock
}

func newMembership(e *Engine) *membership {
	m := &membership{engine: e, shares: shares{topics: map[string]broker.Share{}, changed: make(chan struct{})}}
	cfg := e.cfg.Member
	cfg.Logger = e.log.Locked
	cfg.Load = m.load
	if cfg.Health != nil {
		cfg.Health = m.health
	}
	cfg.Work = m.work
	cfg.Steer = m.steer
	cfg.Skip = m.skip
	cfg.Repair = e.repair
	cfg.Denied = m.feedDenied
	cfg.Report = e.reporter.report
	m.member = member.New(cfg)
	return m
}

// awaitAdmission waits until the member may join its group, and reports whether that came before ctx ended.
func (m *membership) awaitAdmission(ctx context.Context) bool {
	select {
	case <-m.member.Admitted():
		return true
	case <-ctx.Done():
		return false
	}
}

// load calls the user's Load. After a panic it returns -1, which lets latency stand in for the load.
func (m *membership) load() float64 {
	load := -1.0
	m.engine.hooks.call("Load", func() { load = m.engine.cfg.Member.Load() })
	return load
}

// health calls the user's Health, for which a panic is a failure.
func (m *membership) health(ctx context.Context) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = logs.PanicError(r)
		}
	}()
	return m.engine.cfg.Member.Health(ctx)
}

// feedDenied reports that the broker refuses the member its heartbeats or commands.
func (m *membership) feedDenied(feed broker.Feed, cause error) {
	use := broker.ForHeartbeats
	if feed == broker.Commands {
		use = broker.ForCommands
	}
	m.engine.permissions.Report(m.engine.background.ctx, use, "", cause)
}

// work tells the Member what the engine is doing.
func (m *membership) work() member.Work {
	e := m.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	w := member.Work{
		Concurrency: m.concurrency(), Stopping: e.phase > running, Standby: e.leader.standsBy(),
		Stuck: e.watchdog.healthError() != nil, CanaryFailed: e.canary.FailedEpoch(), HasCanary: e.cfg.CanaryHandler != nil,
		Share: member.ShareUse(e.loop.sched.ShareStats(e.clock.now())), Survivors: e.loop.sched.Survivors(e.clock.now()),
	}
	for _, topic := range e.cfg.Topics {
		s, t := e.topicStats(topic), e.totals.topics[topic]
		w.Topics = append(w.Topics, member.TopicWork{
			Ready: t.waiting == nil, Shards: t.Shards, Successes: s.Successes, Failures: s.Setbacks,
			Jobs: s.Jobs, Busy: s.Busy, FailedMessages: s.Faults, Withheld: s.Withheld,
		})
	}
	if e.cfg.Subscription.Merge {
		w.Topics[0].OfOtherTopics = e.successesOfFollowers()
		for i, topic := range e.cfg.Topics[1:] {
			w.Topics[1+i].Successes = e.totals.topics[topic].Attempts[sched.Done]
		}
	}
	claims := e.loop.sched.Stats()
	census := e.parkedCensus(claims)
	for _, s := range claims {
		c := e.claims.byID[s.Claim]
		t := &w.Topics[slices.Index(e.cfg.Topics, c.topic())]
		t.Claims++
		t.CannotScreen = t.CannotScreen || c.obstacle(e.clock.now()).err != nil
		t.Running += s.Running - s.Overdue
		t.Waiting += c.undelivered()
		t.Buffered += unparked(&s)
		t.Parked += s.ParkedMessages
		t.ParkedWaiting += census.of(&s).WaitingMessages
		if s.AwaitsWorker || s.Running >= w.Concurrency/2 {
			t.Spare = true
		}
	}
	return w
}

// concurrency returns the concurrency in force: a command's, or else the configured one. It needs the lock.
func (m *membership) concurrency() int {
	return cmp.Or(m.plan.Concurrency, m.engine.cfg.Scheduler.Concurrency)
}

// rate returns the rate limit in force, as concurrency does.
func (m *membership) rate() float64 { return cmp.Or(m.plan.Rate, m.engine.cfg.Scheduler.Rate) }

// awaitsShare reports whether messages wait for the member's turn at the group's rate, which is no fault. It needs the lock.
func (m *membership) awaitsShare(now sched.Time) bool {
	return m.engine.loop.sched.ShareStats(now).Waiting && m.hasShareLease(now)
}

// hasShareLease reports whether the member's share of the group's rate is valid, if it needs one. It needs the lock.
func (m *membership) hasShareLease(now sched.Time) bool {
	return m.plan.RateShare == nil || m.engine.clock.wallTime(now).Before(m.plan.RateShare.Until)
}

// guards translates the Member's guards to the scheduler's.
var guards = [...]sched.Guard{
	member.GuardNone: sched.GuardNone, member.GuardRuns: sched.GuardRuns, member.GuardAlone: sched.GuardAlone, member.GuardAll: sched.GuardAll,
}

// steer puts a new plan into force.
func (m *membership) steer(plan member.Plan) {
	e := m.engine
	e.mu.Lock()
	m.plan = plan
	e.canary.Follow(&plan)
	steering := sched.Steering{Paused: plan.Paused, NoParking: plan.NoParking, Concurrency: m.concurrency(), Rate: m.rate()}
	if share := plan.RateShare; share != nil {
		steering.Share = &sched.RateShare{
			Starts: share.Starts, Window: share.Window, Until: share.Until.Sub(e.clock.epoch), MaxDelay: member.MaxStartDelay,
		}
	}
	for i, p := range plan.Topics {
		steering.Topics = append(steering.Topics, sched.TopicSteering{Topic: e.cfg.Topics[i], Guard: guards[p.Guard], Part: p.Part, Away: p.Ghost})
	}
	e.workers.raiseLimit(steering.Concurrency + e.loop.sched.Overdue())
	e.stepLocked(sched.Event{Kind: sched.Steer, Steering: &steering}, sched.Event{Kind: sched.Survived, Survivors: plan.Survivors})
	e.mu.Unlock()

	for i, p := range plan.Topics {
		if e.cfg.Lease != nil {
			p.Share.Want, p.Share.Max = math.MaxInt, math.MaxInt // a leader has no one to share with
		}
		m.shares.set(e.cfg.Topics[i], p.Share)
	}
}

// skip makes a dead letter of the message with this serial, and cancels its handler if that is running.
// The serial may also be that of a topic's hold.
func (m *membership) skip(serial int64) {
	e := m.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	e.endHold(serial)
	e.stepLocked(sched.Event{Kind: sched.Skip, Serial: serial})
	e.workers.eachRunning(func(w *worker) {
		for i := range w.originals.msgs {
			if w.task.job.Describe(i).Serial == serial {
				w.task.ctx.abort()
			}
		}
	})
}

// drainTimeout returns how long a revoked claim on a topic may drain. It is short for a ghost, since
// other members wait for work that this one cannot do. It needs the lock.
func (m *membership) drainTimeout(topic string) time.Duration {
	cfg := &m.engine.cfg
	if m.plan.Topics[slices.Index(cfg.Topics, topic)].Ghost {
		return min(cfg.Subscription.DrainTimeout, ghostDrain)
	}
	return cfg.Subscription.DrainTimeout
}

// wantsAllTopics reports whether the member would take work on each of its topics.
func (m *membership) wantsAllTopics() bool {
	for _, topic := range m.engine.cfg.Topics {
		if share, _ := m.shares.of(topic); share.Weight == 0 {
			return false
		}
	}
	return true
}

// shares are the part of the plan that the driver follows. They have a lock
// of their own, since a driver may ask while the engine waits for it.
type shares struct {
	mu      sync.Mutex
	topics  map[string]broker.Share
	changed chan struct{}
}

// of returns a topic's share, and a channel that is closed when any share changes.
func (s *shares) of(topic string) (broker.Share, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.topics[topic], s.changed
}

func (s *shares) set(topic string, share broker.Share) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[topic] != share {
		s.topics[topic] = share
		close(s.changed)
		s.changed = make(chan struct{})
	}
}
