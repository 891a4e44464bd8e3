package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/internal/ops/status"
)

// serveMembers does nothing without an address. A named subscription has its dashboard at /NAME/.
func serveMembers(address string, token dashboardToken, members []*runner, log *slog.Logger) (stop func(), err error) {
	if address == "" {
		return func() {}, nil
	}
	pages := http.NewServeMux()
	cfg := admin.Config{Dashboard: pages, Check: func(ctx context.Context) error {
		errs := make([]error, len(members))
		var checks sync.WaitGroup
		for i, m := range members {
			checks.Go(func() { errs[i] = m.ready(ctx) })
		}
		checks.Wait()
		return errors.Join(errs...)
	}}
	var boards []board
	var metrics []func(prometheus.Registerer) error
	closeBoards := func() {
		for _, b := range boards {
			b.Close()
		}
	}
	for _, m := range members {
		b, err := newBoard(status.Target{Broker: m.cfg.Broker, Group: m.cfg.Group, Topics: m.cfg.Topics, DeadLetter: m.cfg.DeadLetter}, token, false)
		if err != nil {
			closeBoards()
			return nil, err
		}
		if m.subscription != "" {
			b.path = "/" + m.subscription
		}
		pages.Handle(b.path+"/", http.StripPrefix(b.path, b))
		boards, metrics, cfg.Consumers = append(boards, b), append(metrics, m.register), append(cfg.Consumers, m.consumer)
	}
	at, stopServing, err := serveAdmin(address, cfg, log, metrics...)
	if err != nil {
		closeBoards()
		return nil, err
	}
	if token.locked {
		log.Info(lockedDashboard)
	}
	for i, b := range boards {
		members[i].log.Info("serving the dashboard", "link", b.link(at))
	}
	return func() { stopServing(); closeBoards() }, nil
}

// serveAdmin does nothing without an address.
func serveAdmin(address string, cfg admin.Config, log *slog.Logger, metrics ...func(prometheus.Registerer) error) (at *net.TCPAddr, stop func(), err error) {
	if address == "" {
		return nil, func() {}, nil
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, register := range metrics {
		if err := register(registry); err != nil {
			return nil, nil, failed(err)
		}
	}
	cfg.Metrics = registry
	if at, stop, err = serve("--admin", address, admin.Handler(cfg), log); err == nil {
		log.Info("serving the admin pages", "address", at.String())
	}
	return at, stop, err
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
