package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/lease"
)

var errDrainTimeout = errors.New("the drain timed out")

// claims are the engine's live claims.
type claims struct {
	byID   map[sched.ClaimID]*claim
	lastID sched.ClaimID
}

// A claim is this member's ownership of one partition or queue. It implements broker.Claim.
type claim struct {
	engine  *Engine
	id      sched.ClaimID
	info    broker.ClaimInfo
	source  broker.Source
	term    *lease.Term    // nil without a lease
	parking *parking.Store // nil without a parking log
	log     *slog.Logger
	ended   chan struct{}

	// ctx is the parent of its handlers' contexts.
	ctx    context.Context
	cancel context.CancelCauseFunc

	// lifetime outlasts ctx, since keys are parked and the last marker is written after the handlers are cancelled.
	lifetime    context.Context
	endLifetime context.CancelFunc

	confirmed atomic.Int64 // the sched.Time before which handlers may start; zero once it is lost
	owned     atomic.Int64 // the sched.Time before which no other member can have it
	backlog   atomic.Int64 // the messages that wait at the broker

	// arrivals is reused by each call of Deliver.
	arrivals []sched.Arrival

	// screening is nil without a decoder or a filter.
	screening *screening

	// These need the engine's lock.
	input  *input // nil unless it is part of a stream
	totals *topicTotals
	hooks  claimHooks
	motion motion
}

// openClaim starts a claim that the driver has been given.
func (e *Engine) openClaim(info broker.ClaimInfo, source broker.Source) *claim {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.openClaimLocked(info, source)
}

// openClaimLocked is openClaim for a caller that has the lock.
func (e *Engine) openClaimLocked(info broker.ClaimInfo, source broker.Source) *claim {
	e.claims.lastID++
	c := &claim{
		engine: e, id: e.claims.lastID, info: info, source: source, term: e.leader.term,
		log:    e.log.Locked.With("topic", info.Topic, "partition", info.Partition),
		totals: e.totals.topics[e.cfg.countedAs(info.Topic)],
		ended:  make(chan struct{}),
	}
	c.lifetime, c.endLifetime = context.WithCancel(e.background.ctx)
	c.ctx, c.cancel = context.WithCancelCause(c.lifetime)
	if c.term != nil {
		c.ctx = lease.WithTerm(c.ctx, c.term)
	}
	c.parking = c.newParkingStore()
	if e.intake.screens() {
		c.screening = newScreening(c)
	}
	e.claims.byID[c.id] = c
	c.log.Debug("claim opened")
	c.callOnAssign()

	// The destination for dead letters is created at the first claim, which shows that the
	// topic exists. So a mistyped name leaves nothing behind on the broker.
	if !c.totals.claimed {
		c.totals.claimed = true
		e.background.Go(func() { e.prepareDeadLetters(info.Topic) })
	}
	_, hasReplays := source.(broker.ReplaySource)
	e.stepLocked(sched.Event{Kind: sched.Open, Claim: c.id, Info: info, Is: hasReplays && e.cfg.Subscription.Ordered})
	if c.lostLease() {
		e.stepLocked(sched.Event{Kind: sched.Revoke, Claim: c.id, Until: e.clock.now()})
	}
	return c
}

// prepareDeadLetters creates the destination of a topic's dead letters, and logs it if that will not take them.
func (e *Engine) prepareDeadLetters(topic string) {
	ctx := e.background.ctx
	err := e.deadLetters.Prepare(ctx, topic)
	if errors.Is(err, broker.ErrDenied) {
		e.permissions.Report(ctx, broker.ForDeadLetters, e.cfg.countedAs(topic), err)
	} else if err != nil && ctx.Err() == nil {
		e.log.Main.Error("cannot create the destination for dead letters; a message that needs it will be held until it exists",
			"topic", topic, "destination", e.cfg.DeadLetterOf(topic), "error", err)
	}
}

// mayStart reports whether a handler may start now. It goes by the clock, since the process may have
// been frozen since the scheduler last looked.
func (c *claim) mayStart(now sched.Time) bool {
	return int64(now) < c.confirmed.Load() && !c.lostLease()
}

// lostLease reports whether the claim was opened under a lease that has run out. It goes by the clock,
// which after a freeze is ahead of every timer.
func (c *claim) lostLease() bool { return c.term != nil && !c.term.Held() }

func (c *claim) Deliver(msgs []broker.Message) {
	if c.engine.cfg.Subscription.Pattern != nil {
		msgs = c.passOverOwn(msgs)
	}
	c.engine.intake.checkEncoding(msgs)
	if c.screening != nil {
		c.screening.source.deliver(msgs)
		return
	}
	c.arrivals = c.engine.intake.prepare(c.arrivals, msgs)
	c.deliverArrivals()
}

