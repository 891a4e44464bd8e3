package handler

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/weir/weir/internal/base/brokerurl"
)

const dialTimeout = 5 * time.Second

// An endpoint is where a service listens.
type endpoint struct {
	network, address string
	secure           brokerurl.TLS
}

// emptyPort matches what an unset $PORT leaves, which would otherwise mean port 80.
var emptyPort = regexp.MustCompile(`^[^/]*//[^/?#]*:([/?#]|\s*$)`)

// maxSocketPath is what fits in a socket's address on both Linux and macOS.
const maxSocketPath = 103

// endpointOf checks cfg's URL and TLS settings. It returns where the service listens, and the template of its requests.
func endpointOf(cfg *HTTPConfig) (e endpoint, req *http.Request, err error) {
	url := strings.TrimSpace(cfg.URL)
	if scheme, rest, _ := strings.Cut(url, ":"); strings.EqualFold(scheme, "unix") {
		socket, path, _ := strings.Cut(strings.TrimPrefix(rest, "//"), ":")
		if socket == "" || len(socket) > maxSocketPath || path != "" && path[0] != '/' {
			return e, nil, errors.New("a handler on a Unix socket is unix:SOCKET:/PATH, such as unix:/run/app.sock:/orders, and SOCKET is at most 103 bytes")
		}
		e = endpoint{network: "unix", address: socket}
		url = "http://localhost" + path
	}
	req, err = http.NewRequest(http.MethodPost, url, nil)
	if err != nil || req.URL.Hostname() == "" || req.URL.Scheme != "http" && req.URL.Scheme != "https" {
		return e, nil, errors.New("the handler's URL must look like http://HOST:PORT/PATH, https://HOST/PATH or unix:SOCKET:/PATH")
	}
	if e.network == "" {
		port := cmp.Or(req.URL.Port(), map[string]string{"http": "80", "https": "443"}[req.URL.Scheme])
		if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 || emptyPort.MatchString(url) {
			return e, nil, errors.New("the handler's URL needs a port from 1 to 65535")
		}
		e = endpoint{network: "tcp", address: net.JoinHostPort(req.URL.Hostname(), port)}
	}

	files := brokerurl.TLSFiles{CA: cfg.CAFile, Cert: cfg.CertFile, Key: cfg.KeyFile}
	switch hasFiles := files != (brokerurl.TLSFiles{}); {
	case req.URL.Scheme != "https" && (hasFiles || cfg.TLS != nil):
		err = errors.New("the handler has TLS settings, so its URL must start with https://")
	case hasFiles && cfg.TLS != nil:
		err = errors.New("the handler has both a tls.Config and files; keep one")
	case cfg.TLS != nil:
		e.secure = brokerurl.Fixed(cfg.TLS)
	case req.URL.Scheme == "https":
		e.secure, err = files.Open("the handler's ", [3]string{"CA file", "certificate", "key"})
	}
	return e, req, err
}

// A dialError is the error of a connection that was never made, so nothing was sent on it.
type dialError struct{ error }

func (e dialError) Unwrap() error { return e.error }

// dial connects to the service. With TLS it offers these protocols.
func (e *endpoint) dial(ctx context.Context, protocols ...string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := brokerurl.Dial(ctx, func(ctx context.Context, _, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, e.network, address)
	}, e.address, e.secure.With(func(cfg *tls.Config) { cfg.NextProtos = protocols }))
	if err != nil {
		return nil, dialError{err}
	}
	return conn, nil
}

// isAway reports whether a request failed before the service could see it. In TLS 1.3
// a client hears only at its first read that its certificate is refused.
func isAway(err error) bool {
	_, never := errors.AsType[dialError](err)
	return never || brokerurl.RefusesCertificate(err)
}
