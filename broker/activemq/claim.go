package activemq

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// maxWindow bounds the credit that the broker has in hand, since that cannot be taken back.
	maxWindow = 1000
	maxBatch  = 256

	// classicPage is how many messages Classic reads from its store for each thing that happens on the queue.
	classicPage = 200

	backlogInterval = 500 * time.Millisecond
	emptyPollTime   = time.Second
)

// A claim is the driver's side of a claim on a queue.
type claim struct {
	broker.Claim
	queue     *queue
	conn      *connection
	lock      *lock // nil without the permission to have one
	from      address
	exclusive bool // it is the only consumer of an ordered queue
	shared    bool // it has some of the groups of an ordered queue
	limit     deliveryLimit
	shelf     *shelf
	parking   broker.ParkingLog // nil if it has none
	replays   replays           // has no receiver unless the claim reads a retry queue
	bound     int               // the prefetch bound that the lock has; see prefetch.go
	receiver  *amqp.Receiver
	wake      chan struct{}

	// delivering is held while messages are protected and delivered, which the queue and the retry queue take turns at.
	delivering  sync.Mutex
	unprotected bool // a message near the delivery limit could not be copied

	mu        sync.Mutex
	receipt   int64 // the last
	unsettled map[int64]*amqp.Message
	finished  []*amqp.Message // and not yet accepted, in the order in which they finished
	credit    broker.Credit
	window    int   // credit that the broker has not used
	refusal   error // why the claim ends by itself
	settling  bool  // something was accepted since the last grant
}

// run serves the claim until it has ended. The end of ctx revokes it, and an error of any goroutine loses it.
// It returns nil once the claim has been handed back.
func (c *claim) run(ctx context.Context) (err error) {
	first, err := c.attach(ctx)
	if err != nil {
		return err
	}
	c.wake = make(chan struct{}, 1)
	c.unsettled = map[int64]*amqp.Message{}
	info := broker.ClaimInfo{Topic: c.queue.Name, Parking: c.parking}
	sink := c.queue.Sink
	if c.lock != nil {
		info.KeepsMarker = true
		info.Marker = c.lock.found[markerSubject]
	}
	if err := c.requestLeftovers(ctx); err != nil {
		return err
	}
	if err := c.grantReplays(); err != nil {
		return err
	}
	c.Claim = sink.Open(info, c)
	sink.Rebalanced()
	defer sink.Rebalanced()
	c.queue.Waiting(nil)

	live, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	defer loops.Wait()
	defer fail(nil)
	loops.Go(func() { fail(c.receive(live, first)) })
	loops.Go(func() { fail(c.confirm(live)) })
	loops.Go(func() { c.watch(live) })
	if c.lock != nil {
		loops.Go(func() { fail(c.lock.maintain(live)) })
	}
	if c.replays.receiver != nil {
		loops.Go(func() { fail(c.receiveReplays(live)) })
	} else if !c.exclusive {
		loops.Go(func() { c.returnReplays(live) })
	}
	defer context.AfterFunc(ctx, c.Revoke)()
	// Accepts wait for the socket, which only closing it can interrupt.
	loops.Go(func() {
		select {
		case <-c.Ended():
			pause.For(live, closeTimeout)
		case <-live.Done():
			c.Lose(context.Cause(live))
		}
		c.conn.closeSocket()
	})

	for err == nil {
		select {
		case <-c.wake:
			err = c.flush(live)
		case <-c.Ended():
			err = cmp.Or(context.Cause(live), c.flush(live))
			if err == nil {
				return cmp.Or(c.handBack(live), c.refused())
			}
		case <-live.Done():
			err = context.Cause(live)
		}
	}
	c.Lose(err)
	return err
}

// attach opens the claim's links, and returns its first messages.
func (c *claim) attach(ctx context.Context) (first []delivery, err error) {
	b, name := c.queue.broker, c.queue.Name
	state, statsErr := b.queueStats(ctx, name)
	c.limit = b.limitOf(ctx, c.conn, state)
	c.shelf = &shelf{broker: b, conn: c.conn, name: b.helperName(name, broker.RoleShelf)}
	if c.exclusive {
		if err := c.openReplays(ctx); err != nil {
			return nil, err
		}
	}
	if c.receiver, err = c.conn.receiver(ctx, c.from, amqp.ReceiverOptions{Credit: manualCredit}); err != nil {
		return nil, err
	}
	if first, err = c.takeFirst(ctx, statsErr != nil || state.waiting() > 0); err != nil {
		_ = cmp.Or(c.shelf.close(), detach(c.receiver)) // the connection is closed next
	}
	return first, err
}

