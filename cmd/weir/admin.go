package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/pflag"

	"github.com/weir/weir/admin"
)

func addAdminFlag(flags *pflag.FlagSet, address *string) {
	define(flags, address, parseAddress, "admin", "address", "", "serve /metrics, /healthz and /readyz on HOST:PORT")
}

// serveAdmin does nothing without an address.
func serveAdmin(address string, cfg admin.Config, log *slog.Logger, metrics ...func(prometheus.Registerer) error) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, register := range metrics {
		if err := register(registry); err != nil {
			return nil, failed(err)
		}
	}
	cfg.Metrics = registry

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--admin: %w; give a free HOST:PORT, such as localhost:9464", err)
	}
	server := &http.Server{Handler: admin.Handler(cfg), ReadHeaderTimeout: 10 * time.Second}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin pages have stopped", "error", err)
		}
	}()
	log.Info("serving the admin pages", "address", listener.Addr().String())
	return func() {
		_ = server.Close()
		<-done
	}, nil
}
