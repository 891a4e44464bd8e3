package daemon

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/inbox"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/store"
)

// inboxConnections keeps many members within a database's limit on connections. The handler has its own.
const inboxConnections = 4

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
	if s.Consumer.OnAttempt != nil {
		s.countRefusals(candidate.Stats().Name)
	}
	return nil
}

// fenceReports counts the attempts of which the handler has said that a fence refused their token.
type fenceReports struct{ count atomic.Int64 }

func (r *fenceReports) Refusals() int64 { return r.count.Load() }

// countRefusals adds the handler's reports to the metrics, as those of a fence with the lease's name.
func (s *subscription) countRefusals(name string) {
	var reports fenceReports
	observe := s.Consumer.OnAttempt
	s.Consumer.OnAttempt = func(a weir.Attempt) {
		if a.Err != nil && errors.Is(a.Err, lease.ErrStale) {
			reports.count.Add(1)
		}
		observe(a)
	}
	s.metrics = append(s.metrics, func(reg prometheus.Registerer) error { return admin.RegisterFence(reg, name, &reports) })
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

	cfg := dedupe.Config{Store: dedupeStore, Group: s.Consumer.Group, ID: s.businessKey(), Retention: s.Dedupe.Retention, Logger: s.log}
	filter, err := dedupe.New(cfg)
	if err != nil {
		return err
	}
	s.wrapHandlers(filter)
	s.metrics = append(s.metrics, func(reg prometheus.Registerer) error { return admin.RegisterDuplicates(reg, cfg.Group, filter) })
	return nil
}

// addInbox has the handler and the canary sent the values for the inbox's table, if there is a database for that.
func (s *subscription) addInbox() error {
	if s.Inbox.URL == "" {
		return nil
	}
	db, err := store.OpenSQL(s.Inbox.URL)
	if err != nil {
		return fmt.Errorf("--inbox: %w", err)
	}
	s.stores = append(s.stores, db.Pool)
	db.Pool.SetMaxOpenConns(inboxConnections)
	s.inbox, err = inbox.NewRemote(db, inbox.Config{Group: s.Consumer.Group, ID: s.businessKey(), Retention: s.Inbox.Retention, Logger: s.log})
	if err != nil {
		return fmt.Errorf("--%w", err) // its text begins with "inbox:"
	}
	s.wrapHandlers(s.inbox)
	return nil
}

// businessKey returns the field of --id, or nil. The Consumer has put that field into m.ID already.
func (s *subscription) businessKey() weir.Field {
	if s.Consumer.ID == nil {
		return nil
	}
	return func(m *weir.Message) ([]byte, error) { return []byte(m.ID), nil }
}

// A wrapper goes around either kind of handler.
type wrapper interface {
	Wrap(weir.Handler) weir.Handler
	WrapBatch(weir.BatchHandler) weir.BatchHandler
}

// wrapHandlers puts w around the handler and the canary.
func (s *subscription) wrapHandlers(w wrapper) {
	wrap := func(one *weir.Handler, batch *weir.BatchHandler) {
		if *one != nil {
			*one = w.Wrap(*one)
		} else {
			*batch = w.WrapBatch(*batch)
		}
	}
	wrap(&s.Consumer.Handler, &s.Consumer.BatchHandler)
	if canary := s.Consumer.Canary; canary != nil {
		wrap(&canary.Handler, &canary.BatchHandler)
	}
}

func (s *subscription) checkInbox(ctx context.Context) error {
	if s.inbox == nil {
		return nil
	}
	if err := s.inbox.Check(ctx); err != nil {
		return fmt.Errorf("--inbox %s: %w", brokerurl.Describe(s.Inbox.URL), err)
	}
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
