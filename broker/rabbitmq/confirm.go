package rabbitmq

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// Handlers may start on a claim while two things hold. Its lease has not ended, so no other member has the
// queue. And the node has spoken within maxSilence: a frozen node takes no acknowledgements, so all that
// finishes after it froze is repeated by the next holder, ahead of any new message.
const (
	maxSilence = time.Second

	// pingInterval is how long the connection may be quiet, while there is work, before the claim asks for a sign of life.
	pingInterval = 200 * time.Millisecond

	// idlePingInterval is the same while the driver sees no work, when parked messages may run all the same. A claim
	// makes a call each second in any case, so this adds at most one.
	idlePingInterval = 550 * time.Millisecond

	// confirmStep is the least gain that is worth a call of Confirm, which steps the scheduler.
	confirmStep = 50 * time.Millisecond
)

// A confirmation is the state from which a claim is confirmed.
type confirmation struct {
	// hasWork says that the Consumer has unsettled messages, and gotWork is nudged when it is given some.
	hasWork atomic.Bool
	gotWork chan struct{}

	mu       sync.Mutex
	leaseEnd time.Time
	until    time.Time // as last given to Confirm
}

// lease is how long a round trip keeps the claim. The broker keeps a connection for at least two heartbeat intervals after any traffic.
func (c *claim) lease() time.Duration { return c.conn.Config.Heartbeat * 3 / 2 }

// renewLease takes the time at which a round trip began that has shown the claim to be held.
func (c *claim) renewLease(sent time.Time) {
	c.confirmation.mu.Lock()
	c.confirmation.leaseEnd = sent.Add(c.lease())
	c.confirmation.mu.Unlock()
	c.confirm()
}

// confirm lets handlers start until the lease ends or the node has been silent for too long.
func (c *claim) confirm() {
	state := &c.confirmation
	until := c.conn.filter.heardAt().Add(maxSilence)
	state.mu.Lock()
	if state.leaseEnd.Before(until) {
		until = state.leaseEnd
	}
	worthwhile := until.Sub(state.until) >= confirmStep
	if worthwhile {
		state.until = until
	}
	state.mu.Unlock()
	if worthwhile {
		c.Confirm(until)
	}
}

// expectWork confirms the claim for messages that are about to be delivered, and has keepConfirmed ping more often.
func (c *claim) expectWork() {
	if !c.confirmation.hasWork.Swap(true) {
		c.confirm()
		pause.Nudge(c.confirmation.gotWork)
	}
}

// keepConfirmed confirms the claim again and again, also while it has no messages and during a drain.
func (c *claim) keepConfirmed(ctx context.Context) error {
	ch, err := c.conn.openChannel()
	if err != nil {
		return err
	}
	for {
		if c.untilPing() <= 0 {
			// The node answers this call by itself, so it does not wait for a queue's election.
			if err := c.conn.call(func() error { return ch.Qos(0, 0, false) }); err != nil {
				return fmt.Errorf("the broker no longer answers: %w", err)
			}
		}
		c.confirm()
		select {
		case <-time.After(max(confirmStep, c.untilPing())):
		case <-c.confirmation.gotWork:
		case <-ctx.Done():
			return nil
		}
	}
}

// untilPing returns how much longer the connection may stay quiet.
func (c *claim) untilPing() time.Duration {
	interval := idlePingInterval
	if c.confirmation.hasWork.Load() {
		interval = pingInterval
	}
	return interval - time.Since(c.conn.filter.heardAt())
}
