package harness

import (
	"context"
	"crypto/tls"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/verify/testkit"
)

// File writes text to a temporary file, and returns its path.
func File(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	testkit.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// TLS returns a configuration that trusts the rig's CA, and has its client certificate.
func TLS(t *testing.T) *tls.Config {
	dir := Own(t, "RIG_CERTS")
	cfg, err := brokerurl.Once(brokerurl.TLSFiles{CA: dir + "/ca.pem", Cert: dir + "/client.pem", Key: dir + "/client.key"}.Open("", [3]string{}))
	testkit.Must(t, err)
	return cfg
}

// OpenWith is Open with options.
func OpenWith(t *testing.T, url string, o drivers.Options) broker.Broker {
	t.Helper()
	b, err := drivers.OpenWith(url, o)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, b.Close()) })
	return b
}

// OpenCuttable is Open, with a function that closes all its connections so far.
func OpenCuttable(t *testing.T, url string) (b broker.Broker, cut func()) {
	var mu sync.Mutex
	var conns []net.Conn
	b = OpenWith(t, url, drivers.Options{Dialer: func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			conns = append(conns, conn)
		}
		return conn, err
	}})
	return b, func() {
		mu.Lock()
		defer mu.Unlock()
		for _, conn := range conns {
			_ = conn.Close()
		}
	}
}
