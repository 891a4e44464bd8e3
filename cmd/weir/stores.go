package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/store"
)

// stores are what "weir run" has opened beside the broker.
type stores struct {
	dedupe  dedupe.Store
	where   string // its URL, with no secret
	closers []io.Closer
	metrics []func(prometheus.Registerer) error
}

func (s *stores) close() {
	for _, c := range s.closers {
		_ = c.Close()
	}
}

func (s *stores) check(ctx context.Context) error {
	if s.dedupe == nil {
		return nil
	}
	if err := s.dedupe.Check(ctx); err != nil {
		return fmt.Errorf("--dedupe %s: %w", s.where, err)
	}
	return nil
}

func (r *runFlags) leaseName() string { return cmp.Or(r.lease.name, r.cfg.Group) }

func (r *runFlags) addLease(s *stores, log *slog.Logger) error {
	if r.lease.url == "" {
		if r.lease.name != "" || r.lease.ttl != 0 {
			return errors.New("--name and --ttl need --lease")
		}
		return nil
	}
	if r.lease.name == "" {
		r.lease.name = r.leaseName()
		if err := lease.CheckName(r.lease.name); err != nil {
			return fmt.Errorf("the lease needs a --name, since the group's %w", err)
		}
	}
	candidate, store, err := r.lease.open(log)
	if err != nil {
		return err
	}
	r.cfg.Lease, s.closers = candidate, append(s.closers, store)
	s.metrics = append(s.metrics, func(reg prometheus.Registerer) error { return admin.RegisterLease(reg, candidate) })
	return nil
}

func (r *runFlags) addDedupe(s *stores, log *slog.Logger) error {
	if r.dedupeURL == "" {
		if r.retention != 0 {
			return errors.New("--dedupe-retention needs --dedupe")
		}
		return nil
	}
	if id := r.flags.Lookup("id").Value.String(); id != "" && id == r.flags.Lookup("key").Value.String() {
		log.Warn("--id and --key name the same field, so --dedupe skips every message of a key but its first; if a key has several, give --id a field that each has for itself", "field", id)
	}
	marks, closer, err := store.OpenDedupe(r.dedupeURL, log)
	if err != nil {
		return fmt.Errorf("--dedupe: %w", err)
	}
	s.dedupe, s.where, s.closers = marks, brokerurl.Describe(r.dedupeURL), append(s.closers, closer)
	cfg := dedupe.Config{Store: marks, Group: r.cfg.Group, Retention: r.retention, Logger: log}
	if r.cfg.ID != nil {
		// The Consumer has taken the field already. This says that it is a business key.
		cfg.ID = func(m *weir.Message) ([]byte, error) { return []byte(m.ID), nil }
	}
	filter, err := dedupe.New(cfg)
	if err != nil {
		return err
	}
	wrap := func(one *weir.Handler, batch *weir.BatchHandler) {
		if *one != nil {
			*one = filter.Wrap(*one)
		} else {
			*batch = filter.WrapBatch(*batch)
		}
	}
	if wrap(&r.cfg.Handler, &r.cfg.BatchHandler); r.cfg.Canary != nil {
		wrap(&r.cfg.Canary.Handler, &r.cfg.Canary.BatchHandler)
	}
	s.metrics = append(s.metrics, func(reg prometheus.Registerer) error { return admin.RegisterDuplicates(reg, cfg.Group, filter) })
	return nil
}