// refuseAndWait ends the claim in good order, which the broker does not count against its messages, and returns nil
// once ctx has ended. run then returns why.
func (c *claim) refuseAndWait(ctx context.Context, why error) error {
	c.mu.Lock()
	c.refusal = why
	c.mu.Unlock()
	c.Revoke()
	<-ctx.Done()
	return nil
}

// unlessEnded returns the error of a receiver. If the claim has ended, its link was closed in good order, so it first waits for ctx.
func (c *claim) unlessEnded(ctx context.Context, err error) error {
	select {
	case <-c.Ended():
		<-ctx.Done()
	default:
	}
	return err
}

func (c *claim) refused() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusal
}

// handBack has the broker confirm the accepts, and take the rest back, before the lock is free.
func (c *claim) handBack(ctx context.Context) error {
	err := cmp.Or(c.shrinkBound(ctx), c.shelf.close(), c.replays.close(), detach(c.receiver))
	if err != nil {
		c.queue.Log.Warn("the broker did not confirm the last acknowledgements, so some finished messages may be repeated", "error", err)
	}
	return err
}

// receive delivers first, and then each message that arrives, until ctx ends.
func (c *claim) receive(ctx context.Context, first []delivery) error {
	var batch []broker.Message
	for deliveries := range slices.Chunk(first, maxBatch) {
		batch = c.deliver(batch, deliveries, 0)
	}
	var arrived []delivery
	for {
		m, err := receiveWithin(ctx, c.receiver, emptyPollTime)
		if err != nil {
			return c.unlessEnded(ctx, err)
		}
		if m == nil {
			c.queue.Sink.EmptyPoll()
			continue
		}
		arrived = append(arrived[:0], deliveryOf(m))
		for len(arrived) < maxBatch {
			m = c.receiver.Prefetched()
			if m == nil {
				break
			}
			arrived = append(arrived, deliveryOf(m))
		}
		c.delivering.Lock()
		safe, err := c.protect(ctx, arrived, c.limit)
		c.delivering.Unlock()
		if err != nil {
			return c.refuseAndWait(ctx, err)
		}
		batch = c.deliver(batch, safe, len(arrived))
	}
}

// deliver hands messages over, for which the broker has used some credit. It returns batch for the next call.
func (c *claim) deliver(batch []broker.Message, deliveries []delivery, used int) []broker.Message {
	for _, d := range deliveries {
		batch = append(batch, messageOf(c.queue.Name, d.message))
	}
	c.mu.Lock()
	c.window -= used
	for i, d := range deliveries {
		c.receipt++
		batch[i].Receipt = c.receipt
		c.unsettled[c.receipt] = stripped(d.settles)
	}
	c.mu.Unlock()
	if len(batch) < used { // no settlement will ask for more in place of the others
		pause.Nudge(c.wake)
	}
	if len(batch) > 0 {
		c.delivering.Lock()
		c.Deliver(batch)
		c.delivering.Unlock()
	}
	clear(batch)
	clear(deliveries)
	return batch[:0]
}

// flush grants the broker credit for the room that the claim has, and accepts the finished messages.
func (c *claim) flush(ctx context.Context) error {
	c.mu.Lock()
	finished := c.finished
	c.finished = nil
	wanted := min(c.credit.Want, c.credit.Max) - len(c.unsettled)
	room := min(wanted, maxWindow) - c.window
	// Each grant is a frame, so small ones wait while the broker has enough. Classic miscounts
	// one that comes before the last is used up, and sets aside more than was asked for.
	if room < c.window/8 || c.conn.classic && c.window > 0 {
		room = 0
	} else if c.conn.classic && !c.settling {
		room = min(room, classicPage)
	}
	c.settling = len(finished) > 0 || c.settling && room <= 0
	c.window += max(0, room)
	need := len(c.unsettled) + len(finished) + c.window
	c.mu.Unlock()

	if room > 0 {
		if err := c.adjustBound(ctx, need); err != nil {
			return err
		}
		if err := c.receiver.IssueCredit(uint32(room)); err != nil {
			return err
		}
	}
	if err := c.grantReplays(); err != nil {
		return err
	}
	return c.conn.accept(ctx, c.receiver, finished)
}

