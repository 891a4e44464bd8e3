package engine_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/engine/late"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// awaitReply stands for a call to a service that answers after took, from a handler that waits for a late reply.
func awaitReply(ctx context.Context, took time.Duration) error {
	ctx, cancel := late.Extend(ctx, 5*time.Minute)
	defer cancel()
	select {
	case <-time.After(took):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// asBatchHandler runs handle on each message of a batch.
func asBatchHandler(handle weir.Handler) weir.BatchHandler {
	return func(ctx context.Context, batch []*weir.Message) error {
		failures := weir.BatchError{}
		for i, m := range batch {
			failures[i] = handle(ctx, m)
		}
		return failures
	}
}

func TestJobPastItsTimeoutFreesItsWorkerAndKeepsItsKey(t *testing.T) {
	for _, batchSize := range []int{0, 2} {
		synctest.Test(t, func(t *testing.T) {
			msgs, published := testkit.Events(4, 2)
			_, cfg := setup(t, msgs...)
			recorder := history.NewRecorder()
			handle := testkit.Record(recorder, func(ctx context.Context, m *weir.Message) error {
				if testkit.Parse(m.Value) == (history.Message{Key: "k0"}) {
					return awaitReply(ctx, 45*time.Second)
				}
				return nil
			})
			cfg.Concurrency, cfg.BatchSize = 1, batchSize
			if batchSize > 0 {
				cfg.BatchHandler = asBatchHandler(handle)
			} else {
				cfg.Handler = handle
			}
			m := testkit.Start(t, cfg)

			pass(40 * time.Second)
			testkit.Equal(t, "k3 is done while k0 runs", recorder.Succeeded(history.Message{Key: "k3", Seq: 1}), true)
			testkit.Must(t, m.Healthy())
			pass(10 * time.Second)
			h := history.History{Published: published, Attempts: recorder.Attempts()}
			testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
			testkit.Equal(t, "done", m.Count(weir.OutcomeDone), len(msgs))
			testkit.Equal(t, "reported as stuck", m.Log.Has("ignores its timeout"), false)
		})
	}
}

func TestJobsPastTheirTimeoutAreBounded(t *testing.T) {
	for name, c := range map[string]struct {
		concurrency, want int
		waitsForReply     bool
	}{
		"one worker never runs two handlers": {concurrency: 1, want: 1},
		"handlers that ignore their context": {concurrency: 4, want: 7},
		"handlers that wait for a reply":     {concurrency: 40, want: 104, waitsForReply: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				msgs, _ := testkit.Events(500, 1)
				_, cfg := setup(t, msgs...)
				release := make(chan struct{})
				defer close(release)
				var calls atomic.Int64
				cfg.Concurrency = c.concurrency
				cfg.Handler = func(ctx context.Context, _ *weir.Message) error {
					calls.Add(1)
					if c.waitsForReply {
						return awaitReply(ctx, time.Hour)
					}
					<-release
					return nil
				}
				testkit.Start(t, cfg)
				pass(5 * time.Minute)
				testkit.Equal(t, "handlers at once", int(calls.Load()), c.want)
			})
		})
	}
}

func TestWaitForALateReplyEnds(t *testing.T) {
	for name, c := range map[string]struct {
		event func(*testing.T, *memory.Broker, *testkit.Member)
		want  time.Duration
	}{
		"by itself":      {func(*testing.T, *memory.Broker, *testkit.Member) {}, 330 * time.Second},
		"with the claim": {func(_ *testing.T, b *memory.Broker, _ *testkit.Member) { b.LoseClaims() }, time.Minute},
		"with the drain": {func(_ *testing.T, _ *memory.Broker, m *testkit.Member) { m.Stop() }, time.Minute + weir.DefaultDrainTimeout},
		"at a skip": {func(t *testing.T, b *memory.Broker, m *testkit.Member) {
			_, err := fleet.Send(t.Context(), b.Control("g", ""), fleet.Command{Member: m.Stats().Fleet.ID, Skip: 1})
			testkit.Must(t, err)
		}, time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b, cfg := setup(t, testkit.Event("a", 0))
				start := time.Now()
				var firstEnd atomic.Int64
				cfg.Handler = func(ctx context.Context, _ *weir.Message) error {
					err := awaitReply(ctx, time.Hour)
					firstEnd.CompareAndSwap(0, int64(time.Since(start)))
					return err
				}
				m := testkit.Start(t, cfg)
				pass(time.Minute)
				c.event(t, b, m)
				pass(5 * time.Minute)
				testkit.Equal(t, "the end of the wait", time.Duration(firstEnd.Load()).Truncate(time.Second), c.want)
			})
		})
	}
}

func TestDrainFollowsTheTimeout(t *testing.T) {
	for name, c := range map[string]struct {
		timeout, drain, job time.Duration
		finishes            bool
	}{
		"by default":            {job: 29 * time.Second, finishes: true},
		"with a long timeout":   {timeout: 2 * time.Minute, job: 119 * time.Second, finishes: true},
		"unless a drain is set": {timeout: 2 * time.Minute, drain: time.Minute, job: 119 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, cfg := setup(t, testkit.Event("a", 0))
				cfg.Timeout, cfg.DrainTimeout, cfg.Handler = c.timeout, c.drain, takes(c.job)
				m := testkit.Start(t, cfg)
				testkit.Wait(t, "the job to start", func() bool { return m.Sum().Running == 1 })
				m.Stop()
				testkit.Equal(t, "the job has finished", m.Count(weir.OutcomeDone) == 1, c.finishes)
			})
		})
	}
}
