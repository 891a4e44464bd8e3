// Package daemon is the process behind "weir run". It makes a Consumer of each subscription, with its lease, dedupe store
// and traces, and runs them side by side. It also serves the admin pages and the dashboard, for other commands too.
package daemon

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/dashboard"
	"github.com/weir/weir/internal/base/child"
	"github.com/weir/weir/internal/config"
)

// A Daemon is the subscriptions of one process, and its admin pages.
type Daemon struct {
	log           *slog.Logger
	subscriptions []*subscription
	relay         relay
	admin         *Server // nil without --admin
	dashboards    []*dashboard.Dashboard
}

// Options are what a Daemon takes from its process.
type Options struct {
	// Stdout and Stderr get the output of handlers that are commands. Stderr also gets the log.
	Stdout, Stderr io.Writer

	// Token opens the dashboards.
	Token Token
}

// Open checks the settings, builds the Consumers and starts to serve the admin pages. It consumes nothing yet.
// Its error lists the mistakes of all subscriptions together.
func Open(ctx context.Context, cfg *config.Run, opts Options) (*Daemon, error) {
	d := &Daemon{log: cfg.Log.Logger(opts.Stderr)}
	if err := d.open(ctx, cfg, opts); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Daemon) open(ctx context.Context, cfg *config.Run, opts Options) error {
	hasAdmin := cfg.Admin != ""
	var errs []error
	for _, settings := range cfg.Subscriptions {
		s := newSubscription(settings, d.log)
		d.subscriptions = append(d.subscriptions, s)
		errs = append(errs, s.WrapError(s.open(ctx, opts, hasAdmin)))
		s.addWorkerMetrics()
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	if err := config.CheckConflicts(cfg.Subscriptions); err != nil {
		return err
	}
	if err := d.openRelay(cfg); err != nil {
		return err
	}
	if !hasAdmin {
		return nil
	}
	return d.serveAdmin(cfg.Admin, opts.Token)
}

// Run consumes until ctx ends, and then drains. If one subscription fails, the others drain too.
func (d *Daemon) Run(ctx context.Context) error {
	child.ReapOrphans()
	pacing, stopPacing := context.WithCancel(context.WithoutCancel(ctx)) // it lasts through the drain
	defer stopPacing()
	paceCollector(pacing, len(d.subscriptions))
	cancelNotice := context.AfterFunc(ctx, func() { d.log.Info("stopping; a second signal skips the drain") })
	defer cancelNotice()

	group, running := errgroup.WithContext(ctx)
	var consuming sync.WaitGroup
	for _, s := range d.subscriptions {
		consuming.Add(1)
		group.Go(func() error {
			defer consuming.Done()
			defer s.stopWorkers()
			s.startWorkers(running)
			return s.WrapError(s.run(running))
		})
	}
	// The relay lasts through the drain, in which handlers still add to the outbox.
	relaying, stopRelay := context.WithCancel(context.WithoutCancel(ctx))
	group.Go(func() error { return d.runRelay(relaying) })
	consuming.Wait()
	stopRelay()
	return group.Wait()
}

// Close stops the admin pages, and closes the brokers and stores.
func (d *Daemon) Close() {
	if d.admin != nil {
		d.admin.Close()
	}
	for _, board := range d.dashboards {
		board.Close()
	}
	d.relay.close()
	for _, s := range d.subscriptions {
		s.close()
	}
}
