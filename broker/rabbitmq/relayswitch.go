package rabbitmq

import (
	"context"
	"fmt"
	"time"

	"github.com/weir/weir/broker"
)

// A claim switches from reading its queue directly to reading through a relay, and back, with these methods.

// recordRelayPrefetch writes into the lock how large the next holder's relay may make its prefetch, since only this
// holder knows the messages' size. The figure is more than this holder can have, with a get, so that the next sees
// where the returned messages end.
func (c *claim) recordRelayPrefetch() {
	size := c.spool.meanSize()
	if size == 0 {
		return
	}
	affordable := min(maxRelayPrefetch, relaySpools*c.spool.limit/(size+arrivalOverhead))
	first := c.lock.current().RelayPrefetch == 0
	c.lock.change(func(s *lockState) { s.RelayPrefetch = max(affordable, c.source.prefetch()+2) })
	if first {
		c.lock.storeSoon()
	}
}

// startRelay gives the source's window to a relay, with the messages that it has brought so far.
func (c *claim) startRelay(ctx context.Context, lost int, batch []*arrival) {
	waiting, stop := context.WithCancel(ctx)
	r := &relay{
		claim: c, window: c.source, lost: lost, batch: batch, probe: &consumer{window: c.source}, stop: stop,
		shelvedAt: time.Now(), suspectAt: time.Now(),
	}
	r.window.wakeInstead(make(chan struct{}, 1))
	result := make(chan relayResult, 1)
	c.ordering.relay = r
	c.ordering.relayed = result
	c.helpers.Go(func() {
		defer stop()
		err := r.run(ctx, waiting)
		result <- relayResult{r.lost, err}
	})
}

// hasRoomForRelay reports whether the Consumer wants more than it has, and the shelf's consumer can take it.
func (c *claim) hasRoomForRelay(credit broker.Credit) bool {
	return len(c.pending) == 0 && len(c.unsettled) < min(credit.Want, credit.Max) && c.shelf.unacked < maxPrefetch/2
}

// endRelay reads the queue directly again, now that a lost consumer has come and gone.
func (c *claim) endRelay(ctx context.Context, result relayResult) error {
	if err := c.retireRelay(result); err != nil {
		return err
	}
	// Its twin on the shelf goes at about the same time, and could take what this member hands back.
	own := len(c.shelf.consumers)
	if _, err := c.shelf.awaitFewer(ctx, own+result.lost+1, revivalTimeout); err != nil {
		return err
	}
	found, err := c.conn.inspectAsConsumer(ctx, c.shelf.ch, c.shelf.queue)
	if err != nil {
		return err
	}
	c.takeover.lost = max(result.lost, found.consumers-own)
	c.queue.log.Info("the queue has dropped the consumer that was lost with its node")
	return c.reopen(ctx, c.lock.current().Prefetch, false)
}

// stopRelay ends the relay, if there is one, and takes the source's window back.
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
	c.ordering.relay = nil
	c.ordering.relayed = nil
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
