package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/base/pause"
)

// A runner is one subscription of weir run, with all that it has opened.
type runner struct {
	*runFlags
	stores       stores
	log          *slog.Logger
	consumer     *weir.Consumer
	metrics      *admin.Metrics
	checkHandler func(context.Context) error
	stopTracing  func()
}

// openBroker does no I/O.
func (r *runFlags) openBroker() error {
	opts, bindErr := r.amqpOptions(r.flags.Lookup("key").Value.String())
	b, err := r.open(opts...)
	if err = errors.Join(bindErr, err); err != nil {
		return err
	}
	for _, name := range []string{"key", "id"} {
		if b.Traits().Name != "rabbitmq" && strings.EqualFold(r.flags.Lookup(name).Value.String(), broker.RoutingKey) {
			return fmt.Errorf("--%s routing-key is for RabbitMQ; a message on %s has none", name, b.Traits().Name)
		}
	}
	r.cfg.Broker, r.cfg.Topics = b, r.topics
	return nil
}

// prepare does no I/O. The member is to be closed even if it fails.
func (m *runner) prepare(cmd *cobra.Command, measured bool) (err error) {
	if m.cfg.Logger, m.metrics = m.log, admin.NewMetrics(); measured {
		m.cfg.OnAttempt = m.metrics.Observe
	}
	brokerErr := m.openBroker()
	m.checkHandler, err = m.setHandlers(cmd)
	if err := errors.Join(brokerErr, err, m.setHealth()); err != nil {
		return err
	}
	if m.cfg, err = m.cfg.Resolve(); err != nil {
		return inFlagTerms(err)
	}
	if err := errors.Join(m.addLease(&m.stores, m.log), m.addDedupe(&m.stores, m.log)); err != nil {
		return err
	}
	if m.stopTracing, err = addTracing(cmd.Context(), m.otlp, &m.cfg, m.log); err != nil {
		return fmt.Errorf("--otlp: %w", err)
	}
	m.consumer, err = weir.New(m.cfg)
	return err
}

func (m *runner) close() {
	if m.stopTracing != nil {
		m.stopTracing()
	}
	if m.stores.close(); m.cfg.Broker != nil {
		_ = m.cfg.Broker.Close()
	}
}

func (m *runner) register(reg prometheus.Registerer) error {
	if m.subscription != "" {
		reg = prometheus.WrapRegistererWith(prometheus.Labels{"subscription": m.subscription}, reg)
	}
	err := m.metrics.Register(reg, m.consumer)
	for _, register := range m.stores.metrics {
		err = errors.Join(err, register(reg))
	}
	return err
}

func (m *runner) ready(ctx context.Context) error {
	return m.explain(errors.Join(m.checkHandler(ctx), m.stores.check(ctx)))
}

func (m *runner) run(ctx context.Context) error {
	if err := await(ctx, "the store for dedupe", m.stores.check, m.log); err != nil || ctx.Err() != nil {
		return err
	}
	// A handler that is away at the start is reported even if no message comes.
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { _ = await(watching, "the handler", m.checkHandler, m.log) })
	defer watcher.Wait()
	defer stopWatching()
	return m.consumer.Run(ctx)
}

// await returns when check passes or ctx ends, and with an error that waiting cannot cure.
func await(ctx context.Context, what string, check func(context.Context) error, log *slog.Logger) error {
	for away := false; ; away = true {
		asking, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := check(asking)
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil && away:
			log.Info(what + " is there")
			return nil
		case err == nil, errors.Is(err, dedupe.ErrRefused):
			return err
		case !away:
			log.Warn("waiting for "+what, "cause", err)
		}
		pause.For(ctx, time.Second)
	}
}
