package engine_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// waitBehindFlood returns how long one tenant's message waits behind another's 20,000.
func waitBehindFlood(t *testing.T, tenant weir.Field, buffer int) (wait time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		msgs, published := testkit.Events(2000, 10)
		msgs = append(msgs, testkit.Event("small", 0))
		published["small"] = 1
		for i := range msgs {
			msgs[i].Headers = []broker.Header{{Name: "tenant", Value: fmt.Append(nil, i == len(msgs)-1)}}
		}
		_, cfg := setup(t, msgs...)
		recorder := history.NewRecorder()
		cfg.Tenant = tenant
		cfg.Concurrency = 8
		cfg.MaxBufferedMessages = buffer
		cfg.Handler = testkit.Record(recorder, func(_ context.Context, m *weir.Message) error {
			if string(m.Key) == "small" {
				wait = time.Since(m.Time)
			}
			time.Sleep(50 * time.Millisecond)
			return nil
		})
		m := testkit.Start(t, cfg)
		pass(140 * time.Second) // the work takes 125 s
		h := history.History{Published: published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
		testkit.Equal(t, "left at the end", m.Sum(), weir.ClaimStats{})
	})
	return wait
}

func TestATenantsFloodDelaysNoOther(t *testing.T) {
	without := waitBehindFlood(t, nil, 0)
	for _, buffer := range []int{0, 4000} {
		if with := waitBehindFlood(t, weir.HeaderField("tenant"), buffer); with > without/10 {
			t.Errorf("with MaxBufferedMessages %d the message waits for %v, and without tenants for %v", buffer, with, without)
		}
	}
}

func TestAThrottledMemberProbesSparinglyAndGoesOnSoon(t *testing.T) {
	for _, retryAfter := range []time.Duration{2 * time.Second, time.Minute, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			msgs, published := testkit.Events(200, 5)
			b, cfg := setup(t, msgs...)
			recorder := history.NewRecorder()
			var letIn atomic.Bool
			cfg.Handler = testkit.Record(recorder, func(context.Context, *weir.Message) error {
				time.Sleep(10 * time.Millisecond)
				if letIn.Load() {
					return nil
				}
				return weir.Throttled(retryAfter)
			})
			m := testkit.Start(t, cfg)
			pass(time.Minute)
			before := len(recorder.Attempts())
			pass(4 * time.Minute)
			interval := min(retryAfter, 10*time.Second)
			if probes := len(recorder.Attempts()) - before; probes > int(4*time.Minute/interval)+1 {
				t.Errorf("after Retry-After %v there are %d probes in 4 minutes", retryAfter, probes)
			}
			stats := m.Stats().Topics[0]
			testkit.Equal(t, "throttled, and an outage", [2]bool{stats.Throttled, stats.Outage}, [2]bool{true, false})

			letIn.Store(true)
			pass(interval + 3*time.Second)
			h := history.History{Published: published, Attempts: recorder.Attempts()}
			if err := h.NoLoss(); err != nil {
				t.Errorf("after Retry-After %v: %v", retryAfter, err)
			}
			testkit.Must(t, h.KeyOrder())
			testkit.Equal(t, "dead letters", len(b.Messages(dlq)), 0)
		})
	}
}
