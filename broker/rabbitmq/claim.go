package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"math"
	"regexp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// firstPrefetch is the most that a claim asks for before it knows how large the messages are.
	firstPrefetch = 64

	resizeInterval = 50 * time.Millisecond

	// letGoTimeout is how long the broker has after a drain, to take the last acknowledgements.
	letGoTimeout = maxAckWait + time.Second

	// parkTimeout is how much longer than its handlers a drain can last, to park the keys that wait.
	parkTimeout = 5 * time.Second
)

// A claim is one session of consuming a queue, on a connection of its own.
//
// An ordered quorum queue is read by a single consumer; see ordered.go. Any other is read by a pool of them; see pool.go.
type claim struct {
	broker.Claim
	queue    *queue
	conn     *connection
	lock     *lock // nil where a member of an unordered queue has none
	hasShelf bool
	classic  bool         // known only of an ordered queue
	retry    *retryReader // nil where it reads no retry queue

	// On an unordered queue, lockSuffix has the number of the member's lock. A member that may make
	// no further lock has none, and takenLocks is then how many there are.
	lockSuffix string
	takenLocks int

	helpers sync.WaitGroup
	fail    context.CancelCauseFunc
	wake    chan struct{}

	// Only the goroutine of serve uses these.
	spool         *spool
	source, shelf *window
	pending       []*arrival                 // in order, until the Consumer has room for them
	unsettled     map[int64]unsettledMessage // by receipt
	lastReceipt   int64
	msgs          []broker.Message // scratch space

	confirmation confirmation
	takeover     takeover
	ordering     ordering
	pool         pool
	nextResize   time.Time

	backlog      atomic.Int64 // at the broker
	pendingCount atomic.Int64
	looked       atomic.Pointer[counts] // the latest counts of watchQueue, until serve takes them
	delivered    atomic.Bool            // a message has been delivered since watchQueue last looked

	// The Consumer writes these, and serve reads them.
	mu      sync.Mutex
	settled []int64
	credit  broker.Credit
}

func newClaim(q *queue, conn *connection, fail context.CancelCauseFunc) *claim {
	limit := spoolMemory / len(q.broker.declare.queuesOf(q.topic.Name))
	return &claim{
		queue: q, conn: conn, fail: fail, wake: make(chan struct{}, 1), unsettled: map[int64]unsettledMessage{},
		confirmation: confirmation{gotWork: make(chan struct{}, 1)},
		spool:        newSpool(limit, &conn.filter.pause, q.log),
	}
}

// runBeside runs fn in a goroutine that the claim waits for. An error of fn ends the claim.
func (c *claim) runBeside(fn func() error) {
	c.helpers.Go(func() {
		if err := fn(); err != nil {
			c.fail(err)
		}
	})
}

// lookInterval is how often the claim asks for the queue's counts, and proves its lock.
func (c *claim) lookInterval() time.Duration { return min(time.Second, c.conn.Config.Heartbeat/3) }

// hasSingleConsumer reports whether the claim is on an ordered quorum queue, which is read by one consumer.
func (c *claim) hasSingleConsumer() bool { return c.queue.sub.Ordered && !c.classic }

// consume holds the claim until it has drained, or is lost. The end of stop begins the drain, and the end of ctx loses
// the claim.
func (c *claim) consume(ctx, stop context.Context) error {
	q := c.queue
	info := broker.ClaimInfo{Partition: q.partition, AckTimeout: q.ackTimeout, Parking: c.openParkingLog(!q.sub.Ordered)}
	overdue, finish := c.openClaim(stop, info)
	defer finish()
	defer c.suspendIfNearLimit()

	err := c.start(ctx)
	if err == nil {
		err = c.serve(ctx)
	}
	if err != nil {
		err = c.explain(ctx, err)
		c.Lose(err)
		return err
	}
	overdue.Reset(letGoTimeout)
	if err := c.retryWindow().acknowledge(); err != nil {
		return err
	}
	if err := c.closeWindows(ctx); err != nil {
		return err
	}
	if err := c.retryWindow().close(ctx); err != nil {
		return err
	}
	if q.sub.Ordered {
		c.recordDetached(ctx, stop.Err() == nil)
	}
	return nil
}

