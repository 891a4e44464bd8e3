package rabbitmq

import (
	"context"
	"crypto/rand"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// Replays must not wait behind an ordered queue's backlog, so they go to its retry queue, which the queue's owner reads
// apart. That is a quorum queue with a single active consumer, so a lost node leaves no consumer on it.
const (
	// retryPrefetch is the same for every owner. Each then takes back all that the last has returned, which keeps its order.
	retryPrefetch = 1024

	// retrySpoolShare is the part of a claim's spool memory that replays have besides.
	retrySpoolShare = 8

	// replayReserve is how many replays, and deliverBytes how many bytes of them, a full buffer is still given. It may be
	// full of messages that wait for these.
	replayReserve = 64
)

// retryArguments returns the arguments of a retry queue.
func retryArguments() amqp.Table { return amqp.Table{"x-single-active-consumer": true} }

// A retryReader is a claim's consumer of its retry queue. Only the goroutine of serve uses it, but for the waiters.
type retryReader struct {
	*window
	pending   []*arrival
	unsettled map[int64]unsettledReplay // by receipt
	bytes     int                       // of the unsettled ones
	busyAt    time.Time                 // when it last had something to hand over, or no room for more

	waitersMu sync.Mutex
	waiters   map[string]*replayWaiter // by the id of their sentinel
}

type unsettledReplay struct {
	ticket
	size int
}

// A replayWaiter is a call of AwaitReplays.
type replayWaiter struct {
	since time.Time
	done  chan struct{}
}

// openRetryQueue begins to read the retry queue. The owner of an ordered queue creates it. A member of an unordered one
// only reads one that is left from when the queue was ordered.
func (c *claim) openRetryQueue() error {
	err := c.consumeRetryQueue()
	if !hasCode(err, amqp.AccessRefused) {
		return err
	}
	q := c.queue
	if q.sub.Ordered && !q.retryDenied {
		q.log.Warn("this member may not use the retry queue, so a replay runs after the queue's backlog, and one that is in the retry queue waits; "+
			"weir setup creates that, and with --print lists all permissions", "queue", q.retryName(), "error", err)
	}
	q.retryDenied = true
	return nil
}

func (c *claim) consumeRetryQueue() error {
	name := c.queue.retryName()
	if c.queue.sub.Ordered {
		if err := c.conn.ensure(name, retryArguments()); err != nil {
			return err
		}
	} else if exists, err := c.conn.exists(name); !exists {
		return err
	}
	w, err := openWindow(c.conn, name, newSpool(c.spool.limit/retrySpoolShare, &c.conn.filter.pause, c.queue.log), c.wake)
	if err != nil {
		return err
	}
	if err := w.consume(retryPrefetch, 0); err != nil {
		return err
	}
	c.retry = &retryReader{window: w, unsettled: map[int64]unsettledReplay{}, waiters: map[string]*replayWaiter{}}
	return nil
}

// retryWindow returns nil if the claim reads no retry queue.
func (c *claim) retryWindow() *window {
	if c.retry == nil {
		return nil
	}
	return c.retry.window
}

// AwaitReplays implements broker.ReplaySource. It puts a sentinel behind the replays, and waits for that.
func (c *claim) AwaitReplays(ctx context.Context) {
	r := c.retry
	if r == nil {
		return
	}
	id := rand.Text()
	waiter := &replayWaiter{since: time.Now(), done: make(chan struct{})}
	r.waitersMu.Lock()
	r.waiters[id] = waiter
	r.waitersMu.Unlock()
	defer r.release(id)

	publishing, cancel := context.WithTimeout(ctx, claimCallTimeout)
	defer cancel()
	if err := c.queue.broker.publishSentinel(publishing, r.queue, id, nil); err != nil {
		if ctx.Err() == nil {
			c.queue.log.Warn("cannot see whether replays wait, so other messages of their keys may run first", "error", err)
		}
		return
	}
	select {
	case <-waiter.done:
	case <-ctx.Done():
	}
}

// release ends the wait for a sentinel, if there is one.
func (r *retryReader) release(id string) {
	r.waitersMu.Lock()
	defer r.waitersMu.Unlock()
	if waiter := r.waiters[id]; waiter != nil {
		close(waiter.done)
		delete(r.waiters, id)
	}
}

// releaseOverdue ends the waits for sentinels that should long have come, as when the queue was purged. It
// reports whether any wait is left.
func (r *retryReader) releaseOverdue() (awaited bool) {
	r.waitersMu.Lock()
	defer r.waitersMu.Unlock()
	for id, waiter := range r.waiters {
		if min(time.Since(waiter.since), time.Since(r.busyAt)) > reopenTimeout {
			close(waiter.done)
			delete(r.waiters, id)
		}
	}
	return len(r.waiters) > 0
}

// exchangeReplays hands over the replays that have arrived, as far as there is room.
func (c *claim) exchangeReplays() (err error) {
	r := c.retry
	if r == nil {
		return nil
	}
	if r.pending, err = r.collect(r.pending); err != nil {
		return err
	}
	if len(r.pending) > 0 || r.full() {
		r.busyAt = time.Now()
	}
	awaited := r.releaseOverdue()
	for len(r.pending) > 0 {
		if a := r.pending[0]; isSentinel(a) {
			a.ticket().finish()
			r.release(a.MessageId)
			r.pending = r.pending[1:]
			continue
		}
		room := c.roomForReplays(awaited)
		if room == 0 {
			break
		}
		if err := c.handOverReplays(room); err != nil {
			return err
		}
	}
	// Replays that wait for their keys must make way for those behind them.
	keptBack := len(r.pending) > 0 || r.full()
	if keptBack && (awaited || c.wantsMore(c.currentCredit())) {
		c.Crowded()
	}
	return nil
}

// isSentinel tells a sentinel from a replayed message that has no body.
func isSentinel(a *arrival) bool {
	return a.size == 0 && a.Type == sentinelType && a.Headers[broker.HeaderReplays] == nil
}

// roomForReplays returns how many replays the Consumer may be given now. While they are awaited it starts
// no other message, so those do not count against the subscription's cap.
func (c *claim) roomForReplays(awaited bool) int {
	r, credit := c.retry, c.currentCredit()
	if credit.Max == 0 {
		return 0
	}
	room := 0
	if !credit.Full {
		room = credit.Max - c.held()
	}
	if r.bytes < deliverBytes {
		room = max(room, c.capped(replayReserve)-len(r.unsettled))
	}
	if !awaited {
		room = min(room, c.roomUnderCap())
	}
	return min(max(0, room), deliverSize)
}

// handOverReplays gives the Consumer up to most of the pending replays. It stops at a sentinel.
func (c *claim) handOverReplays(most int) error {
	r := c.retry
	var msgs []broker.Message
	for bytes := 0; len(r.pending) > 0 && !isSentinel(r.pending[0]) && len(msgs) < most && bytes < deliverBytes; {
		a := r.pending[0]
		r.pending[0] = nil // so that its body can be freed
		r.pending = r.pending[1:]
		if err := r.spool.take(a); err != nil {
			return err
		}
		m := c.queue.messageOf(&a.Delivery)
		c.lastReceipt++
		m.Receipt = c.lastReceipt
		r.unsettled[m.Receipt] = unsettledReplay{a.ticket(), a.size}
		r.bytes += a.size
		bytes += a.size
		msgs = append(msgs, m)
	}
	c.expectWork()
	c.DeliverReplays(msgs)
	c.delivered.Store(true)
	return nil
}

// hasMadeRoom reports whether replays have just been settled while others wait to be handed over.
func (r *retryReader) hasMadeRoom() bool {
	return r != nil && len(r.finished) > 0 && len(r.pending) > 0
}

// settle readies a replay for its acknowledgement. It ignores any other receipt.
func (r *retryReader) settle(receipt int64) {
	if h, ok := r.unsettled[receipt]; ok {
		h.finish()
		r.bytes -= h.size
		delete(r.unsettled, receipt)
	}
}
