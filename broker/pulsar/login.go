package pulsar

import (
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"sync"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/auth"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/weir/weir/internal/base/brokerurl"
)

// tokenOf returns the source of a URL's token, or nil if it has none.
func tokenOf(u *brokerurl.URL) (brokerurl.Secret, error) {
	token, _ := u.User.Password()
	switch inFile := u.Params.Get("tokenfile") != ""; {
	case u.User != nil && (inFile || u.User.Username() != "token" || token == ""):
		return nil, errors.New("give a token either as token:JWT@ before the host, or in a tokenfile")
	case u.User != nil:
		return u.Password()
	case inFile:
		return u.SecretFile("tokenfile")
	}
	return nil, nil
}

// clientOptions returns the settings for a new client. They have the CAs of this moment, since the client
// keeps one tls.Config.
func (b *Broker) clientOptions() (pulsar.ClientOptions, error) {
	secure, err := brokerurl.Once(b.common.TLS, nil)
	opts := pulsar.ClientOptions{
		URL: b.service, TLSConfig: secure, ConnectionTimeout: brokerurl.DialTimeout, OperationTimeout: requestTimeout, KeepAliveInterval: requestTimeout / 2,
		MetricsRegisterer: prometheus.NewRegistry(), MetricsCardinality: pulsar.MetricsCardinalityNone,
	}
	if b.token != nil {
		opts.Authentication = pulsar.NewAuthenticationTokenFromSupplier(b.token)
	} else if secure != nil && (len(secure.Certificates) > 0 || secure.GetClientCertificate != nil) {
		// This only names the method. The handshake takes the certificate from TLSConfig.
		opts.Authentication = pulsar.NewAuthenticationFromTLSCertSupplier(func() (*tls.Certificate, error) { return new(tls.Certificate), nil })
	}
	if b.configure != nil {
		b.configure(&opts)
	}
	return opts, err
}

// newLogin returns a function that gives the client's login. It makes that at its first call that succeeds,
// since making it may take I/O.
func (b *Broker) newLogin() func() (auth.Provider, error) {
	var mu sync.Mutex
	var login auth.Provider
	made := false
	return func() (auth.Provider, error) {
		mu.Lock()
		defer mu.Unlock()
		if made {
			return login, nil
		}
		opts, err := b.clientOptions()
		login, _ = opts.Authentication.(auth.Provider)
		if login != nil && err == nil {
			err = login.Init()
		}
		made = err == nil
		return login, err
	}
}

// authorize gives a request of the admin API the client's login.
func (b *Broker) authorize(req *http.Request) error {
	login, err := b.login()
	if login == nil || err != nil {
		return err
	}
	data, err := login.GetData()
	switch login.Name() {
	case "token": // which OAuth 2 is too
		req.Header.Set("Authorization", "Bearer "+string(data))
	case "basic":
		user, password, _ := strings.Cut(string(data), ":")
		req.SetBasicAuth(user, password)
	}
	return err
}
