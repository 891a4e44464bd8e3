package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	"golang.org/x/sync/semaphore"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
)

var oauthParams = []string{"token_url", "token_cacertfile", "scope", "audience", "extensions", "tokenfile"}

// Only other settings can cure these.
var (
	errClientRefused = errors.New("check the client id, its secret and the scope in the URL")
	errIssuerUnknown = errors.New("name its CA with the URL's token_cacertfile")
	errTokenRefused  = errors.New("the broker refuses the token; check the URL's scope, audience and extensions against this listener")
)

// extension is what RFC 7628 allows.
var extension = regexp.MustCompile(`^([A-Za-z]+)=([ -~]+)$`)

// oauthOf returns the OAUTHBEARER mechanism that a URL describes.
func (b *Broker) oauthOf(u *brokerurl.URL, secret brokerurl.Secret) (sasl.Mechanism, error) {
	extensions := map[string]string{}
	for pair := range strings.FieldsFuncSeq(u.Params.Get("extensions"), func(r rune) bool { return r == ',' }) {
		match := extension.FindStringSubmatch(strings.TrimSpace(pair))
		if match == nil || match[1] == "auth" {
			return nil, errors.New("the URL's extensions are NAME=VALUE, with commas between them and only letters in a name")
		}
		extensions[match[1]] = match[2]
	}
	token, err := b.tokensOf(u, secret)
	return bearer{oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		text, err := token(ctx)
		return oauth.Auth{Token: text, Extensions: extensions}, err
	})}, err
}

// tokensOf returns the source of tokens: a file, or an issuer's endpoint.
func (b *Broker) tokensOf(u *brokerurl.URL, secret brokerurl.Secret) (func(context.Context) (string, error), error) {
	if u.Params.Has("tokenfile") == u.Params.Has("token_url") || u.Params.Has("tokenfile") == (u.User.Username() != "") {
		return nil, errors.New("sasl=oauthbearer takes CLIENT_ID:SECRET@ before the host and a token_url, or else only a tokenfile")
	}
	if u.Params.Has("tokenfile") {
		read, err := u.SecretFile("tokenfile")
		return func(context.Context) (string, error) { return read() }, err
	}
	at, err := url.Parse(u.Params.Get("token_url"))
	if err != nil || at.Scheme != "https" && at.Scheme != "http" || at.Hostname() == "" || strings.HasSuffix(at.Host, ":") || at.User != nil {
		return nil, errors.New("the URL's token_url must look like https://HOST/PATH")
	}
	secure, err := brokerurl.TLSFiles{CA: u.Params.Get("token_cacertfile")}.Open("the URL's ", [3]string{"token_cacertfile"})
	transport := brokerurl.Transport(b.common.DialPlain, secure)
	transport.DisableKeepAlives = true
	i := &issuer{
		secret: secret, turn: semaphore.NewWeighted(1), client: &http.Client{Transport: transport, CheckRedirect: brokerurl.NoRedirects},
		config: clientcredentials.Config{
			ClientID: u.User.Username(), TokenURL: at.String(), Scopes: strings.Fields(strings.ReplaceAll(u.Params.Get("scope"), ",", " ")),
			EndpointParams: url.Values{"audience": u.Params["audience"]},
		},
	}
	return i.token, err
}

// An issuer gets tokens for client credentials. All of a Broker's connections share one.
type issuer struct {
	config clientcredentials.Config
	secret brokerurl.Secret
	client *http.Client

	turn          *semaphore.Weighted
	current       string
	renew, expiry time.Time
	failure       error // of the last request
}

const (
	// issuerPatience is short, since a connection's login waits for it.
	issuerPatience  = 2 * time.Second
	issuerRetryWait = time.Second

	// defaultTokenLifetime is for a token that comes without an expiry.
	defaultTokenLifetime = time.Minute
)

// token returns the current token, and renews it at half of its lifetime. The client logs in again shortly
// before a token expires, and so gets a new one. While the endpoint is away, the old token serves for as long
// as it lasts.
func (i *issuer) token(ctx context.Context) (string, error) {
	if err := i.turn.Acquire(ctx, 1); err != nil {
		return "", err
	}
	defer i.turn.Release(1)
	if !time.Now().Before(i.renew) {
		i.failure = i.request(ctx)
		if i.failure != nil {
			i.renew = time.Now().Add(issuerRetryWait)
		}
	}
	if i.failure != nil && !time.Now().Before(i.expiry) {
		return "", i.failure
	}
	return i.current, nil
}

// request gets a new token from the endpoint.
func (i *issuer) request(ctx context.Context) (err error) {
	if i.config.ClientSecret, err = i.secret(); err != nil {
		return err
	}
	patience := brokerurl.DialTimeout
	if time.Now().Before(i.expiry) {
		patience = issuerPatience
	}
	// Other connections wait for this answer too, so the caller's end does not cut it short.
	ctx, cancel := context.WithTimeout(context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, i.client), patience)
	defer cancel()
	token, err := i.config.Token(ctx)
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		// The rest of the reply may repeat the secret.
		err = fmt.Errorf("the token_url answers HTTP %d %s", refusal.Response.StatusCode, plain.Cut(refusal.ErrorCode, 40))
		if code := refusal.Response.StatusCode; code == http.StatusBadRequest || code == http.StatusUnauthorized {
			err = fmt.Errorf("%w; %w", err, errClientRefused)
		}
		return &issuerError{err}
	} else if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return &issuerError{fmt.Errorf("no token from the token_url: %s; %w", err.Error(), errIssuerUnknown)}
	} else if err != nil {
		return &issuerError{errors.New("no token from the token_url: " + err.Error())}
	}
	lifetime := defaultTokenLifetime
	if !token.Expiry.IsZero() {
		lifetime = time.Until(token.Expiry)
	}
	i.current = token.AccessToken
	i.renew = time.Now().Add(lifetime / 2)
	i.expiry = time.Now().Add(lifetime)
	return nil
}

// An issuerError is a failure to get a token or credentials. It is reported as it is, since the broker has no part in it.
type issuerError struct{ error }

func (e *issuerError) Unwrap() error { return e.error }

// A bearer gives the broker's refusal a type. The client reports that as unexpected data.
type bearer struct{ sasl.Mechanism }

func (m bearer) Authenticate(ctx context.Context, host string) (sasl.Session, []byte, error) {
	session, first, err := m.Mechanism.Authenticate(ctx, host)
	return bearerSession{session}, first, err
}

type bearerSession struct{ sasl.Session }

func (s bearerSession) Challenge(reply []byte) (bool, []byte, error) {
	if len(reply) > 0 {
		return false, nil, fmt.Errorf("%w (%s)", errTokenRefused, plain.Cut(string(reply), 200))
	}
	return s.Session.Challenge(reply)
}
