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

// A TLS returns the settings for the next connection, which the caller may change. A nil TLS stands for a
// connection in the clear.
type TLS func() (*tls.Config, error)

// Fixed returns a TLS that always gives a copy of cfg, or nil if cfg is nil.
func Fixed(cfg *tls.Config) TLS {
	if cfg == nil {
		return nil
	}
	cfg = cfg.Clone()
	return func() (*tls.Config, error) { return cfg.Clone(), nil }
}

// With returns a TLS that applies change to each of t's settings.
func (t TLS) With(change func(*tls.Config)) TLS {
	if t == nil {
		return nil
	}
	return func() (*tls.Config, error) {
		cfg, err := t()
		if err == nil {
			change(cfg)
		}
		return cfg, err
	}
}

// Once returns one tls.Config, for a client that keeps it. The certificate is still read again for each
// connection, but the CAs are not. It passes err through, so that it can wrap a call.
func Once(t TLS, err error) (*tls.Config, error) {
	if t == nil || err != nil {
		return nil, err
	}
	return t()
}

// TLSFiles are PEM files. Without CA, the system's roots are trusted.
type TLSFiles struct{ CA, Cert, Key string }

// Open returns a TLS that reads the files for each connection, and checks them now. owner and names say how
// errors refer to the three files, as in "the URL's " and "certfile".
func (f TLSFiles) Open(owner string, names [3]string) (TLS, error) {
	if (f.Cert == "") != (f.Key == "") {
		return nil, fmt.Errorf("%s%s and %s go together; give both, or neither", owner, names[1], names[2])
	}
	certificate := func(asked *tls.CertificateRequestInfo) (*tls.Certificate, error) {
		cert, err := tls.LoadX509KeyPair(f.Cert, f.Key)
		if err != nil {
			return nil, fmt.Errorf("%s%s and %s: %w", owner, names[1], names[2], err)
		}
		if asked != nil && asked.SupportsCertificate(&cert) != nil {
			return new(tls.Certificate), nil // which is none
		}
		return &cert, nil
	}
	next := func() (*tls.Config, error) {
		cfg := &tls.Config{MinVersion: tls.VersionTLS12}
		if f.Cert != "" {
			cfg.GetClientCertificate = certificate
		}
		if f.CA == "" {
			return cfg, nil
		}
		pem, err := os.ReadFile(f.CA)
		if err != nil {
			return nil, fmt.Errorf("%s%s: %w", owner, names[0], err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s%s %s holds no PEM certificate", owner, names[0], f.CA)
		}
		return cfg, nil
	}
	_, err := next()
	if err == nil && f.Cert != "" {
		_, err = certificate(nil)
	}
	return next, err
}

// TLS returns the TLS of the files that the URL names.
func (u *URL) TLS() (TLS, error) {
	files := TLSFiles{u.Params.Get("cacertfile"), u.Params.Get("certfile"), u.Params.Get("keyfile")}
	t, err := files.Open("the URL's ", [3]string(TLSParams))
	name := u.Params.Get("server_name_indication")
	return t.With(func(cfg *tls.Config) { cfg.ServerName = name }), err
}

// SchemeTLS is TLS for a URL with the secure scheme. It returns nil for any other scheme.
func (u *URL) SchemeTLS(secure string) (TLS, error) {
	if u.Scheme == secure {
		return u.TLS()
	}
	if u.HasTLSParams() {
		return nil, fmt.Errorf("the URL has TLS settings, which need %s://", secure)
	}
	return nil, nil
}

// OptionalTLS is TLS for a scheme that does not say whether to use it: any of
// TLSParams turns it on, as does tls=true. It returns nil for a connection in the clear.
func (u *URL) OptionalTLS() (TLS, error) {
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

// An explainedError is the error of a wrong TLS setting, with the fix for it.
type explainedError struct {
	cause error
	fix   string
}

func (e *explainedError) Error() string { return e.cause.Error() + "; " + e.fix }
func (e *explainedError) Unwrap() error { return e.cause }

// ExplainTLS adds the fix to an error that a wrong TLS setting causes, unless it has that already.
// It returns nil for any other error.
func ExplainTLS(err error) error {
	if _, ok := errors.AsType[*explainedError](err); ok {
		return err
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &explainedError{err, "name the server's CA with the URL's cacertfile, and connect by a name that its certificate has"}
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return &explainedError{err, "this port does not speak TLS"}
	}
	if RefusesCertificate(err) {
		return &explainedError{err, "check the URL's certfile and keyfile"}
	}
	return nil
}

// RefusesCertificate reports whether the server has refused the client's certificate. It has to match the
// error's text: an alert from the other side has no exported type, and clients pass on only its words.
func RefusesCertificate(err error) bool {
	return err != nil && strings.Contains(err.Error(), "remote error: tls:") && strings.Contains(err.Error(), "certificate")
}
