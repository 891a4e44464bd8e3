package brokerurl

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// TLSParams are the parameters that TLS reads. RabbitMQ's URI specification
// named them, and every driver takes the same.
var TLSParams = []string{"cacertfile", "certfile", "keyfile", "server_name_indication"}

// HasTLSParams reports whether the URL has any of TLSParams.
func (u *URL) HasTLSParams() bool { return slices.ContainsFunc(TLSParams, u.Params.Has) }

// TLS reads the files that the URL names. Without cacertfile, the system's
// roots are trusted.
func (u *URL) TLS() (*tls.Config, error) {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: u.Params.Get("server_name_indication")}
	if path := u.Params.Get("cacertfile"); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("the URL's cacertfile: %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("the URL's cacertfile %s holds no PEM certificate", path)
		}
	}
	certFile, keyFile := u.Params.Get("certfile"), u.Params.Get("keyfile")
	if (certFile == "") != (keyFile == "") {
		return nil, errors.New("the URL needs both certfile and keyfile, or neither")
	}
	if certFile != "" {
		cert, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return nil, fmt.Errorf("the URL's certfile and keyfile: %w", err)
		}
		cfg.Certificates = []tls.Certificate{cert}
	}
	return cfg, nil
}

// SchemeTLS is TLS if the URL has the secure scheme, and otherwise nil.
func (u *URL) SchemeTLS(secure string) (*tls.Config, error) {
	if u.Scheme == secure {
		return u.TLS()
	} else if u.HasTLSParams() {
		return nil, fmt.Errorf("the URL has TLS settings, which need %s://", secure)
	}
	return nil, nil
}

// OptionalTLS is TLS for a scheme that does not say whether to use it: any of
// TLSParams turns it on, as does tls=true. It returns nil for a connection in the clear.
func (u *URL) OptionalTLS() (*tls.Config, error) {
	on := u.HasTLSParams()
	if u.Params.Has("tls") {
		asked, err := strconv.ParseBool(u.Params.Get("tls"))
		if err != nil {
			return nil, fmt.Errorf("the URL's tls is %q; use true or false", u.Params.Get("tls"))
		}
		if on && !asked {
			return nil, errors.New("the URL has TLS settings and tls=false; remove one or the other")
		}
		on = asked
	}
	if !on {
		return nil, nil
	}
	return u.TLS()
}

// ExplainTLS adds the fix to an error that a wrong TLS setting causes, and
// returns nil for any other.
func ExplainTLS(err error) error {
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return fmt.Errorf("%w; name the server's CA with the URL's cacertfile, and connect by a name that its certificate has", err)
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return fmt.Errorf("%w; this port does not speak TLS", err)
	}
	// An alert from the other side has no type of its own, and clients flatten it.
	if err != nil && strings.Contains(err.Error(), "remote error: tls:") && strings.Contains(err.Error(), "certificate") {
		return fmt.Errorf("%w; check the URL's certfile and keyfile", err)
	}
	return nil
}
