package rocketmq

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/broker/internal/replayed"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

// maxPullFailures is how many pulls in a row may fail before the claim is lost. A broker that is away ends
// the lease anyway, so this is for one that refuses only the pulls.
const maxPullFailures = 5

var errShortened = errors.New("the queue has become shorter than what was read of it")

// read pulls a feed's messages and delivers them, until ctx ends. tags is the filter, or nil for none.
func (c *claim) read(ctx context.Context, f *feed, tags []string) error {
	m := c.member
	failures := 0
	isAnchored := f == &c.source && m.topic.Pattern != nil
	wait := longPoll
	if isAnchored {
		wait = anchoredPoll
	}
	for ctx.Err() == nil {
		from, count := c.nextPull(f)
		if count == 0 {
			c.reportNewCrowding(f)
			c.awaitCredit(ctx, f)
			continue
		}
		got, err := m.pull(ctx, f.queue, pull{group: m.topic.Sub.Group, from: from, count: count, tags: tags, wait: wait})
		var isNew bool
		if err == nil && isAnchored && !got.reset {
			isNew, err = c.followAnchor(ctx, from, &got)
		}
		switch {
		case isNew: // the next claim finds that too, and starts again
			c.Revoke()
			<-ctx.Done()
			return nil
		case err != nil:
			if f == &c.retry {
				c.RetryFailed()
			}
			failures++
			if failures > maxPullFailures {
				return err
			}
			pause.For(ctx, session.MaxWait)
			continue
		case got.reset:
			c.resetTo(f, got.next)
			<-ctx.Done()
			return nil
		case from > got.span.To:
			return errShortened
		case got.next == from && f == &c.source:
			m.topic.Sink.EmptyPoll()
		}
		failures = 0
		c.Observe(f.Feed, got.span.From, got.span.To)
		c.deliver(f, &got, tags)
	}
	return nil
}

// nextPull returns where a feed's next pull starts, and how many messages it has credit for.
func (c *claim) nextPull(f *feed) (from int64, count int) {
	c.Mu.Lock()
	defer c.Mu.Unlock()
	if f == &c.retry {
		count = c.RetryRoom()
	} else if room := c.SourceRoom(); room.Want > 0 {
		count = room.Max
	}
	if count == 0 || !f.CanTrack(pullSize, progressSize) {
		return 0, 0
	}
	return f.Next(), min(count, pullSize)
}

// reportNewCrowding tells the Consumer at once if the source has just stopped because its saved progress is full.
func (c *claim) reportNewCrowding(f *feed) {
	c.Mu.Lock()
	crowded := f == &c.source && f.TakeCrowding()
	c.Mu.Unlock()
	if crowded {
		c.Crowded()
	}
}

// findReplays is the claim's hook for a look at once. The retry feed's puller is always under way, so it
// only has to learn where that feed ends.
func (c *claim) findReplays(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	end, err := c.member.offset(ctx, getMaxOffset, c.retry.queue)
	if err == nil {
		c.Observe(c.Retry, logclaim.UnknownStart, end)
	}
	return err
}

// awaitCredit waits for new credit. If none comes soon it reads the queue's end, so that the backlog stays up to date.
func (c *claim) awaitCredit(ctx context.Context, f *feed) {
	select {
	case <-f.credited:
	case <-time.After(session.MaxWait / 2):
		if end, err := c.member.offset(ctx, getMaxOffset, f.queue); err == nil {
			c.Observe(f.Feed, logclaim.UnknownStart, end)
		}
	case <-ctx.Done():
	}
}

// deliver hands over those of a pull's messages that need handling, and moves the feed past the others.
func (c *claim) deliver(f *feed, got *pulled, tags []string) {
	isRetry := f == &c.retry
	msgs := make([]broker.Message, 0, len(got.records))
	for i := range got.records {
		m := messageOf(c.source.queue, c.partition, &got.records[i])
		if isRetry && replayed.Restore(&m) || !isRetry && hasTag(&m, tags) {
			msgs = append(msgs, m)
		}
	}

	c.delivering.Lock()
	defer c.delivering.Unlock()
	if isRetry {
		c.DeliverRetry(f.Feed, msgs, got.next)
		return
	}
	c.Mu.Lock()
	msgs = f.Advance(msgs, got.next)
	c.ReportBacklog()
	c.Mu.Unlock()
	if len(msgs) > 0 {
		c.Deliver(msgs)
	}
}

// hasTag reports whether a message passes the filter. The broker filters only by a tag's hash, which other tags may have too.
func hasTag(m *broker.Message, tags []string) bool {
	if tags == nil {
		return true
	}
	tag, _ := m.Property(tagsProperty)
	return slices.Contains(tags, string(tag))
}
