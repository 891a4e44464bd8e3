package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// An ordered quorum queue is read by one consumer, which is never cancelled. The queue takes back the
// messages of one consumer together and in order, also when its node dies. It would mix up those of
// two, and keep a cancelled one's until that node returns.
//
// So another prefetch takes another channel. The claim goes on through that: it still has the lock,
// so the messages that the old channel hands back come again on the new one, and keep their receipts.

const (
	// amplePrefetch covers the way to the broker and back at any rate. Only messages that stay unfinished call for more.
	amplePrefetch = 4096

	// parkingPatience is how long idle workers wait for parking to make room, before the prefetch passes amplePrefetch. A quorum
	// queue is several times slower with tens of thousands of messages unacknowledged, and can be silent for seconds.
	parkingPatience = 3 * time.Second

	// reopenTimeout bounds the wait for other consumers, once there is a claim.
	reopenTimeout = noticeSpread + claimCallTimeout

	// foreignConsumerLooks is how many looks in a row must show another consumer before the claim gives way to it.
	foreignConsumerLooks = 3

	// recordDetachedTimeout bounds the last store of the lock's state. The next holder can do without it.
	recordDetachedTimeout = time.Second
)

// ordering is what a claim knows of an ordered queue.
type ordering struct {
	// inOrder says that the source's deliveries came oldest first. complete says that no
	// message which an earlier consumer returned is still in the queue.
	inOrder, complete bool

	lastShelved  int64 // the highest place on the shelf
	foreignLooks int   // looks in a row that have shown other consumers

	// starvedSince is since when waiting messages have filled the prefetch while workers were idle. It is zero if they do not.
	starvedSince time.Time

	relay   *relay
	relayed <-chan relayResult
}

// note records whether the source's latest arrivals have a fresh message. The queue serves returned messages first, so
// none of those is then left.
func (o *ordering) note(arrived []*arrival) {
	o.complete = o.complete || slices.ContainsFunc(arrived, isFresh)
}

// attachFirst starts the claim's consumer. It asks for one message more than the last holder had, which shows where
// that holder's messages end.
func (c *claim) attachFirst(ctx context.Context, prefetch int) error {
	if last := c.lock.found.Prefetch; last > 0 && !c.classic {
		prefetch = last + 1
	}
	c.pool = pool{turns: 1, priority: c.lock.current().priority()}
	return c.attach(ctx, c.capped(prefetch), false)
}

// recordAttached writes into the lock that this member is about to consume, so that the next holder waits for its
// messages.
func (c *claim) recordAttached(prefetch, lost int) {
	c.lock.change(func(s *lockState) {
		s.attached = true
		s.Consuming = true
		s.LeaseMS = c.lease().Milliseconds()
		s.Prefetch = prefetch
		s.Lost = lost
	})
	c.lock.storeSoon()
}

// recordDetached writes into the lock that this member's messages are back in the queue. If the Consumer ended the
// claim by itself, the prefetch was more than the handlers finish in time, so the next holder begins with a small one.
func (c *claim) recordDetached(ctx context.Context, handedBack bool) {
	c.lock.change(func(s *lockState) {
		s.Consuming = false
		if handedBack {
			s.Prefetch = 0
		}
	})
	ctx, cancel := context.WithTimeout(ctx, recordDetachedTimeout)
	defer cancel()
	_ = c.lock.store(ctx)
}

// resizeSingle reopens the source when its prefetch holds the handlers up, or brings far more than the buffer takes.
func (c *claim) resizeSingle(ctx context.Context, credit broker.Credit) error {
	c.noteStarvation(credit)
	if c.lastReceipt == 0 {
		return nil // the credit means little until a message has shown how large they are
	}
	if !c.source.full() && c.backlog.Load() == 0 {
		return nil // the prefetch keeps nothing back
	}
	size, differs := c.betterPrefetch(c.sourceCredit(credit))
	if !differs {
		return nil
	}
	// These could not be shelved, and another return could take them past the delivery limit.
	if c.mostReturns() >= shelveAfter && !c.mayShelve(ctx) {
		c.nextResize = time.Now().Add(blockedAfter)
		return nil
	}
	return c.resize(func() error {
		if size > c.source.prefetch() {
			if handedOver, err := c.handOverWindow(ctx); !handedOver || err != nil {
				return err
			}
		}
		return c.reopen(ctx, size, c.ordering.inOrder && c.ordering.complete)
	})
}

// betterPrefetch returns the prefetch that the credit calls for, and whether that differs enough from the present
// one to be worth a reopen. Each reopen counts as a return of every message, so a new prefetch leaves room to grow.
func (c *claim) betterPrefetch(credit broker.Credit) (size int, differs bool) {
	present := c.source.prefetch()
	unsettled := len(c.unsettled)

	size = min(4*credit.Want, amplePrefetch)
	tooSmall := credit.Want > present
	if nearlyAmple := 3*present > 2*amplePrefetch; nearlyAmple {
		size = 4 * credit.Need
		tooSmall = credit.Need > present && c.isMostlyUnsettled() && !c.awaitsParking(credit)
	}
	size = c.capped(min(size, credit.Max))
	muchLarger := 2*size >= 3*present
	lastStep := credit.Max <= credit.Want && size > present // the buffer allows no more than this
	if tooSmall && (muchLarger || lastStep) {
		return size, true
	}

	tooLarge := credit.Full && c.backlog.Load() > 0 && present > 4*(unsettled+1) && c.spool.overflows()
	if tooLarge {
		return 2 * (unsettled + 1), true
	}
	return present, false
}

