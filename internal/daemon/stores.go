package daemon

import (
	"context"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/store"
)

// addLease has the Consumer work only while it holds the lease, if there is one.
func (s *subscription) addLease() error {
	if s.Lease.URL == "" {
		return nil
	}
	candidate, leaseStore, err := s.Lease.Open(s.log)
	if err != nil {
		return err
	}
	s.Consumer.Lease = candidate
	s.stores = append(s.stores, leaseStore)
	s.metrics = append(s.metrics, func(reg prometheus.Registerer) error { return admin.RegisterLease(reg, candidate) })
	return nil
}

// addDedupe wraps the handler and the canary in a filter that skips messages which are done, if there is a store for that.
func (s *subscription) addDedupe() error {
	if s.Dedupe.URL == "" {
		return nil
	}
	dedupeStore, closer, err := store.OpenDedupe(s.Dedupe.URL, s.log)
	if err != nil {
		return fmt.Errorf("--dedupe: %w", err)
	}
	s.dedupeStore = dedupeStore
	s.stores = append(s.stores, closer)

	cfg := dedupe.Config{Store: dedupeStore, Group: s.Consumer.Group, Retention: s.Dedupe.Retention, Logger: s.log}
	if s.Consumer.ID != nil {
		// The Consumer has put the field of --id into m.ID already. Setting ID tells the filter that it is a business key.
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
	wrap(&s.Consumer.Handler, &s.Consumer.BatchHandler)
	if canary := s.Consumer.Canary; canary != nil {
		wrap(&canary.Handler, &canary.BatchHandler)
	}
	s.metrics = append(s.metrics, func(reg prometheus.Registerer) error { return admin.RegisterDuplicates(reg, cfg.Group, filter) })
	return nil
}

func (s *subscription) checkDedupeStore(ctx context.Context) error {
	if s.dedupeStore == nil {
		return nil
	}
	if err := s.dedupeStore.Check(ctx); err != nil {
		return fmt.Errorf("--dedupe %s: %w", brokerurl.Describe(s.Dedupe.URL), err)
	}
	return nil
}
