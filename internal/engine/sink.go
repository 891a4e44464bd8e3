package engine

import (
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
)

// waitReminder is how often the log repeats why a topic is not consumed.
const waitReminder = 30 * time.Second

// sink implements broker.Sink, through which the driver calls the engine.
type sink struct{ engine *Engine }

func (s sink) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	if s.engine.cfg.Subscription.Merge {
		return s.engine.openInput(info, source)
	}
	return s.engine.openClaim(info, source)
}

func (s sink) Waiting(topic string, cause error) {
	e := s.engine
	e.mu.Lock()
	t := e.totals.topics[e.cfg.countedAs(topic)]
	was := t.waiting
	t.waiting = cause
	isNew := was == nil || errors.Is(was, member.ErrConnecting)
	warn := cause != nil && (isNew || e.clock.now()-t.warnedAt >= waitReminder)
	if warn {
		t.warnedAt = e.clock.now()
	}
	e.mu.Unlock()

	if warn {
		e.log.Main.Warn("waiting", "topic", topic, "cause", cause)
	} else if cause == nil && was != nil {
		e.log.Main.Info("ready", "topic", topic, "group", e.cfg.Subscription.Group, "member", e.membership.member.ID())
	}
}

func (s sink) Shards(topic string, n int) {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	s.engine.totals.topics[s.engine.cfg.countedAs(topic)].Shards = n
}

func (s sink) Began(topic string, start broker.Start, old int64) {
	log := s.engine.log.Main
	if old == 0 {
		log.Info("the group had no position, and starts at "+start.String(), "topic", topic)
		return
	}
	log.Warn(fmt.Sprintf("NEW GROUP: it had no position, so it starts at %s and is about to handle %s; "+
		"if it should take over from another consumer, stop now and check the group's name; weir seek can move it, and --start none refuses to begin",
		start, plain.Count(old, "old message")), "topic", topic, "group", s.engine.cfg.Subscription.Group, "old", old)
}

func (s sink) EmptyPoll() {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	s.engine.totals.emptyPolls++
}

func (s sink) Rebalanced() {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	s.engine.totals.rebalances++
}

func (s sink) Missed(topic string, partition int32, n int64) {
	e := s.engine
	e.log.Main.Error("the broker deleted messages before this group read them; raise the topic's retention, or consume faster",
		"topic", topic, "partition", partition, "messages", n)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.totals.topics[e.cfg.countedAs(topic)].Missed += n
}

func (s sink) PermissionMissing(use broker.Use, of string, cause error) {
	if of != "" {
		of = s.engine.cfg.countedAs(of)
	}
	s.engine.permissions.Report(s.engine.background.ctx, use, of, cause)
}
