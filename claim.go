package weir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/lease"
)

// sink is the engine's face towards the driver.
type sink struct{ *engine }

func (s sink) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	e := s.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	e.lastID++
	c := &claim{
		engine: e, id: e.lastID, info: info, source: source, term: e.term,
		log:    e.lockedLog.With("topic", info.Topic, "partition", info.Partition),
		totals: e.totals.topics[info.Topic],
		ended:  make(chan struct{}),
	}
	c.markCtx, c.cancelMark = context.WithCancel(e.ctx)
	c.ctx, c.cancel = context.WithCancelCause(c.markCtx)
	if c.term != nil {
		c.ctx = lease.WithTerm(c.ctx, c.term)
	}
	e.claims[c.id] = c
	c.log.Debug("claim opened")
	c.assign()

	// The first claim shows that the topic exists, so a mistyped name leaves
	// nothing behind on the broker.
	if !c.totals.claimed {
		c.totals.claimed = true
		e.background.Go(func() { e.prepareDeadLetters(info.Topic) })
	}
	e.stepLocked(sched.Event{Kind: sched.Open, Claim: c.id, Info: info})
	if c.deposed() {
		e.stepLocked(sched.Event{Kind: sched.Revoke, Claim: c.id, Until: e.now()})
	}
	return c
}

// waitReminder is how often the log repeats why a topic is not consumed.
const waitReminder = 30 * time.Second

func (s sink) Waiting(topic string, cause error) {
	s.mu.Lock()
	t := s.totals.topics[topic]
	was := t.waiting
	t.waiting = cause
	complain := cause != nil && (was == nil || errors.Is(was, errConnecting) || s.now()-t.complained >= waitReminder)
	if complain {
		t.complained = s.now()
	}
	s.mu.Unlock()

	if complain {
		s.log.Warn("waiting", "topic", topic, "cause", cause)
	} else if cause == nil && was != nil {
		s.log.Info("ready", "topic", topic, "group", s.cfg.Group, "member", s.member.ID())
	}
}

func (s sink) Shards(topic string, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.totals.topics[topic].shards = n
}

func (s sink) Began(topic string, start Start, old int64) {
	if old == 0 {
		s.log.Info("the group had no position, and starts at "+start.String(), "topic", topic)
		return
	}
	s.log.Warn(fmt.Sprintf("NEW GROUP: it had no position, so it starts at %s and is about to handle %s; "+
		"if it should take over from another consumer, stop now and check the group's name; weir seek can move it, and --start none refuses to begin",
		start, plain.Count(old, "old message")), "topic", topic, "group", s.cfg.Group, "old", old)
}

func (s sink) EmptyPoll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.totals.emptyPolls++
}

func (s sink) Rebalanced() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.totals.rebalances++
}

func (s sink) Missed(topic string, partition int32, n int64) {
	s.log.Error("the broker deleted messages before this group read them; raise the topic's retention, or consume faster",
		"topic", topic, "partition", partition, "messages", n)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.totals.topics[topic].missed += n
}

// A claim implements broker.Claim.
type claim struct {
	engine *engine
	id     sched.ClaimID
	info   broker.ClaimInfo
	source broker.Source
	term   *lease.Term // nil without a lease
	log    *slog.Logger
	totals *topicTotals

	ctx    context.Context // the parent of its handlers' contexts
	cancel context.CancelCauseFunc
	ended  chan struct{}
	hooks  hookState
	motion motion

	// Markers are still written after the handlers are cancelled.
	markCtx    context.Context
	cancelMark context.CancelFunc

	confirmed atomic.Int64 // a sched.Time; zero once lost
	backlog   atomic.Int64

	// Deliver's scratch space.
	arrivals []sched.Arrival
	invalid  []error // of each message, where Config names fields
}

// mayStart goes by the clock, since the process may have been frozen since the scheduler last looked.
func (c *claim) mayStart(now sched.Time) bool { return int64(now) < c.confirmed.Load() && !c.deposed() }

