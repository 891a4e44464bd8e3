package member_test

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/verify/testkit"
)

// A shardHolder is a Member whose engine says that it holds some of a topic's four shards.
type shardHolder struct {
	*member.Member
	unready atomic.Bool
	share   atomic.Pointer[broker.Share] // of its last Plan
}

func startShardHolder(t *testing.T, b broker.Broker, claims int) *shardHolder {
	h := new(shardHolder)
	h.Member = member.New(member.Config{
		Broker: b, Group: "g", Topics: []string{"t"}, Env: "test", Service: "g", Weight: 1, Interval: time.Second, GhostAfter: 3 * time.Second,
		Load: func() float64 { return 0 },
		Work: func() member.Work {
			return member.Work{Topics: []member.TopicWork{{Ready: !h.unready.Load(), Shards: 4, Claims: claims}}}
		},
		Steer:  func(p member.Plan) { h.share.Store(&p.Topics[0].Share) },
		Logger: slog.New(slog.DiscardHandler),
	})
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { h.Run(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return h
}

func TestMemberWithoutAQuotaAsksForItsLastOne(t *testing.T) {
	for name, loseQuota := range map[string]func(*tapped, *shardHolder){
		"no summary arrives":        func(tap *tapped, _ *shardHolder) { tap.stalled.Store(true) },
		"the summary leaves it out": func(_ *tapped, h *shardHolder) { h.unready.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				tap := &tapped{Broker: memory.New("t")}
				holder := startShardHolder(t, tap, 4)
				startShardHolder(t, tap, 0)
				pass(10 * time.Second)
				testkit.Equal(t, "shards that it wants", holder.share.Load().Want, 2)
				testkit.Equal(t, "shards that it may keep", holder.share.Load().Max, 2)

				loseQuota(tap, holder)
				pass(time.Minute)
				testkit.Equal(t, "shards that it wants without a quota", holder.share.Load().Want, 2)
				testkit.Equal(t, "it may keep all", holder.share.Load().Max >= 4, true)
			})
		})
	}
}
