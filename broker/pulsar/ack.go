package pulsar

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

const (
	ackInterval     = 100 * time.Millisecond
	confirmInterval = 500 * time.Millisecond

	// saveAfter is how long finished entries wait behind a batch before its progress is saved. That
	// is a write to the cluster's metadata store, which most batches are done too soon to need.
	saveAfter = 2 * time.Second

	// maxWithheld is how many may wait before the claim reads no more.
	maxWithheld = 50_000
)

var errHandedBack = errors.New("the claim was handed back")

// An acker is the state of the goroutine that acknowledges a claim's messages.
type acker struct {
	*claim
	confirmed, triedRetry time.Time
	unblockedAt           time.Time // when no entry was last withheld
	saved                 string    // the progress that the state has
	handingBack           bool      // guardChunks has revoked the claim
	foreign               bool      // what reportConsumers has last told Claim.Foreign
}

// ackLoop acknowledges finished messages and saves progress at each interval. It returns errHandedBack once
// the broker has all that an ended claim has finished.
func (c *claim) ackLoop(ctx context.Context) error {
	a := &acker{claim: c, unblockedAt: time.Now()}
	if c.state != nil {
		c.state.mu.Lock()
		a.saved = c.state.fields.Progress
		c.state.mu.Unlock()
	}
	for {
		if err := a.flush(ctx, false); err != nil {
			return err
		}
		if err := a.followRetries(ctx); err != nil {
			return err
		}
		a.report()
		a.reportConsumers()
		if a.replaysHaveNoRoom() {
			a.Crowded()
		}
		a.guardChunks()
		select {
		case <-time.After(ackInterval):
		case <-c.Ended():
			if err := context.Cause(ctx); err != nil {
				return err
			}
			if err := a.flush(ctx, true); err != nil {
				return err
			}
			return errHandedBack
		case <-ctx.Done():
			return nil
		}
	}
}

// flush acknowledges what it can. If entries have waited long behind a partly finished batch, or the claim has
// ended, it saves that batch's progress so that they can be acknowledged too.
func (a *acker) flush(ctx context.Context, last bool) error {
	if err := a.acknowledge(); err != nil {
		return err
	}
	a.mu.Lock()
	if a.source.withheld == 0 {
		a.unblockedAt = time.Now()
	}
	progress := a.saved
	// The last condition clears saved progress once all that it describes has been acknowledged.
	if a.state != nil && (last || time.Since(a.unblockedAt) > saveAfter || a.saved != "" && !a.source.hasProgress()) {
		progress = a.source.save()
		a.unblockedAt = time.Now()
	}
	a.mu.Unlock()
	if progress == a.saved {
		return nil
	}
	if err := a.state.update(ctx, func(f *stateFields) { f.Progress = progress }); err != nil {
		return err
	}
	a.saved = progress
	return a.acknowledge()
}

// acknowledge acknowledges the entries that are ready. The broker's answer also confirms the claim, since the
// broker counts its timeout from the last that it has heard.
func (a *acker) acknowledge() error {
	a.mu.Lock()
	ids, withheld := a.source.takeAckable()
	retries, _ := a.retry.takeAckable()
	wasCrowded := a.source.withheld >= maxWithheld
	a.source.withheld = withheld
	a.mu.Unlock()
	if wasCrowded {
		a.Crowded()
		pause.Nudge(a.wake)
	}

	if sent := time.Now(); len(ids) > 0 || sent.Sub(a.confirmed) >= confirmInterval {
		if err := a.source.acknowledge(ids); err != nil {
			return err
		}
		a.confirmed = sent
		a.Confirm(sent.Add(livenessTimeout * 4 / 5))
	}
	if len(retries) > 0 {
		return a.retry.acknowledge(retries)
	}
	return nil
}

// backlogOf returns how many entries a subscription has unacknowledged on a partition.
func backlogOf(parts []stats, partition int, subscription string) int64 {
	if partition >= len(parts) || parts[partition].Subscriptions[subscription] == nil {
		return 0
	}
	return parts[partition].Subscriptions[subscription].MsgBacklog
}

// report tells the Consumer the claim's backlog. It takes each slice of a partition to have an equal part.
func (a *acker) report() {
	v := a.member.view.Load()
	group := a.member.topic.Sub.Group
	backlog := (backlogOf(v.parts, a.partition, group) + backlogOf(v.retries, a.partition, group)) / int64(a.member.broker.shardsInPartition())
	a.mu.Lock()
	defer a.mu.Unlock()
	a.Backlog(max(0, backlog-int64(len(a.source.entries)+len(a.retry.entries))))
}

// reportConsumers tells the Consumer if the broker waits for acknowledgements before it sends more, and whether another
// program shares the subscription. Both happen only with key_shared.
func (a *acker) reportConsumers() {
	v := a.member.view.Load()
	group := a.member.topic.Sub.Group
	own, listed := consumerIn(v.parts, a.partition, group, a.member.consumerName(a.slice))
	if !listed {
		return
	}
	s := v.parts[a.partition].Subscriptions[group]
	if own.BlockedConsumerOnUnackedMsgs || s.BlockedSubscriptionOnUnackedMsgs {
		a.Crowded()
	}
	if foreign := hasForeign(s.Consumers); foreign != a.foreign {
		a.foreign = foreign
		a.Foreign(foreign)
	}
}

// hasForeign reports whether one of a subscription's consumers is not weir's.
func hasForeign(consumers []consumerStats) bool {
	return slices.ContainsFunc(consumers, func(c consumerStats) bool { return c.Metadata[sliceField] == "" })
}