// openClaim opens the claim on the Consumer, and has the end of stop revoke it. From then on a stop has to wait for the
// drain, but not for a mute broker: overdue cuts the connection. The caller calls finish when it has let go.
func (c *claim) openClaim(stop context.Context, info broker.ClaimInfo) (overdue *time.Timer, finish func()) {
	q := c.queue
	info.Topic = q.topic.Name
	if c.lock != nil {
		info.KeepsMarker = true
		info.Marker = c.lock.found.Marker
	}
	c.Claim = q.sink.Open(info, c)

	overdue = time.AfterFunc(math.MaxInt64, func() {
		c.fail(errors.New("the broker did not answer in time for the stop"))
		c.conn.cut()
	})
	ignoreStop := context.AfterFunc(stop, func() {
		overdue.Reset(q.sub.DrainTimeout + parkTimeout + letGoTimeout)
		c.Revoke()
	})
	return overdue, func() {
		ignoreStop()
		overdue.Stop()
	}
}

// clearSpools frees what the claim's arrivals still take.
func (c *claim) clearSpools() {
	c.spool.clear()
	if c.retry != nil {
		c.retry.spool.clear()
	}
}

// start attaches the claim's first consumers.
func (c *claim) start(ctx context.Context) error {
	q := c.queue
	prefetch := min(c.currentCredit().Want, firstPrefetch)
	var err error
	if q.sub.Ordered {
		c.lock.watch(c.renewLease)
		err = c.attachFirst(ctx, prefetch)
	} else {
		err = c.attachShared(c.capped(prefetch))
	}
	if err != nil {
		return err
	}
	if q.sub.Ordered {
		q.log.Info("this member has the queue")
	}
	q.waiting(nil)
	q.sink.Rebalanced()
	c.runBeside(func() error { return c.watchQueue(ctx) })
	c.runBeside(func() error { return c.keepConfirmed(ctx) })
	q.hasClaimed = true
	if c.takenLocks > 0 {
		c.runBeside(func() error { return c.awaitFreeLock(ctx) })
	}
	return nil
}

// capped keeps a prefetch within the subscription's and the protocol's limits.
func (c *claim) capped(prefetch int) int {
	if limit := c.queue.sub.Prefetch; limit > 0 {
		prefetch = min(prefetch, limit)
	}
	return min(max(1, prefetch), maxPrefetch)
}

// serve passes deliveries to the Consumer and its settlements to the broker. It returns nil after a drain.
func (c *claim) serve(ctx context.Context) error {
	recheck := time.NewTimer(0)
	defer recheck.Stop()
	share, reshared := c.queue.sub.Share(c.queue.topic.Name)
	for {
		var err error
		select {
		case <-c.wake:
		case <-recheck.C:
		case <-reshared:
			share, reshared = c.queue.sub.Share(c.queue.topic.Name)
		case result := <-c.ordering.relayed:
			err = c.endRelay(ctx, result)
		case <-ctx.Done():
			err = ctx.Err()
		case <-c.Ended():
			c.takeSettled()
			return c.stopRelay()
		}
		if err == nil {
			err = c.exchange(ctx, share.Turns, recheck)
		}
		if err != nil {
			return err
		}
	}
}

// exchange is one round of serve: it hands over what has arrived, adjusts the prefetch, and acknowledges what is
// finished. If the acknowledgements should gather a little longer, it sets recheck.
func (c *claim) exchange(ctx context.Context, turns int, recheck *time.Timer) error {
	if err := c.collect(ctx); err != nil {
		return err
	}
	if err := c.exchangeReplays(); err != nil {
		return err
	}
	if err := c.handOver(); err != nil {
		return err
	}
	wasCapped := c.roomUnderCap() == 0
	credit := c.takeSettled()
	uncapped := wasCapped && c.roomUnderCap() > 0
	if uncapped && c.pendingCount.Load() > 0 || c.retry.hasMadeRoom() {
		pause.Nudge(c.wake)
	}
	// Replays and the shelf's messages are the older, so their acknowledgements go first.
	if err := errors.Join(c.retryWindow().acknowledge(), c.shelf.acknowledge()); err != nil {
		return err
	}
	if found := c.looked.Swap(nil); found != nil && c.queue.sub.Ordered {
		c.yieldToForeignConsumer(*found)
		c.recordRelayPrefetch()
	}
	if c.ordering.relay != nil {
		c.ordering.relay.ask(c.hasRoomForRelay(credit))
		return nil
	}

	var err error
	switch {
	case time.Now().Before(c.nextResize):
		recheck.Reset(time.Until(c.nextResize))
	case c.hasSingleConsumer():
		err = c.resizeSingle(ctx, credit)
	default:
		err = c.resizePool(credit, turns)
	}
	if err != nil || c.ordering.relay != nil {
		return err
	}
	if c.isCrowded(credit) {
		c.Crowded()
	}
	if delay := c.source.ackDelay(); delay > 0 {
		recheck.Reset(delay)
		return nil
	}
	return c.source.acknowledge()
}