func (c *claim) Deliver(msgs []Message) {
	if c.invalid = c.invalid[:0]; c.engine.cfg.ID != nil || c.engine.cfg.Key != nil {
		for i := range msgs {
			c.invalid = append(c.invalid, c.engine.takeFields(&msgs[i]))
		}
	}
	c.engine.step(sched.Event{Kind: sched.Deliver, Claim: c.id, Arrivals: c.arrive(msgs)})
	clear(c.arrivals)
}

// takeFields gives m its key and id, or says what it lacks.
func (e *engine) takeFields(m *Message) (invalid error) {
	if e.cfg.ID != nil {
		if id, err := e.cfg.ID.take(m); err != nil {
			invalid = fmt.Errorf("no id: %w", err)
		} else {
			m.ID = string(id)
		}
	}
	if e.cfg.Key != nil {
		key, err := e.cfg.Key.take(m)
		if err != nil {
			key, invalid = nil, fmt.Errorf("no key: %w", err)
		}
		m.BrokerKey, m.Key = m.Key, key
	}
	return invalid
}

// arrive copies the messages, and chooses their lanes.
func (c *claim) arrive(msgs []Message) []sched.Arrival {
	c.arrivals = c.arrivals[:0]
	for from := 0; from < len(msgs); {
		slab := copySlab(msgs[from:])
		for i := range slab {
			m := &slab[i]
			a := sched.Arrival{Message: m, Receipt: m.Receipt, Stamp: stampOf(m), Size: m.Size()}
			if len(c.invalid) > 0 {
				a.Invalid = c.invalid[from+i]
			}
			a.Lane = c.engine.laneOf(m, a.Invalid == nil)
			c.arrivals = append(c.arrivals, a)
		}
		from += len(slab)
	}
	return c.arrivals
}

func (e *engine) laneOf(m *Message, valid bool) sched.LaneID {
	switch {
	case !e.ordered:
		return sched.Unordered
	case e.cfg.Order == OrderPartition, len(m.Key) == 0 && valid && (e.isLog || e.cfg.Key != nil):
		return sched.PartitionLane
	case len(m.Key) == 0:
		return sched.Unordered
	}
	key := m.Key
	if e.cfg.Key != nil { // the broker's own key is bytes, which the broker has compared already
		key = oneSpelling(key)
	}
	return max(sched.FirstKeyLane, sched.LaneID(maphash.Bytes(e.keySeed, key)))
}

func (c *claim) Confirm(until time.Time) {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	c.confirmLocked(until.Sub(e.epoch))
}

func (c *claim) confirmLocked(until sched.Time) {
	if c.hooks.assigning {
		c.hooks.confirmed = max(c.hooks.confirmed, until)
	} else if c.ctx.Err() == nil && int64(until) > c.confirmed.Load() {
		c.confirmed.Store(int64(until))
		c.engine.stepLocked(sched.Event{Kind: sched.Confirm, Claim: c.id, Until: until})
	}
}

func (c *claim) Backlog(n int64) { c.backlog.Store(n) }

func (c *claim) Crowded() { c.engine.step(sched.Event{Kind: sched.Crowded, Claim: c.id}) }

func (c *claim) Ended() <-chan struct{} { return c.ended }

func (c *claim) Revoke() {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	until := e.now() + e.drainTimeout(c.info.Topic)
	c.hooks.drainEnd = cmp.Or(c.hooks.drainEnd, until)
	e.stepLocked(sched.Event{Kind: sched.Revoke, Claim: c.id, Until: until})
}

func (c *claim) Lose(cause error) {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.claims[c.id] == nil {
		return
	}
	c.log.Warn("claim lost; its unfinished messages will be delivered again", "cause", cause)
	c.confirmed.Store(0)
	c.hooks.lost = true
	c.cancel(fmt.Errorf("the claim was lost: %w", cause))
	e.stepLocked(sched.Event{Kind: sched.Lose, Claim: c.id})
}

func (c *claim) update(u sched.Update) {
	if len(u.Settled) > 0 {
		c.motion.worked = true
		c.source.Settle(u.Settled)
	}
	c.source.Credit(u.Credit)
}
