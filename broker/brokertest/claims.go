package brokertest

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

func hangOn(key string) weir.Handler {
	return func(ctx context.Context, m *weir.Message) error {
		if testkit.Parse(m.Value).Key == key {
			return testkit.Hang(ctx, m)
		}
		return nil
	}
}

func stopLeavesUnfinished(t *testing.T, f *fixture) {
	msgs, _ := testkit.Events(5, 3)
	f.fill(t, 1, msgs...)
	cfg := f.config(hangOn("k1"))
	cfg.DrainTimeout = 50 * time.Millisecond
	cfg.Attempts = 1
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the other keys", func() bool { return m.Count(weir.OutcomeDone) == 12 })
	testkit.Wait(t, "a backlog of 3", func() bool { return m.Sum().Backlog == 3 })
	m.Stop()
	testkit.Equal(t, "dead letters", m.DeadLetters(), 0)
	testkit.Equal(t, "left", f.remaining(t), "k1#0 k1#1 k1#2")
}

func drainFinishes(t *testing.T, f *fixture) {
	f.fill(t, 1, testkit.Event("a", 0), testkit.Event("a", 1))
	finish := make(chan struct{})
	m := testkit.Start(t, f.config(func(ctx context.Context, _ *weir.Message) error {
		select {
		case <-finish:
		case <-ctx.Done():
		}
		return ctx.Err()
	}))
	testkit.Wait(t, "the handler", func() bool { return m.Sum().Running == 1 })
	m.WaitReady(t)
	go m.Stop()
	testkit.Wait(t, "the drain", func() bool { return m.Ready() != nil })
	close(finish)
	m.Stop()
	testkit.Equal(t, "left", f.remaining(t), "a#1")
}

func stuckKeyBlocksNothing(t *testing.T, f *fixture) {
	var msgs []broker.Message
	for seq := range 5000 {
		msgs = append(msgs, testkit.Event("stuck", seq))
	}
	others, _ := testkit.Events(50, 20)
	f.fill(t, 1, append(msgs, others...)...)
	cfg := f.config(hangOn("stuck"))
	cfg.DrainTimeout = time.Millisecond
	cfg.Timeout = time.Hour
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the other keys", func() bool { return m.Count(weir.OutcomeDone) == len(others) })
	testkit.Wait(t, "the stuck key to be all that is left", func() bool { return m.Sum().Backlog == int64(len(msgs)) })
}

func boundedByCount(t *testing.T, f *fixture) {
	cfg := f.config(nil)
	cfg.MaxBufferedMessages = 100
	peak := peakOf(t, f, cfg, 5000, 0)
	// Kafka's driver may pass the limit by one poll.
	if peak.Buffered > 100+1024 {
		t.Errorf("%d messages were buffered, with a limit of 100", peak.Buffered)
	}
}

func boundedByBytes(t *testing.T, f *fixture) {
	cfg := f.config(nil)
	cfg.MaxBufferedBytes = 1 << 20
	peak := peakOf(t, f, cfg, 200, 100_000)
	if peak.BufferedBytes > 3<<20 {
		t.Errorf("%d bytes were buffered, with a limit of 1 MiB", peak.BufferedBytes)
	}
}

// peakOf has one key wait until the buffer is full, and then run to the end.
func peakOf(t *testing.T, f *fixture, cfg weir.Config, count, padding int) (peak weir.ClaimStats) {
	var msgs []broker.Message
	pad := noise(count * padding / 2)
	for seq := range count {
		m := testkit.Event("a", seq)
		m.Value = fmt.Appendf(m.Value[:len(m.Value)-1], `,"padding":"%x"}`, pad[seq*padding/2:][:padding/2])
		msgs = append(msgs, m)
	}
	f.fill(t, 1, msgs...)

	var member atomic.Pointer[testkit.Member]
	full := make(chan struct{})
	cfg.Handler = func(context.Context, *weir.Message) error {
		select {
		case <-full:
		case <-t.Context().Done():
			return nil
		}
		now := member.Load().Sum()
		peak.Buffered = max(peak.Buffered, now.Buffered)
		peak.BufferedBytes = max(peak.BufferedBytes, now.BufferedBytes)
		return nil
	}
	m := testkit.Start(t, cfg)
	member.Store(m)
	testkit.Wait(t, "a full buffer and the whole backlog", func() bool {
		now := m.Sum()
		return now.Backlog == int64(count) && (now.Buffered >= 90 || now.BufferedBytes >= 900_000)
	})
	close(full)
	testkit.Wait(t, "the end", func() bool { return m.Count(weir.OutcomeDone) == count })
	m.Stop()
	return peak
}

