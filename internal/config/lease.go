package config

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/store"
)

// Lease is the settings that name a lease.
type Lease struct {
	URL  string // of its store; "" for no lease
	Name string
	TTL  time.Duration
}

// AddFlags defines --lease and --ttl. purpose begins the help of --lease.
func (l *Lease) AddFlags(flags *pflag.FlagSet, purpose string) {
	Define(flags, &l.URL, ParseText, "lease", "URL", "", purpose+": etcd://, zk://, consul://, postgres://, mysql:// or sqlite:///PATH")
	Define(flags, &l.TTL, ParseDuration, "ttl", "duration", lease.DefaultTTL.String(), "how long the lease's store waits for a silent leader")
}

// Open returns the lease, and its store for the caller to close. It connects to nothing.
func (l *Lease) Open(log *slog.Logger) (*lease.Lease, lease.Store, error) {
	s, err := store.OpenLease(l.URL)
	if err != nil {
		return nil, nil, fmt.Errorf("--lease: %w", err)
	}
	candidate, err := lease.New(lease.Config{Store: s, Name: l.Name, TTL: l.TTL, Logger: log.With("store", brokerurl.Describe(l.URL))})
	if err != nil {
		_ = s.Close()
		return nil, nil, err
	}
	return candidate, s, nil
}
