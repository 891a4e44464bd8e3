package weir

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
)

// ghostDrain is how long a ghost's handlers get to finish.
const ghostDrain = 2 * time.Second

// shares are the part of the fleet's plan that the driver follows. They have a lock
// of their own, since a driver may ask while the engine waits for it.
type shares struct {
	mu      sync.Mutex
	topics  map[string]broker.Share
	changed chan struct{}
}

func (s *shares) of(topic string) (broker.Share, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.topics[topic], s.changed
}

func (s *shares) set(topic string, share broker.Share) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.topics[topic] != share {
		close(s.changed)
		s.topics[topic], s.changed = share, make(chan struct{})
	}
}

func (e *engine) newMember() *member.Member {
	c := &e.cfg
	var health func(context.Context) error
	if c.Health != nil {
		health = e.health
	}
	return member.New(member.Config{
		Broker: c.Broker, Group: c.Group, Topics: c.Topics, Shared: !e.isLog && !e.ordered,
		Env: c.Env, Service: c.Service, Version: c.AppVersion, Canary: c.CanaryFleet, Weight: c.Weight,
		Interval: c.HeartbeatInterval, GhostAfter: c.GhostAfter, Health: health, Load: e.load,
		Work: e.work, Steer: e.steer, Report: e.insight, Skip: e.skip, Denied: e.lacksFeed, Logger: e.lockedLog,
	})
}

// admit reports whether the member may join before ctx ends.
func (e *engine) admit(ctx context.Context) bool {
	select {
	case <-e.member.Admitted():
		return true
	case <-ctx.Done():
		return false
	}
}

func (e *engine) work() member.Work {
	e.mu.Lock()
	defer e.mu.Unlock()
	w := member.Work{
		Concurrency: e.concurrency(), Stopping: e.phase > running, Standby: e.cfg.Lease != nil && e.term == nil,
		Stuck: len(e.stuck) > 0 && e.healthy() != nil, CanaryFailed: e.canary.failed(), HasCanary: e.cfg.Canary != nil,
	}
	for _, topic := range e.cfg.Topics {
		s, t := e.sched.TopicStats(topic), e.totals.topics[topic]
		w.Topics = append(w.Topics, member.TopicWork{
			Ready: t.waiting == nil, Shards: t.shards, Successes: s.Successes, Failures: s.Setbacks,
			Jobs: s.Jobs, Busy: s.Busy, Faults: s.Faults, Withheld: s.Withheld,
		})
	}
	for _, s := range e.sched.Stats() {
		c := e.claims[s.Claim]
		t := &w.Topics[slices.Index(e.cfg.Topics, c.info.Topic)]
		t.Claims, t.Running, t.Spare = t.Claims+1, t.Running+s.Running-s.Overdue, t.Spare || s.AwaitsWorker || s.Running >= w.Concurrency/2
		t.Waiting, t.Buffered = t.Waiting+c.backlog.Load(), t.Buffered+int64(s.Buffered)
	}
	return w
}

func (e *engine) concurrency() int { return cmp.Or(e.plan.Concurrency, e.cfg.Concurrency) }

var guards = [...]sched.Guard{
	member.GuardNone: sched.GuardNone, member.GuardRuns: sched.GuardRuns, member.GuardAlone: sched.GuardAlone, member.GuardAll: sched.GuardAll,
}

func (e *engine) steer(plan member.Plan) {
	e.mu.Lock()
	e.plan = plan
	e.canary.follow(&plan)
	steering := sched.Steering{Paused: plan.Paused, Concurrency: e.concurrency(), Rate: cmp.Or(plan.Rate, e.cfg.Rate)}
	for i, p := range plan.Topics {
		steering.Topics = append(steering.Topics, sched.TopicSteering{Topic: e.cfg.Topics[i], Guard: guards[p.Guard], Part: p.Part, Away: p.Ghost})
	}
	e.workers.setLimit(steering.Concurrency + e.sched.Overdue())
	e.stepLocked(sched.Event{Kind: sched.Steer, Steering: &steering})
	e.mu.Unlock()

	for i, p := range plan.Topics {
		if e.cfg.Lease != nil {
			p.Share.Want, p.Share.Max = math.MaxInt, math.MaxInt // a leader has no one to share with
		}
		e.shares.set(e.cfg.Topics[i], p.Share)
	}
}

// drainTimeout is short where other members wait for work that this one cannot do.
func (e *engine) drainTimeout(topic string) time.Duration {
	if e.plan.Topics[slices.Index(e.cfg.Topics, topic)].Ghost {
		return min(e.cfg.DrainTimeout, ghostDrain)
	}
	return e.cfg.DrainTimeout
}

// wantsAll reports whether the member would take work on each of its topics.
func (e *engine) wantsAll() bool {
	return !slices.ContainsFunc(e.cfg.Topics, func(topic string) bool {
		share, _ := e.shares.of(topic)
		return share.Weight == 0
	})
}
