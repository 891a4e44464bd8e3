package brokerurl

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/weir/weir/broker"
)

// DialTimeout bounds a connection's setup.
const DialTimeout = 10 * time.Second

// Dial connects to a broker, with TLS unless secure is nil.
func Dial(ctx context.Context, dial broker.Dialer, address string, secure TLS) (net.Conn, error) {
	cfg, err := Once(secure, nil)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	socket, err := dial(ctx, "tcp", address)
	if err != nil || secure == nil {
		return socket, err
	}
	if cfg.ServerName == "" {
		cfg.ServerName, _, _ = net.SplitHostPort(address)
	}
	conn := tls.Client(socket, cfg)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = socket.Close()
		if errors.Is(err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("no answer in TLS from %s; check that this port speaks it", address)
		}
		return nil, fmt.Errorf("TLS with %s: %w", address, err)
	}
	return conn, nil
}

// Transport returns an HTTP transport that connects as Dial does. If secure is nil, https trusts the system's
// roots.
func Transport(dial broker.Dialer, secure TLS) *http.Transport {
	if secure == nil {
		secure = Fixed(new(tls.Config))
	}
	return &http.Transport{
		DialContext: func(ctx context.Context, _, address string) (net.Conn, error) { return Dial(ctx, dial, address, nil) },
		DialTLSContext: func(ctx context.Context, _, address string) (net.Conn, error) {
			return Dial(ctx, dial, address, secure)
		},
		IdleConnTimeout: 10 * time.Second,
	}
}

// NoRedirects is for an http.Client whose credentials must go nowhere but to its URL.
func NoRedirects(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
