package pulsar

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

const (
	replayPollInterval = 50 * time.Millisecond

	// replaySilence is how long a slice's consumer of the retry topic gets nothing, before the rest is taken to be for other slices.
	replaySilence = 500 * time.Millisecond
)

// AwaitReplays implements broker.ReplaySource. With no retry topic it costs one request.
func (c *claim) AwaitReplays(ctx context.Context) {
	b, group := c.member.broker, c.member.topic.Sub.Group
	t, err := b.find(ctx, b.retryTopic(c.member.topic.Name, group))
	if err != nil || c.partition >= t.count() {
		return
	}
	part := t.part(c.partition)
	began := time.Now()
	for ok := true; ok; ok = pause.For(ctx, replayPollInterval) {
		s, err := get[stats](ctx, b, part.path("/stats?excludePublishers=true&getPreciseBacklog=true"))
		if err != nil || c.hasReplays(part, backlogOf([]stats{s}, 0, group), began) {
			return
		}
	}
}

// hasReplays reports whether the claim has delivered all that it can of a backlog on the retry topic. If not, it has the
// acker open that topic. since is when the caller began to wait.
func (c *claim) hasReplays(part topic, backlog int64, since time.Time) bool {
	_, room, _ := c.room()
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &c.replays
	switch {
	case r.delivering, c.retry.open != nil:
		return false
	case backlog <= int64(len(c.retry.entries)), r.failedAt.After(since):
		return true
	case c.retry.consumer == nil:
		r.wanted = &part
		return false
	default:
		return c.member.broker.slices > 1 && room > 0 && time.Since(since) > replaySilence && time.Since(r.arrivedAt) > replaySilence
	}
}

// replaysHaveNoRoom reports whether the claim holds as many replays as it may, while the retry topic has more.
func (a *acker) replaysHaveNoRoom() bool {
	backlog := backlogOf(a.member.view.Load().retries, a.partition, a.member.topic.Sub.Group)
	a.mu.Lock()
	defer a.mu.Unlock()
	more := a.retry.open != nil || backlog > int64(len(a.retry.entries))
	return more && a.retry.held >= logclaim.RetryWindow(a.credit)
}

// replayState is what AwaitReplays shares with the claim's goroutines.
type replayState struct {
	wanted     *topic    // the partition of the retry topic, if that is to be opened at once
	failedAt   time.Time // when opening it last failed
	arrivedAt  time.Time // when it was opened, or last brought messages
	delivering bool      // some are being taken, and are not yet delivered
}

// deliverReplays takes first and what else the retry feed has at hand, up to room, and delivers them.
func (c *claim) deliverReplays(ctx context.Context, first incoming, room int) error {
	c.setDelivering(true)
	defer c.setDelivering(false)
	batch, err := c.take(ctx, nil, &c.retry, first, room)
	if err == nil {
		c.DeliverReplays(batch)
	}
	return err
}

func (c *claim) setDelivering(delivering bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.replays.delivering = delivering
	c.replays.arrivedAt = time.Now()
}

// followRetries opens the shard's part of the retry topic once that has messages.
func (a *acker) followRetries(ctx context.Context) error {
	m := a.member
	if a.retry.consumer != nil {
		select {
		case <-a.retry.broken:
			return errDisconnected
		default:
			return nil
		}
	}
	v := m.view.Load()
	a.mu.Lock()
	part := a.replays.wanted
	a.mu.Unlock()
	if backlogOf(v.retries, a.partition, m.topic.Sub.Group) > 0 {
		part = new(v.retry.part(a.partition))
	}
	if part == nil || time.Since(a.triedRetry) < session.MaxWait {
		return nil
	}
	a.triedRetry = time.Now()
	ctx, cancel := context.WithTimeout(ctx, suspectAfter) // the claim must be confirmed meanwhile
	defer cancel()
	opts, err := m.options(*part, a.slice, min(100, m.prefetch(v, a.partition)))
	if err != nil {
		return err
	}
	t, err := openConsumer(ctx, m.client, opts)
	failed := err != nil && !errors.Is(err, session.ErrTaken) && ctx.Err() == nil
	if failed {
		m.topic.LogOnce(slog.LevelWarn, "cannot read the replayed dead letters; weir will try again", slog.Any("error", err))
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.replays.wanted = nil
	if failed {
		a.replays.failedAt = time.Now()
	} else if err == nil {
		a.retry.consumer = t
		a.retry.part = *part
		a.replays.arrivedAt = time.Now()
		pause.Nudge(a.wake)
	}
	return nil
}
