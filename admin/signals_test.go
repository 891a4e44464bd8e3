package admin_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
)

// metricsAfterAMinute runs a Consumer of topic t and group g on five messages, and returns its metrics page.
func metricsAfterAMinute(t *testing.T, cfg weir.Config) string {
	b, metrics, registry := memory.New("t"), admin.NewMetrics(), prometheus.NewPedanticRegistry()
	msgs, _ := testkit.Events(5, 1)
	testkit.Must(t, b.Publish(t.Context(), "t", msgs))
	cfg.Broker, cfg.Topics, cfg.Group, cfg.OnAttempt = b, []string{"t"}, "g", metrics.Observe
	testkit.Must(t, metrics.Register(registry, testkit.Start(t, cfg).Consumer))
	time.Sleep(time.Minute)
	w := httptest.NewRecorder()
	admin.Handler(admin.Config{Metrics: registry}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return w.Body.String()
}

func TestEachBatchIsMeasuredOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := metricsAfterAMinute(t, weir.Config{BatchSize: 4, BatchWait: time.Second, BatchHandler: func(context.Context, []*weir.Message) error {
			time.Sleep(3 * time.Second)
			return nil
		}})
		testkit.Contains(t, page,
			`weir_batch_size_messages_count{group="g",topic="t"} 2`, `weir_batch_size_messages_sum{group="g",topic="t"} 5`,
			`weir_batch_size_messages_bucket{group="g",topic="t",le="1"} 1`, `weir_batch_duration_seconds_sum{group="g",topic="t"} 6`)
	})
}

func TestOutcomesAreCountedByVersion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		page := metricsAfterAMinute(t, weir.Config{AppVersion: "1.5", Handler: func(_ context.Context, m *weir.Message) error {
			return map[string]error{"k1": weir.Permanent(errors.New("no"))}[string(m.Key)]
		}})
		testkit.Contains(t, page,
			`weir_version_attempts_total{app_version="1.5",group="g",outcome="done",topic="t"} 4`,
			`weir_version_attempts_total{app_version="1.5",group="g",outcome="permanent",topic="t"} 1`,
			`weir_version_dead_letters_total{app_version="1.5",group="g",topic="t"} 1`,
			`weir_missed_heartbeats_total{group="g"} 0`, `weir_lost_claims_total{group="g",topic="t"} 0`, `weir_broken_connections_total{group="g"} 0`,
			`weir_clock_timestamp_seconds{group="g"} 9.4668486e+08`)
		testkit.Equal(t, "single messages have histograms of batches", strings.Contains(page, "weir_batch_"), false)
	})
}
