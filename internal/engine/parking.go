package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/sched"
)

// confirmationPoll is how often a write to the parking log looks whether its claim is confirmed again.
const confirmationPoll = 20 * time.Millisecond

// newParkingStore returns the Store on a claim's parking log, or nil if it has none.
func (c *claim) newParkingStore() *parking.Store {
	if c.info.Parking == nil {
		return nil
	}
	cfg := &c.engine.cfg
	return parking.NewStore(parking.Config{
		Log: c.info.Parking, Cache: &c.engine.parkingCache, Confirmed: c.awaitOwnership,
		Codec: parking.Codec{Typed: cfg.Broker.Traits().Typed, KeyIsReplaced: cfg.Key != nil},
	})
}

// awaitOwnership returns at a moment when the broker has confirmed the claim, or with an error once ctx ends.
func (c *claim) awaitOwnership(ctx context.Context) error {
	for ctx.Err() == nil && int64(c.engine.clock.now()) >= c.owned.Load() {
		pause.For(ctx, confirmationPoll)
	}
	return ctx.Err()
}

// callParking carries out a call on the claim's parking log, and returns it to the scheduler.
func (c *claim) callParking(call *sched.ParkingCall) {
	e := c.engine
	call.Result = c.parking.Do(c.lifetime, &call.Call)
	call.Arrivals = c.prepareLoaded(call)
	if c.lifetime.Err() == nil {
		c.logParking(call)
	} else {
		c.parking.Close()
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	e.loop.in.Parking = append(e.loop.in.Parking, call)
	e.stepLocked()
}

// prepareLoaded returns the arrivals for the messages that a call has read.
func (c *claim) prepareLoaded(call *sched.ParkingCall) []sched.Arrival {
	if c.screening != nil {
		return c.screenLoaded(call)
	}
	msgs := make([]broker.Message, len(call.Result.Messages))
	for i, loaded := range call.Result.Messages {
		msgs[i] = *loaded.Message
	}
	return c.engine.intake.prepare(nil, msgs)
}

// logParking logs what has gone wrong in a call.
func (c *claim) logParking(call *sched.ParkingCall) {
	e, r := c.engine, &call.Result
	log := e.log.Throttled.With("topic", c.info.Topic, "partition", c.info.Partition, "parked", c.info.Parking.Name())
	err := cmp.Or(r.Err, r.ReadErr)
	switch {
	case errors.Is(err, broker.ErrDenied):
		e.permissions.Report(e.background.ctx, broker.ForParking, c.topic(), err)
	case errors.Is(err, parking.ErrUnreadable):
		log.Error("it is not known which keys are parked, so nothing starts here; upgrade this member, or give the parked messages up with weir seek", "error", err)
	case r.Err != nil && call.Load:
		log.Warn("cannot read which keys are parked, so nothing starts here; weir will try again", "error", err)
	case r.Err != nil:
		log.Error("cannot write to the parking log; messages that are not yet there stay unsettled at the source, and weir will try again", "error", err)
	case r.ReadErr != nil:
		log.Warn("cannot read parked messages; their keys wait, and weir will try again", "error", err)
	case r.Writable:
		e.permissions.Report(e.background.ctx, broker.ForParking, c.topic(), nil)
	}
	if r.Foreign > 0 {
		log.Warn("the parking log has records that are not weir's, which are passed over", "records", r.Foreign)
	}
	if r.Replaced {
		log.Error("the parking log has been deleted, and the messages in it are lost; their keys are held until weir keys dead-letter lets them go on")
	}
}

// original returns a copy of a running message as it was before the handler got it, or nil. It needs the engine's lock.
func (e *Engine) original(job *sched.Job, serial int64) (m *broker.Message) {
	e.workers.eachRunning(func(w *worker) {
		if w.task.job != job {
			return
		}
		if i := job.IndexOf(serial); i >= 0 && i < len(w.originals.msgs) {
			m = new(w.originals.msgs[i].Clone())
		}
	})
	return m
}

// awaitReplays has the driver deliver the replays that are stored, and then tells the scheduler.
func (c *claim) awaitReplays() {
	c.source.(broker.ReplaySource).AwaitReplays(c.ctx)
	c.engine.step(sched.Event{Kind: sched.CaughtUp, Claim: c.id})
}
