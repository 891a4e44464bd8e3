package session

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir/broker"
)

// lookInterval is how often a member looks for free shards.
const lookInterval = 400 * time.Millisecond

// ErrTaken says that another member took a shard first.
var ErrTaken = errors.New("another member has it")

// A ShardAssigner takes this member's share of a log's partitions, on a broker that has no
// group protocol to assign them. Every member runs one for each topic.
type ShardAssigner struct {
	Topic *Topic

	// FindFree asks the broker which shards are worth trying to take. It returns one entry for each shard.
	FindFree func(ctx context.Context, held *ShardSet) (free []bool, err error)

	// Hold tries to take a shard, and consumes it until ctx ends.
	Hold func(ctx context.Context, shard int) error

	mu       sync.Mutex
	lastErr  error // of the last Hold that failed
	failedAt time.Time
}

// Run rebalances until ctx ends or an error is Fatal. It releases all shards before it returns.
func (a *ShardAssigner) Run(ctx context.Context) error {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	held := &ShardSet{Hold: func(ctx context.Context, shard int) error {
		err := a.Hold(ctx, shard)
		if IsFatal(err) {
			stop(err)
		} else if err != nil && ctx.Err() == nil && !errors.Is(err, ErrTaken) {
			a.recordError(err)
		}
		return err
	}}
	defer held.ReleaseAll()

	err := a.Topic.Reconnect(running, func(ctx context.Context) error { return a.rebalance(ctx, held) })
	if cause := context.Cause(running); IsFatal(cause) {
		return cause
	}
	return err
}

// rebalance takes and releases shards once, and then waits until it is time to do so again.
func (a *ShardAssigner) rebalance(ctx context.Context, held *ShardSet) error {
	free, err := a.FindFree(ctx, held)
	if err != nil {
		// Nothing can be taken, but shards beyond the member's share are still released.
		share, _ := a.Topic.Sub.Share(a.Topic.Name)
		a.apply(ctx, held, share, make([]bool, len(held.shards)))
		return err
	}
	a.Topic.Sink.Shards(a.Topic.Name, len(free))
	share, changed := a.Topic.Sub.Share(a.Topic.Name)
	a.apply(ctx, held, share, free)
	a.Topic.Waiting(a.recentError())
	wait := lookInterval
	if !slices.Contains(free, true) {
		wait = min(max(wait, time.Duration(a.Topic.Pattern.Len())*lookIntervalForEach), maxLookInterval)
	}
	select {
	case <-time.After(wait):
	case <-changed:
	case <-ctx.Done():
	}
	return nil
}

// apply brings the held shards in line with a share, which may be that of a whole pattern.
func (a *ShardAssigner) apply(ctx context.Context, held *ShardSet, share broker.Share, free []bool) {
	if pattern := a.Topic.Pattern; pattern != nil {
		pattern.rebalance(ctx, a.Topic.Name, held, share, free)
	} else {
		held.Rebalance(ctx, share, free)
	}
}

func (a *ShardAssigner) recordError(err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.lastErr = err
	a.failedAt = time.Now()
}

// recentError returns the error of the last Hold that failed. It forgets the error once the shard
// has had time to be tried again, since a second failure would have replaced it.
func (a *ShardAssigner) recentError() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if time.Since(a.failedAt) > orphanAfter+3*lookInterval {
		return nil
	}
	return a.lastErr
}
