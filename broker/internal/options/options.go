// Package options holds the settings that every driver has: TLS, the dialer, and the names of the
// topics and queues that weir creates.
package options

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"maps"
	"net"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
)

// Common is what a driver's WithTLS, WithDialer and WithNames set. Its zero value connects directly,
// without TLS, and keeps the default names.
type Common struct {
	TLS    brokerurl.TLS // nil for none
	Dialer broker.Dialer // nil for net.Dialer
	Names  broker.Names
}

// SetTLS turns TLS on with a copy of cfg, in place of the URL's settings.
func (c *Common) SetTLS(cfg *tls.Config) { c.TLS = brokerurl.Fixed(cfg) }

// SetNames keeps a copy of names.
func (c *Common) SetNames(names broker.Names) { c.Names = maps.Clone(names) }

// DialPlain opens a connection without TLS. It is a broker.Dialer.
func (c *Common) DialPlain(ctx context.Context, network, address string) (net.Conn, error) {
	if c.Dialer == nil {
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	return c.Dialer(ctx, network, address)
}

// Dial connects to one of the broker's hosts, with TLS if that is on.
func (c *Common) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := brokerurl.Dial(ctx, c.DialPlain, address, c.TLS)
	if err != nil {
		return nil, fmt.Errorf("cannot reach the broker: %w", err)
	}
	return conn, nil
}

// HelperName returns the default name of a topic or queue that weir creates: base, which is made of the
// user's names, followed by suffix. Permissions by prefix then cover it. If the broker would not take that
// name, as when it is too long, a Digest stands for base.
func HelperName(base, suffix string, isValid func(name string) bool) string {
	if isValid(base + suffix) {
		return base + suffix
	}
	return Digest(base) + suffix
}

// Digest returns 16 hex digits that stand for a name. They are part of stored names, and must not change.
func Digest(name string) string { return fmt.Sprintf("%.8x", sha256.Sum256([]byte(name))) }
