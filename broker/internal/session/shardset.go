package session

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

// orphanAfter is how long a shard stays free for the member whose share it is. Then
// anyone takes it, so a takeover needs no word from the others.
const orphanAfter = time.Second

// A ShardSet is the shards of one topic that a member holds. The broker ensures that
// no two members hold the same shard. Its methods must not overlap.
type ShardSet struct {
	// Hold tries to take a shard, and consumes it until ctx ends.
	Hold func(ctx context.Context, shard int) error

	shards  []shard
	holding sync.WaitGroup
}

type shard struct {
	release   context.CancelFunc // while it is held, and not yet being released
	done      chan struct{}      // nil unless it is held
	freeSince time.Time
}

// Has reports whether a shard is held, or is being taken or released.
func (set *ShardSet) Has(i int) bool {
	if i >= len(set.shards) {
		return false
	}
	select {
	case <-set.shards[i].done:
		set.shards[i] = shard{}
	default:
	}
	return set.shards[i].done != nil
}

// Rebalance releases the shards beyond the member's share, and takes free ones up to it. They are held until ctx ends.
// It returns how many are held now.
func (set *ShardSet) Rebalance(ctx context.Context, share broker.Share, free []bool) (held int) {
	if share.Weight == 0 {
		share.Max = 0
	}
	set.shards = append(set.shards, make([]shard, max(0, len(free)-len(set.shards)))...)
	for i := range set.shards {
		switch s := &set.shards[i]; {
		case !set.Has(i) || s.release == nil:
		case held >= share.Max || i >= len(free):
			s.release()
			s.release = nil
		default:
			held++
		}
	}
	// Members that look at once should not all go for the same shard.
	for _, i := range rand.Perm(len(free)) {
		s := &set.shards[i]
		if s.done != nil || !free[i] {
			s.freeSince = time.Time{}
			continue
		}
		if s.freeSince.IsZero() {
			s.freeSince = time.Now()
		}
		if share.Weight > 0 && (held < share.Want || time.Since(s.freeSince) > orphanAfter) {
			set.take(ctx, i)
			held++
		}
	}
	return held
}

func (set *ShardSet) take(ctx context.Context, i int) {
	ctx, release := context.WithCancel(ctx)
	done := make(chan struct{})
	set.shards[i] = shard{release: release, done: done}
	set.holding.Go(func() {
		defer close(done)
		defer release()
		if set.Hold(ctx, i) != nil {
			pause.For(ctx, MinWait)
		}
	})
}

// ReleaseAll releases all shards, and waits until that is done.
func (set *ShardSet) ReleaseAll() {
	for _, s := range set.shards {
		if s.release != nil {
			s.release()
		}
	}
	set.holding.Wait()
	set.shards = nil
}