func membersComeAndGo(t *testing.T, f *fixture) {
	msgs, published := testkit.Events(40, 100)
	f.fill(t, 3, msgs...)

	// The handler works slowly past each stage, so every change meets a backlog.
	recorder := history.NewRecorder()
	var stage atomic.Int64
	cfg := f.config(testkit.Record(recorder, func(_ context.Context, m *weir.Message) error {
		if testkit.Parse(m.Value).Seq >= int(stage.Load()) {
			time.Sleep(200 * time.Millisecond)
		}
		if rand.IntN(50) == 0 {
			return errors.New("flaky")
		}
		return nil
	}))
	cfg.Backoff = time.Millisecond
	cfg.Attempts = 100

	members := []*testkit.Member{testkit.Start(t, cfg), testkit.Start(t, cfg)}
	for i := range 3 {
		members = append(members, testkit.Start(t, cfg))
		members[len(members)-1].WaitReady(t)
		stage.Add(20)
		testkit.Wait(t, "progress", func() bool { return recorder.Done() >= 40*(20*i+10) })
		members[i].Stop()
	}
	stage.Store(100)
	testkit.Wait(t, "every message", func() bool { return recorder.Done() == len(msgs) })
	for _, m := range members {
		m.Stop()
	}
	h := history.History{Published: published, Attempts: recorder.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

func partialTakesKeepOrder(t *testing.T, f *fixture) {
	msgs, _ := testkit.Events(1, 300)
	f.fill(t, 1, msgs...)
	for _, buffer := range []int{200, 20, 5} {
		cfg := f.config(testkit.Hang)
		cfg.MaxBufferedMessages = buffer
		cfg.DrainTimeout = time.Millisecond
		m := testkit.Start(t, cfg)
		testkit.Wait(t, "a full buffer", func() bool { return m.Sum().Buffered >= buffer*9/10 })
		m.Stop()
	}
	var inbox testkit.Inbox
	testkit.Start(t, f.config(inbox.Handle))
	for seq, m := range inbox.Await(t, len(msgs)) {
		if got := testkit.Parse(m.Value).Seq; got != seq {
			t.Fatalf("#%d came in the turn of #%d", got, seq)
		}
	}
}

func unorderedShare(t *testing.T, f *fixture) {
	f.fill(t, 1)
	cfg := f.config(testkit.Hang)
	cfg.Key = nil
	cfg.Concurrency = 8
	cfg.DrainTimeout = time.Millisecond
	if hasKeys(f.broker) {
		cfg.Order = weir.OrderNone
	}
	a := testkit.Start(t, cfg)
	b := testkit.Start(t, cfg)
	testkit.Wait(t, "two claims", func() bool { return len(a.Stats().Claims)+len(b.Stats().Claims) == 2 })
	msgs, _ := testkit.Events(200, 1)
	f.publish(t, msgs...)
	testkit.Wait(t, "both to be busy", func() bool { return a.Sum().Running == 8 && b.Sum().Running == 8 })
	testkit.Equal(t, "it says that they are unordered", a.Log.Has("messages are unordered"), cfg.Order != weir.OrderNone)
}

func outageIsWaitedOut(t *testing.T, f *fixture) {
	msgs, published := testkit.Events(30, 5)
	f.fill(t, 2, msgs...)
	var over atomic.Bool
	recorder := history.NewRecorder()
	cfg := f.config(testkit.Record(recorder, func(context.Context, *weir.Message) error {
		return map[bool]error{false: errors.New("the database is away")}[over.Load()]
	}))
	cfg.Attempts = 2
	cfg.Backoff = time.Millisecond
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the outage to be seen", func() bool { return m.Log.Has("outage: nothing succeeds") })
	over.Store(true)
	testkit.Wait(t, "every message", func() bool { return recorder.Done()+m.DeadLetters() == len(msgs) })
	if m.DeadLetters() > 10 {
		t.Errorf("the outage cost %d dead letters", m.DeadLetters())
	} else if h := (history.History{Published: published, Attempts: recorder.Attempts()}); m.DeadLetters() == 0 {
		testkit.Must(t, h.NoLoss(), h.KeyOrder())
	}
}
