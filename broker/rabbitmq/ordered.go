package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

	// reopenPatience bounds the wait for other consumers, once there is a claim.
	reopenPatience = noticeSpread + claimCallTimeout

	// othersLooks is how many looks in a row must show another consumer before the claim gives way to it.
	othersLooks = 3

	// signOffPatience bounds the last store of the lock's state. The next holder can do without it.
	signOffPatience = time.Second
)

// ordering is what a claim knows of an ordered queue.
type ordering struct {
	// inOrder says that the source's deliveries came oldest first. complete says that no
	// message which an earlier consumer returned is still in the queue.
	inOrder, complete bool

	lastShelved int64 // the highest place on the shelf
	crowded     int   // looks in a row that have shown other consumers

	relay   *relay
	relayed <-chan relayResult
}

// note takes the source's latest arrivals. The queue serves the returned messages first.
func (o *ordering) note(arrived []*arrival) {
	o.complete = o.complete || slices.ContainsFunc(arrived, isFresh)
}

// attachFirst asks for one message more than the last holder had, which shows where that one's messages end.
func (c *claim) attachFirst(life context.Context, prefetch int) error {
	if last := c.lock.found.Prefetch; last > 0 && !c.classic {
		prefetch = last + 1
	}
	c.pool = pool{turns: 1, priority: c.lock.current().priority()}
	return c.attach(life, c.capped(prefetch), false)
}

// signOn tells the next holder what this one is about to do.
func (c *claim) signOn(prefetch, lost int) {
	c.lock.change(func(s *lockState) {
		s.attached, s.Consuming, s.LeaseMS = true, true, c.lease().Milliseconds()
		s.Prefetch, s.Lost = prefetch, lost
	})
	c.lock.storeSoon()
}

// signOff tells the next holder that this one's messages are back. After a hand-back, which shows that the prefetch
// was more than the handlers finish in time, that one begins with a small one.
func (c *claim) signOff(life context.Context, handedBack bool) {
	c.lock.change(func(s *lockState) {
		s.Consuming = false
		if handedBack {
			s.Prefetch = 0
		}
	})
	ctx, cancel := context.WithTimeout(life, signOffPatience)
	defer cancel()
	_ = c.lock.store(ctx)
}

// resizeSingle reopens the source when its prefetch holds the handlers up, or brings far more than the buffer takes.
func (c *claim) resizeSingle(life context.Context, credit broker.Credit) error {
	w, o := c.source, &c.ordering
	if c.lastReceipt == 0 || !w.full() && c.backlog.Load() == 0 {
		return nil
	}
	credit = c.sourceCredit(credit)
	has, held := w.prefetch(), len(c.held)
	// Each reopen counts as a return of every message, so it leaves room to grow.
	size, limiting := min(4*credit.Want, amplePrefetch), credit.Want > has
	if nearlyAmple := 3*has > 2*amplePrefetch; nearlyAmple {
		size, limiting = 4*credit.Need, credit.Need > has && 4*held >= 3*has
	}
	size = c.capped(min(size, credit.Max))
	switch {
	case limiting && (2*size >= 3*has || credit.Max <= credit.Want && size > has):
	case credit.Full && c.backlog.Load() > 0 && has > 4*(held+1) && c.spool.overflows():
		size = 2 * (held + 1)
	default:
		return nil
	}
	// These could not be shelved, and another return could take them past the delivery limit.
	if c.mostReturns() >= shelveAfter && !c.mayShelve(life) {
		c.nextResize = time.Now().Add(blockedAfter)
		return nil
	}
	return c.resize(func() error {
		if size > has {
			if handedOver, err := c.handOverWindow(life); !handedOver || err != nil {
				return err
			}
		}
		return c.reopen(life, size, o.inOrder && o.complete)
	})
}

// handOverWindow lets the source's window fill, and reports whether the Consumer then has all of it. A reopen
// counts against the queue's delivery limit, and where that is very low, only these messages would outlive it.
func (c *claim) handOverWindow(life context.Context) (bool, error) {
	w := c.source
	found, err := c.conn.inspect(w.ch, w.queue)
	if err != nil || found.ready < len(w.finished) || found.ready == 0 && !w.full() {
		return false, err
	}
	if err := w.acknowledge(); err != nil {
		return false, err
	}
	arrived, err := w.gather(life, nil, func([]*arrival) bool { return w.full() })
	if err != nil {
		return false, err
	}
	c.ordering.note(arrived)
	c.pending = append(c.pending, arrived...)
	err = c.handOver()
	return w.full() && len(c.pending) == 0, err
}

