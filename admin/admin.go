// Package admin serves a member's health and its Prometheus metrics.
package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/weir/weir"
)

// checkTimeout is below Kubernetes' default timeout for a probe.
const checkTimeout = 900 * time.Millisecond

// Config describes the admin pages.
type Config struct {
	// Consumer may be nil, in a process that only holds a lease. One that has several
	// puts them in Consumers, and is healthy and ready only while they all are.
	Consumer  *weir.Consumer
	Consumers []*weir.Consumer

	// Metrics is what /metrics serves. Nil leaves that page out.
	Metrics prometheus.Gatherer

	// Check, if set, must also pass for the member to be ready. It is for what
	// the handler needs.
	Check func(context.Context) error

	// Dashboard, from package dashboard, gets all other requests. It may be nil.
	Dashboard http.Handler
}

// Handler serves /healthz, /readyz and /metrics, which need no token, and the dashboard. Behind
// http.StripPrefix it can be mounted under any path.
func Handler(cfg Config) http.Handler {
	mux := http.NewServeMux()
	all := func(ask func(*weir.Consumer) error) error {
		var errs []error
		if cfg.Consumer != nil {
			errs = append(errs, ask(cfg.Consumer))
		}
		for _, c := range cfg.Consumers {
			errs = append(errs, ask(c))
		}
		return errors.Join(errs...)
	}
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { answer(w, all((*weir.Consumer).Healthy)) })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		err := all((*weir.Consumer).Ready)
		if cfg.Check != nil {
			ctx, cancel := context.WithTimeout(r.Context(), checkTimeout)
			defer cancel()
			err = errors.Join(err, cfg.Check(ctx))
		}
		answer(w, err)
	})
	if cfg.Metrics != nil {
		mux.Handle("GET /metrics", promhttp.HandlerFor(cfg.Metrics, promhttp.HandlerOpts{}))
	}
	if cfg.Dashboard != nil {
		mux.Handle("/", cfg.Dashboard)
	}
	return mux
}

// answer writes "ok", or the error with the status 503.
func answer(w http.ResponseWriter, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	_, _ = fmt.Fprintln(w, "ok")
}
