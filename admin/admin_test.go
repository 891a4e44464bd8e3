package admin_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/lease"
)

func TestPages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := memory.New("t")
		msgs, _ := testkit.Events(3, 2)
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		metrics := admin.NewMetrics()
		m := testkit.Start(t, weir.Config{
			Broker: b, Topics: []string{"t"}, Group: "g", OnAttempt: metrics.Observe,
			Handler: func(_ context.Context, m *weir.Message) error {
				// A postponement lowers the concurrency, so it comes when the others are done.
				if time.Sleep(2 * time.Second); string(m.Key) == "k1" {
					time.Sleep(3 * time.Second)
				}
				return map[string]error{"k1": weir.Postpone(time.Hour), "k2": weir.Permanent(errors.New("no"))}[string(m.Key)]
			},
		})
		registry := prometheus.NewPedanticRegistry()
		testkit.Must(t, metrics.Register(registry, m.Consumer))
		var checkErr error
		pages := admin.Handler(admin.Config{Consumer: m.Consumer, Metrics: registry, Check: func(context.Context) error { return checkErr }})
		get := func(path string) string {
			w := httptest.NewRecorder()
			pages.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
			return fmt.Sprint(w.Code, " ", w.Body)
		}

		time.Sleep(time.Minute)
		testkit.Contains(t, get("/metrics"),
			`weir_backlog_messages{group="g",partition="0",topic="t"} 2`,
			`weir_oldest_unfinished_age_seconds{group="g",partition="0",topic="t"} 60`,
			`weir_attempts_total{group="g",outcome="done",topic="t"} 2`,
			`weir_attempts_total{group="g",outcome="postponed",topic="t"} 1`,
			`weir_dead_letters_total{group="g",reason="permanent",topic="t"} 2`,
			`weir_handler_duration_seconds_sum{group="g",topic="t"} 13`,
			`weir_end_to_end_duration_seconds_sum{group="g",topic="t"} 6`,
			`weir_parked_keys{group="g",partition="0",topic="t"} 1`,
			`weir_parked_messages{group="g",partition="0",topic="t"} 2`,
			`weir_parked_waiting_messages{group="g",partition="0",topic="t"} 2`,
			`weir_parked_next_retry_timestamp_seconds{group="g",partition="0",topic="t"} 9.46688405e+08`, // an hour after its attempt
			`weir_stalled_seconds{group="g",partition="0",topic="t"} 0`,
			`weir_group_backlog_messages{group="g",topic="t"} 2`, `weir_group_runnable_messages{group="g",topic="t"} 0`,
			`weir_rebalances_total{group="g"} 1`, `weir_ready{group="g"} 1`)
		testkit.Equal(t, "ready", get("/readyz"), "200 ok\n")
		checkErr = errors.New("the handler is away")
		testkit.Equal(t, "without a handler", get("/readyz"), "503 the handler is away\n")
		testkit.Equal(t, "healthy", get("/healthz"), "200 ok\n")
	})
}

func TestMetricsOfParkingInTrouble(t *testing.T) {
	const claim, topic = `{group="g",partition="0",topic="t"}`, `{group="g",topic="t"}`
	for name, c := range map[string]struct {
		keys            int
		answer, refusal error
		deletesLog      bool
		want            []string
	}{
		"throttled": {keys: 50, answer: weir.Throttled(time.Second), want: []string{"weir_throttled" + topic + " 1", "weir_outage" + topic + " 0"}},
		"refused":   {keys: 1, refusal: errors.New("no space"), want: []string{"weir_parking_failing" + claim + " 1", "weir_parking_denied" + topic + " 0"}},
		"denied":    {keys: 1, refusal: broker.ErrDenied, want: []string{"weir_parking_failing" + claim + " 0", "weir_parking_denied" + topic + " 1"}},
		"deleted":   {keys: 1, deletesLog: true, want: []string{"weir_parked_damaged_keys" + claim + " 1"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := memory.New("t")
				msgs, _ := testkit.Events(c.keys, 2)
				testkit.Must(t, b.Publish(t.Context(), "t", msgs))
				b.FailPublishes(func(string) error { return c.refusal })
				start := time.Now()
				m := testkit.Start(t, weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Handler: func(context.Context, *weir.Message) error {
					if c.deletesLog && time.Since(start) >= time.Minute {
						return nil
					}
					return cmp.Or(c.answer, weir.Postpone(time.Minute))
				}})
				time.Sleep(10 * time.Second)
				if c.deletesLog {
					b.DeleteParked("g", "t")
					time.Sleep(3 * time.Minute)
				}
				registry := prometheus.NewPedanticRegistry()
				testkit.Must(t, admin.NewMetrics().Register(registry, m.Consumer))
				w := httptest.NewRecorder()
				admin.Handler(admin.Config{Metrics: registry}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
				testkit.Contains(t, w.Body.String(), c.want...)
			})
		})
	}
}

