package rocketmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/weir/weir/internal/progress"
)

const (
	commitInterval = 200 * time.Millisecond

	// finalRequestTimeout is for what must be sent even at a stop.
	finalRequestTimeout = 3 * time.Second
)

// commitLoop renews the lease and saves progress, until the claim has ended. It returns an error if the lease may be lost.
func (c *claim) commitLoop(ctx context.Context) error {
	session := c.lease.session()
	expiry := time.Now().Add(session)
	var renewed time.Time
	for {
		c.Mu.Lock()
		unsaved := c.Source.Unsaved() || c.Retry.Unsaved()
		c.Mu.Unlock()
		c.ReportCrowding()

		sent := time.Now()
		if sent.After(expiry) {
			return errors.New("the lease on the queue was not renewed in time")
		}
		if unsaved || sent.Sub(renewed) >= session/6 {
			saving, cancel := context.WithDeadline(ctx, expiry)
			err := c.save(saving)
			cancel()
			if err != nil {
				return cmp.Or(context.Cause(ctx), fmt.Errorf("renewing the lease on the queue: %w", err))
			}
			renewed = sent
			expiry = sent.Add(session)
			c.Confirm(sent.Add(session * 4 / 5))
		}

		select {
		case <-time.After(min(commitInterval, session/6)):
		case <-c.saveNow:
		case <-c.Ended():
			c.handBack(ctx)
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// snapshot returns the progress to save for a feed. The caller holds the claim's lock.
func (f *feed) snapshot() progress.Snapshot {
	if f.reset != nil {
		return progress.Snapshot{Position: *f.reset, Through: *f.reset}
	}
	return f.Snapshot()
}

// save appends the claim's progress to the lease, and then commits its offsets. The append comes first,
// because it shows that the queue is still this member's.
func (c *claim) save(ctx context.Context) error {
	if err := c.noticeReset(ctx); err != nil {
		return err
	}
	s := &c.lease.state
	c.Mu.Lock()
	source := c.source.snapshot()
	sourceVersion := c.Source.Version()
	retry := c.retry.snapshot()
	retryVersion := c.Retry.Version()
	s.Marker = c.Marker
	s.Anchor = c.anchor
	c.Mu.Unlock()

	s.Progress = progress.Metadata{Snapshot: source}.Encode(progressSize)
	s.Replays = progress.Metadata{Snapshot: retry}.Encode(progressSize)
	s.Master = c.source.address
	s.Position = source.Position
	s.ReplayPosition = retry.Position
	s.Brokers = c.member.currentLayout()
	if err := c.lease.renew(ctx); err != nil {
		return err
	}
	if err := c.commitFeed(ctx, &c.source, source.Position); err != nil {
		return err
	}
	// A retry queue that has never had a message needs no offset.
	if retry.Position > 0 || c.retry.committed > 0 {
		if err := c.commitFeed(ctx, &c.retry, retry.Position); err != nil {
			return err
		}
	}
	c.Saved(c.Source, sourceVersion)
	c.Saved(c.Retry, retryVersion)
	return nil
}

// commitFeed commits a feed's position, unless the broker has it already.
func (c *claim) commitFeed(ctx context.Context, f *feed, position int64) error {
	if position == f.committed {
		return nil
	}
	if err := c.member.commit(ctx, f.queue, c.lease.group, position); err != nil {
		return err
	}
	f.committed = position
	return nil
}

// handBack saves an ended claim's progress, and releases its lease.
func (c *claim) handBack(ctx context.Context) {
	if err := c.save(ctx); err != nil {
		c.member.topic.Log.Warn("the last commit failed, so some finished messages will be repeated", "error", err)
	} else if err := c.lease.release(ctx); err != nil {
		c.member.topic.Log.Debug("the next member has to wait for the lease to run out", "error", err)
	}
}