func (c *claim) DeliverReplays(msgs []broker.Message) {
	if c.screening != nil {
		c.screening.replays.deliver(msgs)
		return
	}
	c.arrivals = c.engine.intake.prepare(c.arrivals, msgs)
	markReplays(c.arrivals)
	c.deliverArrivals()
}

func (c *claim) deliverArrivals() {
	c.engine.step(sched.Event{Kind: sched.Deliver, Claim: c.id, Arrivals: c.arrivals})
	clear(c.arrivals)
}

func (c *claim) Foreign(present bool) {
	c.engine.step(sched.Event{Kind: sched.Foreign, Claim: c.id, Is: present})
}

func (c *claim) Confirm(until time.Time) {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	at := until.Sub(e.clock.epoch)
	if !c.hooks.lost {
		c.owned.Store(max(c.owned.Load(), int64(at)))
	}
	c.confirmLocked(at)
}

// confirmLocked lets handlers start before until. While OnAssign runs, that is put off until it returns.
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
	until := e.clock.now() + e.membership.drainTimeout(c.topic())
	c.hooks.drainEnd = cmp.Or(c.hooks.drainEnd, until)
	e.stepLocked(sched.Event{Kind: sched.Revoke, Claim: c.id, Until: until})
}

func (c *claim) Lose(cause error) {
	e := c.engine
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.claims.byID[c.id] == nil {
		return
	}
	if e.cfg.Subscription.Pattern != nil && errors.Is(cause, broker.ErrNoDestination) {
		c.log.Info("claim ended, since a topic is gone", "cause", cause)
	} else {
		c.log.Warn("claim lost; its unfinished messages will be delivered again", "cause", cause)
		c.totals.LostClaims++
	}
	c.confirmed.Store(0)
	c.owned.Store(0)
	c.hooks.lost = true
	c.cancel(fmt.Errorf("the claim was lost: %w", cause))
	e.stepLocked(sched.Event{Kind: sched.Lose, Claim: c.id})
}

// update passes settled messages and credit on to the driver. It needs the lock.
func (c *claim) update(u sched.Update) {
	if len(u.Settled) > 0 {
		c.motion.worked = true
		c.source.Settle(u.Settled)
	}
	c.source.Credit(u.Credit)
	if s := c.screening; s != nil {
		s.source.wakeIfRoom()
		s.replays.wakeIfRoom()
	}
}

// storeMarker has the driver store the claim's marker, and then tells the scheduler.
func (c *claim) storeMarker(marker []byte) {
	c.source.Mark(c.lifetime, marker)
	c.engine.step(sched.Event{Kind: sched.Marked, Claim: c.id})
}

// storeDeadLetter tries once to store a dead letter, and then returns it to the scheduler.
func (c *claim) storeDeadLetter(letter *sched.DeadLetter) {
	e := c.engine
	letter.StoreErr = e.deadLetters.Put(c.ctx, letter)
	// What a canary fleet passes on to the stable members is no dead letter to the user.
	stored := letter.StoreErr == nil && letter.Reason != sched.ReasonCanary
	if stored {
		// The hook comes before the message is settled, so a crash repeats it rather than leaving it out.
		c.callOnDeadLetter(letter)
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	if stored {
		c.totalsOf(letter.Message.Topic).DeadLetters[string(letter.Reason)]++
		if letter.Reason == sched.ReasonSkipped && letter.Serial != 0 { // a repair's has none
			e.reporter.addSkipped(letter.Serial)
		}
	} else if letter.StoreErr != nil && c.ctx.Err() == nil {
		c.totals.StoreFailures++
	}
	e.loop.in.DeadLetters = append(e.loop.in.DeadLetters, letter)
	e.stepLocked()
}

// cancelHandlers cancels the handlers of a claim whose drain is over.
func (c *claim) cancelHandlers() {
	cause := errDrainTimeout
	if c.lostLease() {
		cause = fmt.Errorf("this member no longer leads: %w", context.Cause(c.term.Context()))
	}
	c.log.Warn(cause.Error() + "; handlers that still run are cancelled, and their messages will be delivered again")
	c.cancel(cause)
}

// end forgets a claim that the scheduler has ended, and tells the driver. After a drain the
// driver hears of it only once OnRevoke has returned. It needs the lock.
func (c *claim) end() {
	e := c.engine
	delete(e.claims.byID, c.id)
	c.endLifetime()
	if c.screening != nil {
		c.screening.end()
	}
	if c.parking != nil {
		c.parking.Close()
	}
	if c.input != nil {
		c.input.endAfterLead(c.reportEnd)
	} else {
		c.reportEnd()
	}
}

// reportEnd tells OnRevoke and the driver that the claim has ended. It needs the lock.
func (c *claim) reportEnd() {
	tellDriver := func() { close(c.ended) }
	switch {
	case c.engine.hooks.OnRevoke == nil:
		tellDriver()
	case c.hooks.lost:
		tellDriver()
		c.callOnRevoke(func() {})
	default:
		c.callOnRevoke(tellDriver)
	}
}