// confirm confirms the claim with one round trip after another. Each holds for the broker's keepalive time,
// which is half of what the broker waits for a silent client.
func (c *claim) confirm(ctx context.Context) error {
	horizon := min(cmp.Or(c.conn.keepalive(), silenceLimit), silenceLimit)
	for {
		sent := time.Now()
		asking, cancel := context.WithTimeout(ctx, 2*horizon)
		err := c.conn.roundTrip(asking)
		cancel()
		if err != nil {
			return err
		}
		c.Confirm(sent.Add(horizon))
		if !pause.For(ctx, horizon/4) {
			return ctx.Err()
		}
	}
}

// watch reports the backlog, and gives way to a program that has joined a queue which needs one consumer.
func (c *claim) watch(ctx context.Context) {
	var woken int64 // how many messages had arrived at the last wakeClassic
	var queueStall, replayStall stall
	for ok := true; ok; ok = pause.For(ctx, backlogInterval) {
		state, err := c.queue.broker.queueStats(ctx, c.queue.Name)
		c.mu.Lock()
		held := int64(len(c.unsettled) + len(c.finished))
		arrived := c.receipt
		owed := c.window > 0
		c.mu.Unlock()
		replays, replaysArrived := c.replayCounts()
		// The broker owes messages, and has some that only this claim can be given.
		withheld := owed && held > 0 && state.waiting() > 0 && state.consumers == 1
		queueStalls := queueStall.lasts(arrived, withheld)
		replaysStall := replayStall.lasts(replaysArrived, replays >= replayWindow)
		if queueStalls || replaysStall {
			c.Crowded()
		}
		if c.conn.classic && owed && (state.waiting() > 0 || lacksManagement(err) && arrived > woken) {
			woken = arrived
			c.wakeClassic(ctx)
		}
		switch {
		case err != nil:
		case c.exclusive && state.consumers > 1:
			c.Foreign(true) // It gets the queue next, so the drain must leave it each key's first message.
			c.Revoke()
		case state.consumers == 1:
			c.Backlog(max(0, state.messages-held))
		case c.queue.Sub.Ordered: // members with their own keys each report a part
			c.Backlog(state.waiting() / int64(max(1, state.consumers)))
		default:
			c.Backlog(state.waiting())
		}
	}
}

// A stall watches for a claim that is given nothing until it settles something. Both brokers count unsettled
// messages against the memory into which they read a queue, and stop when that is full.
type stall struct {
	arrived int64
	looks   int
}

// lasts reports whether the claim has been waiting, with no new arrival, for two intervals. One is not enough, since
// Classic may only have needed to be woken.
func (s *stall) lasts(arrived int64, waiting bool) bool {
	if !waiting || arrived != s.arrived {
		*s = stall{arrived: arrived}
		return false
	}
	s.looks++
	return s.looks >= 2
}

// wakeClassic has Classic read its next page, for credit that reaches beyond one while nothing is settled.
func (c *claim) wakeClassic(ctx context.Context) {
	if r, err := c.conn.receiver(ctx, queueAt(c.queue.Name), amqp.ReceiverOptions{Credit: manualCredit}); err == nil {
		_ = r.Close(ctx) // it has taken nothing
	}
}

// Mark implements broker.Source. If it fails, the lock's links have, and the claim ends.
func (c *claim) Mark(ctx context.Context, marker []byte) {
	for c.lock.put(ctx, markerSubject, marker) != nil && pause.For(ctx, probeInterval) {
		c.queue.Log.Debug("cannot store the marker for crash quarantine")
	}
}

// Settle implements broker.Source.
func (c *claim) Settle(receipts []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, receipt := range receipts {
		c.finished = append(c.finished, cmp.Or(c.unsettled[receipt], c.replays.unsettled[receipt]))
		delete(c.unsettled, receipt)
		delete(c.replays.unsettled, receipt)
	}
}

// Credit implements broker.Source.
func (c *claim) Credit(credit broker.Credit) {
	c.mu.Lock()
	c.credit = credit
	c.mu.Unlock()
	pause.Nudge(c.wake)
}
