package main

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/store"
)

// leaseFlags name a lease.
type leaseFlags struct {
	url, name string
	ttl       time.Duration
}

func (l *leaseFlags) addFlags(flags *pflag.FlagSet, purpose string) {
	define(flags, &l.url, parseText, "lease", "URL", "", purpose+": etcd://, zk://, consul://, postgres://, mysql:// or sqlite:///PATH")
	define(flags, &l.ttl, parseDuration, "ttl", "duration", lease.DefaultTTL.String(), "how long the lease's store waits for a silent leader")
}

// open does no I/O.
func (l *leaseFlags) open(log *slog.Logger) (*lease.Lease, lease.Store, error) {
	s, err := store.OpenLease(l.url)
	if err != nil {
		return nil, nil, fmt.Errorf("--lease: %w", err)
	}
	candidate, err := lease.New(lease.Config{Store: s, Name: l.name, TTL: l.ttl, Logger: log.With("store", brokerurl.Describe(l.url))})
	if err != nil {
		_ = s.Close()
		return nil, nil, err
	}
	return candidate, s, nil
}
