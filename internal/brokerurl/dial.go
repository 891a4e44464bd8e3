package brokerurl

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/weir/weir/broker"
)

// DialTimeout bounds a connection's setup.
const DialTimeout = 10 * time.Second

// Dial connects to a broker, with TLS unless secure is nil.
func Dial(ctx context.Context, dial broker.Dialer, address string, secure *tls.Config) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, DialTimeout)
	defer cancel()
	socket, err := dial(ctx, "tcp", address)
	if err != nil || secure == nil {
		return socket, err
	}
	if secure = secure.Clone(); secure.ServerName == "" {
		secure.ServerName, _, _ = net.SplitHostPort(address)
	}
	conn := tls.Client(socket, secure)
	if err := conn.HandshakeContext(ctx); err != nil {
		if _ = socket.Close(); errors.Is(err, context.DeadlineExceeded) {
			return nil, fmt.Errorf("no answer in TLS from %s; check that this port speaks it", address)
		}
		return nil, fmt.Errorf("TLS with %s: %w", address, err)
	}
	return conn, nil
}
