package kafka_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// idleConfig is that of a member that leaves all its messages unfinished at the source.
func (tp *topic) idleConfig() weir.Config {
	cfg := tp.config(func(context.Context, *weir.Message) error { return weir.Postpone(time.Hour) })
	cfg.NoParking = true
	return cfg
}

// join starts a second member, and returns the partition that it takes over.
func join(t *testing.T, cfg weir.Config) (*testkit.Member, int32) {
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "a partition to move", func() bool { return len(m.Stats().Claims) == 1 })
	return m, m.Stats().Claims[0].Partition
}

func TestNewOwnerHandlesTheMessageThatWaited(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	for i := range 2 * 21 {
		tp.produce(tp.records(int32(i%2), fmt.Sprint("k", i/2), 0, 1)...)
	}
	cfg := tp.config(func(_ context.Context, m *weir.Message) error {
		if m.Offset == 5 {
			return fmt.Errorf("not now")
		}
		return nil
	})
	cfg.Backoff = time.Hour
	cfg.NoParking = true
	first := testkit.Start(t, cfg)
	testkit.Wait(t, "all but offset 5", func() bool { return first.Count(weir.OutcomeDone) == 40 })

	var inbox testkit.Inbox
	proceed := make(chan struct{})
	_, moved := join(t, tp.config(func(ctx context.Context, m *weir.Message) error {
		_ = inbox.Handle(ctx, m)
		<-proceed
		return nil
	}))
	inbox.Await(t, 1)
	testkit.Equal(t, "the commit while 5 is unfinished", tp.committed(moved), 5)
	close(proceed)
	tp.awaitCommit(moved, 21)
	testkit.Equal(t, "the new owner handled", testkit.Names(inbox.Messages()), "k5#0")
	testkit.Equal(t, "the other partition's commit", tp.committed(1-moved), 5)
}

func TestPausedPartitionComesBack(t *testing.T) {
	t.Parallel()
	// The empty third partition keeps the member polling, so the full ones are paused.
	tp := newTopic(t, 2)
	idle := tp.name + "-idle"
	tp.create(idle, 1)
	tp.produce(slices.Concat(tp.records(0, "a", 0, 20_000), tp.records(1, "b", 0, 20_000))...)

	flow := make(chan struct{})
	recorder := history.NewRecorder()
	cfg := tp.config(testkit.Record(recorder, func(ctx context.Context, _ *weir.Message) error {
		select {
		case <-flow:
		case <-ctx.Done():
		}
		return ctx.Err()
	}))
	cfg.Topics = []string{idle, tp.name}
	cfg.MaxBufferedMessages = 6000
	cfg.DrainTimeout = time.Millisecond
	cfg.Timeout = time.Hour
	first := testkit.Start(t, cfg)
	testkit.Wait(t, "a full buffer", func() bool { return first.Sum().Buffered >= 4000 && first.Sum().Running == 2 })

	second, moved := join(t, tp.idleConfig())
	for _, c := range first.Stats().Claims {
		if c.Topic == tp.name && c.Partition == moved {
			t.Errorf("the old claim still buffers %d messages", c.Buffered)
		}
	}
	second.Stop()
	close(flow)
	tp.awaitCommit(0, 20_000)
	tp.awaitCommit(1, 20_000)
	h := history.History{Published: map[string]int{"a": 20_000, "b": 20_000}, Attempts: recorder.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder())
	testkit.Equal(t, "bytes buffered at the end", first.Sum().BufferedBytes, 0)
}

func TestKeyWaitsForAHandlerOfAnOldClaim(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	tp.produce(slices.Concat(tp.records(0, "deaf0", 0, 2), tp.records(1, "deaf1", 0, 2))...)

	proceed := make(chan struct{})
	recorder := history.NewRecorder()
	cfg := tp.config(testkit.Record(recorder, func(_ context.Context, m *weir.Message) error {
		if string(m.Key) != "later" {
			<-proceed
		}
		return nil
	}))
	cfg.DrainTimeout = time.Millisecond
	first := testkit.Start(t, cfg)
	testkit.Wait(t, "both handlers", func() bool { return len(recorder.Attempts()) == 2 })

	second, moved := join(t, tp.idleConfig())
	second.Stop()
	// Once this is done, the new claim has read the deaf key's messages too.
	tp.produce(tp.records(moved, "later", 0, 1)...)
	testkit.Wait(t, "the partition to come back", func() bool { return first.Count(weir.OutcomeDone) == 1 })
	testkit.Equal(t, "attempts while the old handler runs", len(recorder.Attempts()), 3)

	close(proceed)
	tp.awaitCommit(moved, 3)
	h := history.History{Attempts: recorder.Attempts()}
	testkit.Must(t, h.NoOverlap(), h.KeyOrder())
}

func TestSlowPartitionStarvesNoOther(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 2)
	const million = 1_000_000
	for from := 0; from < million; from += 50_000 {
		tp.produce(tp.records(0, "slow", from, from+50_000)...)
	}
	cfg := tp.config(func(ctx context.Context, m *weir.Message) error {
		if m.Partition == 0 {
			return testkit.Hang(ctx, m)
		}
		return nil
	})
	cfg.DrainTimeout = time.Millisecond
	cfg.Timeout = time.Hour
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the slow key to take all that it may", func() bool { return m.Sum().Buffered > 20_000 })
	tp.produce(tp.records(1, "quick", 0, 100)...)
	tp.awaitCommit(1, 100)
	testkit.Equal(t, "backlog", m.Sum().Backlog, million)
	if sum := m.Sum(); sum.BufferedBytes > weir.DefaultMaxBufferedBytes {
		t.Errorf("%d bytes are buffered", sum.BufferedBytes)
	}
}

// A slowLeader holds a rebalance open in the phase in which commits are refused.
type slowLeader struct {
	kgo.GroupBalancer
	hold      *sync.Mutex
	balancing *atomic.Int32
}

func (l slowLeader) MemberBalancer(members []kmsg.JoinGroupResponseMember) (kgo.GroupMemberBalancer, map[string]struct{}, error) {
	l.balancing.Add(1)
	l.hold.Lock()
	defer l.hold.Unlock()
	return l.GroupBalancer.MemberBalancer(members)
}

func TestCommitRefusedInARebalanceIsTriedAgain(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.create(tp.name+"-other", 1)
	leader := slowLeader{kgo.CooperativeStickyBalancer(), new(sync.Mutex), new(atomic.Int32)}
	client := newClient(t, kgo.ConsumerGroup(tp.name), kgo.ConsumeTopics(tp.name+"-other"), kgo.Balancers(leader), kgo.HeartbeatInterval(100*time.Millisecond))
	testkit.Wait(t, "the leader", func() bool { return leader.balancing.Load() > 0 })

	var inbox testkit.Inbox
	m := testkit.Start(t, tp.config(inbox.Handle))
	tp.awaitCommit(0, 0)
	leader.hold.Lock()
	resume := sync.OnceFunc(leader.hold.Unlock)
	defer resume()
	rounds := leader.balancing.Load()
	client.ForceRebalance()
	testkit.Wait(t, "the rebalance", func() bool { return leader.balancing.Load() > rounds })

	tp.produce(tp.records(0, "a", 0, 5)...)
	testkit.Wait(t, "refused commits", func() bool { return m.Log.Has("commits are failing") })
	tp.produce(tp.records(0, "a", 5, 10)...)
	inbox.Await(t, 10)
	testkit.Equal(t, "the commit during the rebalance", tp.committed(0), 0)
	resume()
	tp.awaitCommit(0, 10)
	testkit.Equal(t, "handled", len(inbox.Messages()), 10)
}