type counts struct{}

func (counts) Refusals() int64   { return 2 }
func (counts) Duplicates() int64 { return 3 }

func TestGuardMetrics(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		l, err := lease.New(lease.Config{Name: "n", Logger: slog.New(slog.DiscardHandler), Store: testkit.NewLeases().Client(func(_ context.Context, call func()) error {
			if time.Since(start) > 0 {
				return errors.New("away")
			}
			call()
			return nil
		})})
		testkit.Must(t, err)
		registry := prometheus.NewPedanticRegistry()
		testkit.Must(t, admin.RegisterLease(registry, l), admin.RegisterFence(registry, "n", counts{}), admin.RegisterDuplicates(registry, "g", counts{}))
		page := func() string {
			w := httptest.NewRecorder()
			admin.Handler(admin.Config{Metrics: registry}).ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			return w.Body.String()
		}

		term, err := l.Campaign(t.Context())
		testkit.Must(t, err)
		testkit.Contains(t, page(), `weir_lease_leader{lease="n"} 1`, `weir_lease_token{lease="n"} 1`, `weir_lease_terms_total{lease="n"} 1`,
			`weir_fence_refusals_total{fence="n"} 2`, `weir_duplicates_skipped_total{group="g"} 3`)
		time.Sleep(2100 * time.Millisecond)
		term.Resign()
		testkit.Contains(t, page(), `weir_lease_leader{lease="n"} 0`, `weir_lease_failed_renewals_total{lease="n"} 1`)
	})
}

func TestConsumersShareARegistryAndAMux(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, registry := memory.New("t", "u", "v"), prometheus.NewPedanticRegistry()
		cfg := admin.Config{Metrics: registry}
		for _, sub := range [][2]string{{"g", "t"}, {"h", "t"}, {"g", "u"}, {"g", "v"}, {"i", "missing"}} {
			metrics := admin.NewMetrics()
			m := testkit.Start(t, weir.Config{Broker: b, Group: sub[0], Topics: sub[1:], Handler: testkit.Succeed, OnAttempt: metrics.Observe})
			testkit.Must(t, metrics.Register(registry, m.Consumer))
			cfg.Consumers = append(cfg.Consumers, m.Consumer)
		}
		testkit.Contains(t, fmt.Sprint(admin.NewMetrics().Register(registry, cfg.Consumers[0])), "duplicate")
		testkit.Must(t, b.Publish(t.Context(), "t", []weir.Message{{}}), b.Publish(t.Context(), "u", []weir.Message{{}, {}}))
		time.Sleep(time.Minute)

		mux := http.NewServeMux()
		mux.Handle("/ops/weir/", http.StripPrefix("/ops/weir", admin.Handler(cfg)))
		get := func(path string) string {
			w := httptest.NewRecorder()
			mux.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/ops/weir"+path, nil))
			return fmt.Sprint(w.Code, " ", w.Body)
		}
		testkit.Contains(t, get("/metrics"), "200 ",
			`weir_attempts_total{group="g",outcome="done",topic="t"} 1`, `weir_attempts_total{group="h",outcome="done",topic="t"} 1`,
			`weir_handler_duration_seconds_count{consumer="2",group="g",topic="u"} 2`, `weir_ready{consumer="3",group="g"} 1`)
		testkit.Contains(t, get("/readyz"), "503", `"missing"`)
	})
	global, err := prometheus.DefaultGatherer.Gather()
	testkit.Must(t, err)
	testkit.Equal(t, "weir in the default registry", strings.Contains(fmt.Sprint(global), "weir_"), false)
}
