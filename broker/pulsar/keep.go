package pulsar

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/weir/weir/broker/internal/session"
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

// A keeper acknowledges a claim's messages.
type keeper struct {
	*claim
	confirmed, triedRetry time.Time
	clear                 time.Time // when no entry was last withheld
	saved                 string
	handingBack           bool
}

// keep returns errHandedBack once the broker has all that an ended claim has finished.
func (c *claim) keep(ctx context.Context) error {
	k := &keeper{claim: c, clear: time.Now()}
	if c.state != nil {
		c.state.mu.Lock()
		k.saved = c.state.fields.Progress
		c.state.mu.Unlock()
	}
	for {
		if err := k.flush(ctx, false); err != nil {
			return err
		}
		if err := k.followRetries(ctx); err != nil {
			return err
		}
		k.report()
		k.guardChunks()
		select {
		case <-time.After(ackInterval):
		case <-c.Ended():
			if err := context.Cause(ctx); err != nil {
				return err
			}
			if err := k.flush(ctx, true); err != nil {
				return err
			}
			return errHandedBack
		case <-ctx.Done():
			return nil
		}
	}
}

func (k *keeper) flush(ctx context.Context, last bool) error {
	if err := k.acknowledge(); err != nil {
		return err
	}
	k.mu.Lock()
	if k.source.withheld == 0 {
		k.clear = time.Now()
	}
	progress := k.saved
	if k.state != nil && (last || time.Since(k.clear) > saveAfter || k.saved != "" && !k.source.hasProgress()) {
		progress = k.source.save()
		k.clear = time.Now()
	}
	k.mu.Unlock()
	if progress == k.saved {
		return nil
	}
	if err := k.state.update(ctx, func(f *stateFields) { f.Progress = progress }); err != nil {
		return err
	}
	k.saved = progress
	return k.acknowledge()
}

// acknowledge also confirms the claim. The broker counts its timeout from the last that it has heard.
func (k *keeper) acknowledge() error {
	k.mu.Lock()
	ids, withheld := k.source.ripe()
	retries, _ := k.retry.ripe()
	wasCrowded := k.source.withheld >= maxWithheld
	k.source.withheld = withheld
	k.mu.Unlock()
	if wasCrowded {
		k.Crowded()
		pause.Nudge(k.news)
	}

	if sent := time.Now(); len(ids) > 0 || sent.Sub(k.confirmed) >= confirmInterval {
		if err := k.source.acknowledge(ids); err != nil {
			return err
		}
		k.confirmed = sent
		k.Confirm(sent.Add(livenessTimeout * 4 / 5))
	}
	if len(retries) > 0 {
		return k.retry.acknowledge(retries)
	}
	return nil
}

// followRetries opens the shard's part of the retry topic once there is one.
func (k *keeper) followRetries(ctx context.Context) error {
	m := k.member
	if k.retry.tap != nil {
		select {
		case <-k.retry.broken:
			return errDisconnected
		default:
			return nil
		}
	}
	v := m.view.Load()
	if backlogOf(v.retries, k.partition, m.topic.Sub.Group) == 0 || time.Since(k.triedRetry) < session.MaxWait {
		return nil
	}
	k.triedRetry = time.Now()
	ctx, cancel := context.WithTimeout(ctx, suspectAfter) // the claim must be confirmed meanwhile
	defer cancel()
	opts, err := m.options(v.retry.part(k.partition), k.slice, min(100, m.prefetch(v, k.partition)))
	if err != nil {
		return err
	}
	t, err := openTap(ctx, m.client, opts)
	if err == nil {
		k.mu.Lock()
		k.retry.tap = t
		k.retry.part = v.retry.part(k.partition)
		k.mu.Unlock()
		pause.Nudge(k.news)
	} else if !errors.Is(err, session.ErrTaken) && ctx.Err() == nil {
		m.topic.LogOnce(slog.LevelWarn, "cannot read the replayed dead letters; weir will try again", slog.Any("error", err))
	}
	return nil
}

func backlogOf(parts []stats, partition int, subscription string) int64 {
	if partition >= len(parts) || parts[partition].Subscriptions[subscription] == nil {
		return 0
	}
	return parts[partition].Subscriptions[subscription].MsgBacklog
}

// report takes each slice of a partition to have an equal part of its backlog.
func (k *keeper) report() {
	v := k.member.view.Load()
	group := k.member.topic.Sub.Group
	backlog := (backlogOf(v.parts, k.partition, group) + backlogOf(v.retries, k.partition, group)) / int64(k.member.broker.shardsInPartition())
	k.mu.Lock()
	defer k.mu.Unlock()
	k.Backlog(max(0, backlog-int64(len(k.source.entries)+len(k.retry.entries))))
}