// isMostlyUnsettled reports whether the Consumer has three quarters of the prefetch.
func (c *claim) isMostlyUnsettled() bool { return 4*len(c.unsettled) >= 3*c.source.prefetch() }

// noteStarvation keeps starvedSince up to date.
func (c *claim) noteStarvation(credit broker.Credit) {
	o := &c.ordering
	switch {
	case !c.wantsMore(credit) || !c.isMostlyUnsettled():
		o.starvedSince = time.Time{}
	case o.starvedSince.IsZero():
		o.starvedSince = time.Now()
	}
}

// awaitsParking reports whether parking may yet make the room that a larger prefetch would.
func (c *claim) awaitsParking(credit broker.Credit) bool {
	since := c.ordering.starvedSince
	return credit.Parking && (since.IsZero() || time.Since(since) < parkingPatience)
}

// handOverWindow lets the source's window fill, and reports whether the Consumer then has all of it. A reopen
// counts against the queue's delivery limit, and where that is very low, only these messages would outlive it.
func (c *claim) handOverWindow(ctx context.Context) (bool, error) {
	w := c.source
	found, err := c.conn.inspect(w.ch, w.queue)
	if err != nil || found.ready < len(w.finished) || found.ready == 0 && !w.full() {
		return false, err
	}
	if err := w.acknowledge(); err != nil {
		return false, err
	}
	arrived, err := w.gather(ctx, nil, func([]*arrival) bool { return w.full() })
	if err != nil {
		return false, err
	}
	c.ordering.note(arrived)
	c.pending = append(c.pending, arrived...)
	err = c.handOver()
	return w.full() && len(c.pending) == 0, err
}

// reopen hands all messages back, and takes them again. inOrder says that the queue then has them oldest first.
func (c *claim) reopen(ctx context.Context, prefetch int, inOrder bool) error {
	c.queue.log.Debug("reopening the queue", "prefetch", prefetch, "held", len(c.unsettled))
	if err := c.detach(ctx); err != nil {
		return err
	}
	if err := c.attach(ctx, prefetch, inOrder); err != nil {
		return err
	}
	pause.Nudge(c.wake)
	return nil
}

// detach closes the claim's channels, which hands all their messages back to the queue.
func (c *claim) detach(ctx context.Context) error {
	if err := c.closeWindows(ctx); err != nil {
		return err
	}
	c.shelf = nil
	c.source = nil
	c.pending = nil
	c.spool.clear()
	return nil
}

var errRepeated = errors.New("the queue sent a message again that was acknowledged, so the messages after it are repeated too")

// adopt matches the messages that the Consumer has with their new deliveries after a reopen, which are the oldest of
// the pending ones.
func (c *claim) adopt() error {
	receipts := map[uint64][]int64{}
	for _, receipt := range slices.Sorted(maps.Keys(c.unsettled)) {
		fingerprint := c.unsettled[receipt].fingerprint
		receipts[fingerprint] = append(receipts[fingerprint], receipt)
	}
	adopted := make(map[int64]unsettledMessage, len(c.unsettled))
	n := 0
	for ; n < len(c.pending) && len(adopted) < len(c.unsettled); n++ {
		a := c.pending[n]
		if a.consumer.window == c.source && isFresh(a) {
			break
		}
		_, h, err := c.open(a)
		if err != nil {
			return err
		}
		a.Body = nil
		matches := receipts[h.fingerprint]
		if len(matches) == 0 {
			return errRepeated
		}
		adopted[matches[0]] = h
		receipts[h.fingerprint] = matches[1:]
	}
	if missing := len(c.unsettled) - len(adopted); missing > 0 {
		c.queue.log.Warn("messages that went back to the queue did not come again, as under a TTL or a delivery limit below 3; this member still handles them", "messages", missing)
	}
	c.unsettled = adopted
	c.pending = slices.Delete(c.pending, 0, n)
	return nil
}

// yieldToForeignConsumer ends the claim when another program has begun to consume the queue, since that takes messages out of their keys' order.
func (c *claim) yieldToForeignConsumer(found counts) {
	o := &c.ordering
	expected := 2 + c.takeover.lost // a relay has a get beside its consumer
	if o.relay == nil {
		expected = len(c.source.consumers)
	}
	if found.consumers <= expected {
		o.foreignLooks = 0
		return
	}
	o.foreignLooks++
	if o.foreignLooks == foreignConsumerLooks {
		c.queue.log.Warn("another program has begun to consume the queue, which breaks its order; this member stands by until that stops")
		c.Revoke()
	}
}

// isFresh reports whether a message is delivered for the first time.
func isFresh(a *arrival) bool { return !a.Redelivered }

// isOldestFirst reports whether arrivals came in the order in which they were published.
func isOldestFirst(arrivals []*arrival) bool { return slices.IsSortedFunc(arrivals, mostReturnedFirst) }

// mostReturnedFirst is the order in which a quorum queue's returned messages were published.
//
// The queue keeps those in a list of their own, serves it first, and appends to it. If a consumer takes
// part of that list and ends, its part goes behind the rest. But an earlier message has then been
// returned more often than any later one that is now ahead of it.
func mostReturnedFirst(a, b *arrival) int {
	return cmp.Compare(returnsOf(&b.Delivery), returnsOf(&a.Delivery))
}