// reopen hands all messages back, and takes them again. inOrder says that the queue then has them oldest first.
func (c *claim) reopen(life context.Context, prefetch int, inOrder bool) error {
	c.queue.log.Debug("reopening the queue", "prefetch", prefetch, "held", len(c.held))
	if err := c.detach(life); err != nil {
		return err
	}
	if err := c.attach(life, prefetch, inOrder); err != nil {
		return err
	}
	pause.Nudge(c.wake)
	return nil
}

func (c *claim) detach(ctx context.Context) error {
	if err := c.closeWindows(ctx); err != nil {
		return err
	}
	c.shelf, c.source, c.pending = nil, nil, nil
	c.spool.clear()
	return nil
}

var errRepeated = errors.New("the queue sent a message again that was acknowledged, so the messages after it are repeated too")

// adopt ties the messages that the Consumer has to their new deliveries, which are the oldest of the pending ones.
func (c *claim) adopt() error {
	receipts := map[uint64][]int64{}
	for _, receipt := range slices.Sorted(maps.Keys(c.held)) {
		fingerprint := c.held[receipt].fingerprint
		receipts[fingerprint] = append(receipts[fingerprint], receipt)
	}
	adopted := make(map[int64]holding, len(c.held))
	n := 0
	for ; n < len(c.pending) && len(adopted) < len(c.held); n++ {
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
	if missing := len(c.held) - len(adopted); missing > 0 {
		c.queue.log.Warn("messages that went back to the queue did not come again, as under a TTL or a delivery limit below 3; this member still handles them", "messages", missing)
	}
	c.held, c.pending = adopted, slices.Delete(c.pending, 0, n)
	return nil
}

// yieldToOthers ends the claim when another program has begun to consume the queue, since that takes messages out of their keys' order.
func (c *claim) yieldToOthers(found counts) {
	o := &c.ordering
	expected := 2 + c.takeover.lost // a relay has a get beside its consumer
	if o.relay == nil {
		expected = len(c.source.consumers)
	}
	if found.consumers <= expected {
		o.crowded = 0
		return
	}
	o.crowded++
	if o.crowded == othersLooks {
		c.queue.log.Warn("another program has begun to consume the queue, which breaks its order; this member stands by until that stops")
		c.Revoke()
	}
}

// hasRoomForRelay reports whether the Consumer wants more than it has, and the shelf's consumer can take it.
func (c *claim) hasRoomForRelay(credit broker.Credit) bool {
	return len(c.pending) == 0 && len(c.held) < min(credit.Want, credit.Max) && c.shelf.unacked < maxPrefetch/2
}

// endRelay reads the queue directly again, now that a lost consumer has come and gone.
func (c *claim) endRelay(life context.Context, result relayResult) error {
	if err := c.retireRelay(result); err != nil {
		return err
	}
	// Its twin on the shelf goes at about the same time, and could take what this member hands back.
	own := len(c.shelf.consumers)
	if _, err := c.shelf.awaitFewer(life, own+result.lost+1, revivalPatience); err != nil {
		return err
	}
	found, err := c.conn.inspectConsumed(life, c.shelf.ch, c.shelf.queue)
	if err != nil {
		return err
	}
	c.takeover.lost = max(result.lost, found.consumers-own)
	c.queue.log.Info("the queue has dropped the consumer that was lost with its node")
	return c.reopen(life, c.lock.current().Prefetch, false)
}

// stopRelay returns the source's window to the claim.
func (c *claim) stopRelay() error {
	o := &c.ordering
	if o.relay == nil {
		return nil
	}
	o.relay.stop()
	return c.retireRelay(<-o.relayed)
}

// retireRelay takes the window back from a relay that has ended. If all that it has is on
// the shelf, it is acknowledged without bringing another, which would only be handed back.
func (c *claim) retireRelay(result relayResult) error {
	c.ordering.relay, c.ordering.relayed = nil, nil
	if result.err != nil {
		return fmt.Errorf("moving messages to the shelf: %w", result.err)
	}
	w := c.source
	if len(w.finished) == 0 || len(w.finished) < w.unacked {
		return nil
	}
	if err := w.cancelFull(); err != nil {
		return err
	}
	return w.acknowledge()
}

func isFresh(a *arrival) bool { return !a.Redelivered }

func isOldestFirst(arrivals []*arrival) bool { return slices.IsSortedFunc(arrivals, mostReturnedFirst) }

// mostReturnedFirst is the order in which a quorum queue's returned messages were published.
//
// The queue keeps those in a list of their own, serves it first, and appends to it. If a consumer takes
// part of that list and ends, its part goes behind the rest. But an earlier message has then been
// returned more often than any later one that is now ahead of it.
func mostReturnedFirst(a, b *arrival) int {
	return cmp.Compare(returnsOf(&b.Delivery), returnsOf(&a.Delivery))
}
