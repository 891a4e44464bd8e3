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

	"github.com/weir/weir/admin"
)

// serveAdmin does nothing without an address. The dashboard may be nil.
func serveAdmin(address string, cfg admin.Config, b *board, log *slog.Logger, metrics ...func(prometheus.Registerer) error) (stop func(), err error) {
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
	if cfg.Metrics = registry; b != nil {
		cfg.Dashboard = b
	}
	at, stop, err := serve("--admin", address, admin.Handler(cfg), log)
	if err != nil {
		return nil, err
	}
	if log.Info("serving the admin pages", "address", at.String()); b != nil {
		log.Info("serving the dashboard", "link", b.link(at))
	}
	return stop, nil
}

func serve(flag, address string, handler http.Handler, log *slog.Logger) (at *net.TCPAddr, stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w; give a free HOST:PORT, such as localhost:9464", flag, err)
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin pages have stopped", "error", err)
		}
	}()
	return listener.Addr().(*net.TCPAddr), func() {
		_ = server.Close()
		<-done
	}, nil
}
