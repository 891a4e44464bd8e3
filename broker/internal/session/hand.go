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

// A Hand is the shards of one topic that a member holds. The broker sees to it that
// no two members hold one. Its methods must not overlap.
type Hand struct {
	// Hold tries to take a shard, and consumes it until ctx ends.
	Hold func(ctx context.Context, shard int) error

	shards  []shard
	holding sync.WaitGroup
}

type shard struct {
	release   context.CancelFunc // while it is held, and not yet being let go
	done      chan struct{}      // nil unless it is held
	freeSince time.Time
}

// Has reports whether a shard is held, or is being taken or let go.
func (h *Hand) Has(i int) bool {
	if i >= len(h.shards) {
		return false
	}
	select {
	case <-h.shards[i].done:
		h.shards[i] = shard{}
	default:
	}
	return h.shards[i].done != nil
}

// Play lets go of the shards beyond the member's share, and takes free ones up to it. They are held until ctx ends.
func (h *Hand) Play(ctx context.Context, share broker.Share, free []bool) {
	if share.Weight == 0 {
		share.Max = 0
	}
	h.shards = append(h.shards, make([]shard, max(0, len(free)-len(h.shards)))...)
	held := 0
	for i := range h.shards {
		switch s := &h.shards[i]; {
		case !h.Has(i) || s.release == nil:
		case held >= share.Max || i >= len(free):
			s.release()
			s.release = nil
		default:
			held++
		}
	}
	// Members that look at once should not all go for the same shard.
	for _, i := range rand.Perm(len(free)) {
		s := &h.shards[i]
		if s.done != nil || !free[i] {
			s.freeSince = time.Time{}
			continue
		}
		if s.freeSince.IsZero() {
			s.freeSince = time.Now()
		}
		if share.Weight > 0 && (held < share.Want || time.Since(s.freeSince) > orphanAfter) {
			h.take(ctx, i)
			held++
		}
	}
}

func (h *Hand) take(ctx context.Context, i int) {
	ctx, release := context.WithCancel(ctx)
	done := make(chan struct{})
	h.shards[i] = shard{release: release, done: done}
	h.holding.Go(func() {
		defer close(done)
		defer release()
		if h.Hold(ctx, i) != nil {
			pause.For(ctx, MinWait)
		}
	})
}

// Fold lets go of all shards, and waits until that is done.
func (h *Hand) Fold() {
	for _, s := range h.shards {
		if s.release != nil {
			s.release()
		}
	}
	h.holding.Wait()
	h.shards = nil
}
