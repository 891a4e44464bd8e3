package daemon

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
	"github.com/weir/weir/dashboard"
)

// A RegisterFunc adds some metrics to a registry.
type RegisterFunc func(prometheus.Registerer) error

// A Server serves the admin pages until it is closed.
type Server struct {
	address *net.TCPAddr
	http    *http.Server
	serving sync.WaitGroup
}

// listen serves pages on an address. flag is the one that gave the address, for the error.
func listen(flag, address string, pages admin.Config, log *slog.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; give a free HOST:PORT, such as localhost:9464", flag, err)
	}
	s := &Server{
		address: listener.Addr().(*net.TCPAddr),
		http:    &http.Server{Handler: admin.Handler(pages), ReadHeaderTimeout: 10 * time.Second},
	}
	s.serving.Go(func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin pages have stopped", "error", err)
		}
	})
	return s, nil
}

// Close closes the listener and its connections.
func (s *Server) Close() {
	_ = s.http.Close() // It reports only a listener that had failed already.
	s.serving.Wait()
}

// ServeAdmin serves the pages of --admin, with the metrics of the process beside the given ones.
func ServeAdmin(address string, pages admin.Config, log *slog.Logger, metrics ...RegisterFunc) (*Server, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	for _, register := range metrics {
		if err := register(registry); err != nil {
			return nil, err
		}
	}
	pages.Metrics = registry
	server, err := listen("--admin", address, pages, log)
	if err != nil {
		return nil, err
	}
	log.Info("serving the admin pages", "address", server.address.String())
	return server, nil
}

// serveAdmin serves the pages of all subscriptions on one address. A named subscription has its dashboard at /NAME/.
func (d *Daemon) serveAdmin(address string, token Token) (err error) {
	dashboards := http.NewServeMux()
	pages := admin.Config{Dashboard: dashboards, Check: d.checkReady}
	var metrics []RegisterFunc
	for _, s := range d.subscriptions {
		c := &s.Consumer
		board, err := newDashboard(dashboard.Config{Broker: c.Broker, Group: c.Group, Topics: c.Topics, TopicPattern: c.TopicPattern, DeadLetter: c.DeadLetter, Decoder: c.Decoder}, token, s.log.With("group", c.Group))
		if err != nil {
			return err
		}
		d.dashboards = append(d.dashboards, board)
		dashboards.Handle(s.dashboardPath()+"/", http.StripPrefix(s.dashboardPath(), board))
		pages.Consumers = append(pages.Consumers, s.consumer)
		metrics = append(metrics, s.registerMetrics)
	}
	if d.relay.Relay != nil {
		metrics = append(metrics, d.relay.registerMetrics)
	}
	if d.admin, err = ServeAdmin(address, pages, d.log, metrics...); err != nil {
		return err
	}
	if token.isLocked() {
		d.log.Info(lockedDashboard)
	}
	for _, s := range d.subscriptions {
		s.log.Info("serving the dashboard", "link", token.link(d.admin.address, s.dashboardPath()))
	}
	return nil
}

func (s *subscription) dashboardPath() string {
	if s.Name == "" {
		return ""
	}
	return "/" + s.Name
}

// checkReady checks all subscriptions at once, so that one slow handler does not use up the time of the others.
func (d *Daemon) checkReady(ctx context.Context) error {
	errs := make([]error, len(d.subscriptions))
	var checks sync.WaitGroup
	for i, s := range d.subscriptions {
		checks.Go(func() { errs[i] = s.checkReady(ctx) })
	}
	checks.Wait()
	return errors.Join(errs...)
}