// isCrowded reports whether only the prefetch keeps from idle workers the messages that the queue has. exchange has just
// tried to raise that, so it cannot grow unless a resize is about to be allowed.
func (c *claim) isCrowded(credit broker.Credit) bool {
	if wait := time.Until(c.nextResize); wait > 0 && wait <= resizeInterval {
		return false
	}
	w := c.source
	stuck := len(w.finished) == 0 && w.full() && c.backlog.Load() > 0 || len(c.pending) > 0 && c.roomUnderCap() == 0
	return stuck && c.wantsMore(credit)
}

// wantsMore reports whether the Consumer has workers that its messages cannot keep busy.
func (c *claim) wantsMore(credit broker.Credit) bool {
	return credit.Need >= 2*c.held() && c.held() > 0
}

// resize calls change, which alters the prefetch, unless the queue or its shelf has no leader. A new consumer would
// then hang, and take the claim with it.
func (c *claim) resize(change func() error) error {
	for _, w := range []*window{c.source, c.shelf} {
		if w == nil {
			continue
		}
		if found, err := c.conn.inspect(w.ch, w.queue); err != nil || !found.reliable() {
			c.nextResize = time.Now().Add(c.lookInterval())
			return err
		}
	}
	err := change()
	c.nextResize = time.Now().Add(resizeInterval)
	return err
}

// closeWindows acknowledges what is finished, and hands back the rest.
func (c *claim) closeWindows(ctx context.Context) error {
	if err := errors.Join(c.shelf.acknowledge(), c.source.acknowledge()); err != nil {
		return err
	}
	// The source goes first, since a relay no longer watches it.
	if err := c.source.close(ctx); err != nil {
		return err
	}
	return c.shelf.close(ctx)
}

// Settle implements broker.Source.
func (c *claim) Settle(receipts []int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.settled = append(c.settled, receipts...)
}

// Credit implements broker.Source.
func (c *claim) Credit(credit broker.Credit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if credit != c.credit || len(c.settled) > 0 {
		c.credit = credit
		pause.Nudge(c.wake)
	}
}

// currentCredit returns what the Consumer has last asked for.
func (c *claim) currentCredit() broker.Credit {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.credit
}

// watchQueue reports the backlog. On an unordered queue each answer also renews the lease,
// since it shows that the broker had the connection when the question arrived.
func (c *claim) watchQueue(ctx context.Context) error {
	ch, err := c.conn.openChannel()
	for err == nil {
		sent := time.Now()
		var found counts
		if found, err = c.conn.inspect(ch, c.queue.name); err != nil {
			break
		}
		if !c.queue.sub.Ordered {
			c.renewLease(sent)
		}
		if found.reliable() {
			c.backlog.Store(int64(found.ready))
			c.Backlog(int64(found.ready) + c.pendingCount.Load())
			c.looked.Store(&found)
			pause.Nudge(c.wake)
		}
		if !pause.For(ctx, c.lookInterval()) {
			return nil
		}
		if !c.delivered.Swap(false) && found.reliable() && found.ready == 0 {
			c.queue.sink.EmptyPoll()
		}
	}
	return fmt.Errorf("the broker no longer answers for the queue: %w", err)
}

// ackTimedOut finds the limit in the broker's complaint.
var ackTimedOut = regexp.MustCompile(`timed out. Timeout value used: (\d+) ms`)

// explain returns the best account of why the claim has failed: the broker's reason for closing a channel, or else the
// error of a goroutine beside the claim, or else the symptom.
func (c *claim) explain(ctx context.Context, symptom error) error {
	for _, w := range []*window{c.source, c.shelf, c.retryWindow()} {
		if w == nil || len(w.closed) == 0 {
			continue
		}
		cause := <-w.closed
		match := ackTimedOut.FindStringSubmatch(cause.Reason)
		if match == nil {
			return c.conn.explain(fmt.Errorf("the connection or channel closed: %w", cause))
		}
		c.queue.ackTimeout, _ = time.ParseDuration(match[1] + "ms")
		return fmt.Errorf("a message stayed unacknowledged for longer than the broker's consumer_timeout of %v; "+
			"weir keeps within that from now on, and would from the start if the URL's consumer_timeout said so", c.queue.ackTimeout)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return symptom
}
