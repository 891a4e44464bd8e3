package kafka_test

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

// A sink stands in for the Consumer, for tests of what the driver tells its claims. It handles nothing.
type sink struct {
	mu     sync.Mutex
	claims []*claim

	// opened, if set, is called for each claim before Open returns.
	opened func(*claim)
}

// A claim records what the driver tells it.
type claim struct {
	info   broker.ClaimInfo
	source broker.Source
	ended  context.Context
	end    context.CancelFunc

	replays         atomic.Int64
	foreign         atomic.Bool
	foreignAtRevoke atomic.Bool
}

// consume runs the driver on topic t, as a member of group g, until the end of the test.
func (s *sink) consume(t *testing.T, b broker.Broker) *sink {
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		sub := broker.Subscription{
			Group: "g", Member: testkit.Name(), Topics: []broker.Topic{{Name: "t"}}, Ordered: true, Logger: slog.New(slog.DiscardHandler),
			Share: func(string) (broker.Share, <-chan struct{}) { return broker.Share{Weight: 1}, nil },
		}
		if err := b.Consume(ctx, sub, s); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return s
}

// all returns the claims that the driver has opened, in order.
func (s *sink) all() []*claim {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.claims)
}

// await waits until the member has n claims, and returns them by partition.
func (s *sink) await(t *testing.T, n int) (live []*claim) {
	t.Helper()
	testkit.Wait(t, "the claims", func() bool {
		live = slices.DeleteFunc(s.all(), func(c *claim) bool { return c.ended.Err() != nil })
		return len(live) == n
	})
	slices.SortFunc(live, func(a, b *claim) int { return int(a.info.Partition - b.info.Partition) })
	return live
}

func (s *sink) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	c := &claim{info: info, source: source}
	c.ended, c.end = context.WithCancel(context.Background())
	source.Credit(broker.Credit{Want: 100, Max: 800})
	if s.opened != nil {
		s.opened(c)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.claims = append(s.claims, c)
	return c
}

func (*sink) Waiting(string, error)                       {}
func (*sink) Shards(string, int)                          {}
func (*sink) Began(string, broker.Start, int64)           {}
func (*sink) PermissionMissing(broker.Use, string, error) {}
func (*sink) EmptyPoll()                                  {}
func (*sink) Rebalanced()                                 {}
func (*sink) Missed(string, int32, int64)                 {}

func (*claim) Deliver([]broker.Message)               {}
func (c *claim) DeliverReplays(msgs []broker.Message) { c.replays.Add(int64(len(msgs))) }
func (*claim) Confirm(time.Time)                      {}
func (*claim) Backlog(int64)                          {}
func (*claim) Crowded()                               {}
func (c *claim) Foreign(present bool)                 { c.foreign.Store(present) }
func (c *claim) Ended() <-chan struct{}               { return c.ended.Done() }
func (c *claim) Lose(error)                           { c.end() }

func (c *claim) Revoke() {
	c.foreignAtRevoke.Store(c.foreign.Load())
	c.end()
}
