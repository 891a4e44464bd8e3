package daemon

import (
	"context"
	"errors"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/outbox"
	"github.com/weir/weir/store"
)

// A relay publishes an outbox, and owns its connections. The zero relay does nothing.
type relay struct {
	*outbox.Relay
	name   string // the database's URL, without its login
	db     *store.SQL
	broker broker.Broker
}

// open checks the settings and builds the relay. own is the brokers that the process names otherwise.
func (r *relay) open(settings *config.Outbox, log *slog.Logger, own ...config.Broker) error {
	destination, err := settings.Destination(own...)
	if err != nil {
		return err
	}
	if r.broker, err = destination.Open(); err != nil {
		return err
	}
	if err := r.openDB(settings); err != nil {
		return err
	}
	r.Relay, err = outbox.NewRelay(outbox.Config{DB: r.db, Broker: r.broker, Logger: log.With("outbox", r.name)})
	return err
}

func (r *relay) openDB(settings *config.Outbox) (err error) {
	r.name = brokerurl.Describe(settings.URL)
	r.db, err = settings.OpenDB()
	return err
}

func (r *relay) registerMetrics(reg prometheus.Registerer) error {
	return admin.RegisterRelay(reg, r.name, r.Relay)
}

func (r *relay) close() {
	if r.broker != nil {
		_ = r.broker.Close()
	}
	if r.db != nil {
		_ = r.db.Pool.Close()
	}
}

// openRelay builds the relay that runs beside the subscriptions, if there is one.
func (d *Daemon) openRelay(cfg *config.Run) error {
	if cfg.Outbox.URL == "" {
		if cfg.Outbox.BrokerURL != "" {
			return errors.New("--outbox-broker needs --outbox, the database that has the events")
		}
		return nil
	}
	var own []config.Broker
	for _, s := range cfg.Subscriptions {
		own = append(own, s.Broker)
	}
	return d.relay.open(&cfg.Outbox, d.log, own...)
}

// runRelay publishes until ctx ends, which is once the subscriptions have drained.
func (d *Daemon) runRelay(ctx context.Context) error {
	if d.relay.Relay == nil {
		return nil
	}
	return d.relay.Run(ctx)
}

// A RelayProcess is the process behind "weir relay".
type RelayProcess struct {
	relay   relay
	monitor *outbox.Monitor // in place of a relay, with --metrics-only
	admin   *Server         // nil without --admin
}

// OpenRelay checks the settings, and starts to serve the admin pages. It publishes nothing yet.
func OpenRelay(cfg *config.Relay, log *slog.Logger) (*RelayProcess, error) {
	p := &RelayProcess{}
	if err := p.open(cfg, log); err != nil {
		p.Close()
		return nil, err
	}
	return p, nil
}

func (p *RelayProcess) open(cfg *config.Relay, log *slog.Logger) (err error) {
	if cfg.MetricsOnly {
		return p.openMonitor(cfg, log)
	}
	if err := p.relay.open(&cfg.Outbox, log, cfg.Broker); err != nil || cfg.Admin == "" {
		return err
	}
	pages := admin.Config{Check: func(context.Context) error { return p.relay.Ready() }}
	p.admin, err = ServeAdmin(cfg.Admin, pages, log, p.relay.registerMetrics)
	return err
}

func (p *RelayProcess) openMonitor(cfg *config.Relay, log *slog.Logger) (err error) {
	if err := p.relay.openDB(&cfg.Outbox); err != nil {
		return err
	}
	p.monitor = outbox.NewMonitor(p.relay.db, log.With("outbox", p.relay.name))
	pages := admin.Config{Check: func(context.Context) error {
		_, err := p.monitor.State()
		return err
	}}
	p.admin, err = ServeAdmin(cfg.Admin, pages, log, func(reg prometheus.Registerer) error { return admin.RegisterOutbox(reg, p.relay.name, p.monitor) })
	return err
}

// Run works until ctx ends.
func (p *RelayProcess) Run(ctx context.Context) error {
	if p.monitor != nil {
		p.monitor.Run(ctx)
		return nil
	}
	pacing, stopPacing := context.WithCancel(ctx)
	defer stopPacing()
	paceCollector(pacing, 0)
	return p.relay.Run(ctx)
}

// Close stops the admin pages, and closes the broker and the database.
func (p *RelayProcess) Close() {
	if p.admin != nil {
		p.admin.Close()
	}
	p.relay.close()
}
