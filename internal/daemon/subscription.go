package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/config"
)

// A subscription is a Consumer, with its settings and all that has been opened for it.
type subscription struct {
	*config.Subscription
	log      *slog.Logger
	consumer *weir.Consumer

	inbox       *inbox.Remote // nil without --inbox
	dedupeStore dedupe.Store  // nil without --dedupe
	stores      []io.Closer
	metrics     []RegisterFunc
	stopTracing func()
}

func newSubscription(settings *config.Subscription, log *slog.Logger) *subscription {
	if settings.Name != "" {
		log = log.With("subscription", settings.Name)
	}
	return &subscription{Subscription: settings, log: log}
}

// open builds the Consumer, and connects to nothing. Without withMetrics, attempts are not measured.
// The subscription must be closed even if it fails.
func (s *subscription) open(ctx context.Context, opts Options, withMetrics bool) (err error) {
	if withMetrics {
		metrics := admin.NewMetrics()
		s.Consumer.OnAttempt = metrics.Observe
		s.metrics = append(s.metrics, func(reg prometheus.Registerer) error { return metrics.Register(reg, s.consumer) })
	}
	if err := s.Resolve(s.log, opts.Stdout, opts.Stderr); err != nil {
		return err
	}
	if err := errors.Join(s.addLease(), s.addInbox(), s.addDedupe()); err != nil {
		return err
	}
	if s.stopTracing, err = addTracing(ctx, s.OTLP, &s.Consumer, s.log); err != nil {
		return fmt.Errorf("--otlp: %w", err)
	}
	s.consumer, err = weir.New(s.Consumer)
	return err
}

func (s *subscription) close() {
	if s.stopTracing != nil {
		s.stopTracing()
	}
	for _, store := range s.stores {
		_ = store.Close() // The work is over, so a failure changes nothing.
	}
	s.Close()
}

// registerMetrics registers the subscription's metrics, with its name as a label if it has one.
func (s *subscription) registerMetrics(reg prometheus.Registerer) (err error) {
	if s.Name != "" {
		reg = prometheus.WrapRegistererWith(prometheus.Labels{"subscription": s.Name}, reg)
	}
	for _, register := range s.metrics {
		err = errors.Join(err, register(reg))
	}
	return err
}

// checkReady fails while the handler, the inbox or the dedupe store cannot be reached.
func (s *subscription) checkReady(ctx context.Context) error {
	return s.WrapError(errors.Join(s.CheckHandler(ctx), s.checkInbox(ctx), s.checkDedupeStore(ctx)))
}

// run waits for the inbox and the dedupe store, and then consumes until ctx ends.
func (s *subscription) run(ctx context.Context) error {
	if err := s.waitFor(ctx, "the inbox's database", s.checkInbox); err != nil || ctx.Err() != nil {
		return err
	}
	if err := s.waitFor(ctx, "the store for dedupe", s.checkDedupeStore); err != nil || ctx.Err() != nil {
		return err
	}
	// The Consumer does not wait for the handler. This only logs one that is away at the start, even if no message comes.
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { _ = s.waitFor(watching, "the handler", s.CheckHandler) })
	if s.inbox != nil {
		watcher.Go(func() { s.inbox.Prune(watching) })
	}
	defer watcher.Wait()
	defer stopWatching()
	return s.consumer.Run(ctx)
}

const (
	checkTimeout  = 5 * time.Second
	checkInterval = time.Second
)

// waitFor repeats check until it passes or ctx ends, and logs the start and the end of a wait.
// It returns an error only if waiting cannot help, as when a store refuses the login.
func (s *subscription) waitFor(ctx context.Context, what string, check func(context.Context) error) error {
	waiting := false
	for {
		checking, cancel := context.WithTimeout(ctx, checkTimeout)
		err := check(checking)
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil:
			if waiting {
				s.log.Info(what + " is there")
			}
			return nil
		case errors.Is(err, dedupe.ErrRefused):
			return err
		case !waiting:
			s.log.Warn("waiting for "+what, "cause", err)
			waiting = true
		}
		pause.For(ctx, checkInterval)
	}
}
