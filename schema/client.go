package schema

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
)

const (
	requestTimeout = 10 * time.Second
	maxConnections = 8

	// maxReplyBytes leaves room for the escapes of a schema that is quoted in JSON.
	maxReplyBytes = 2 * maxSchemaBytes
)

// The registry's own error codes. They tell its answers from those of any other web server.
const (
	codeDenied          = 40301
	codeSubjectNotFound = 40401
	codeVersionNotFound = 40402
	codeSchemaNotFound  = 40403
)

var (
	errNotFound       = errors.New("the registry does not have it")
	errSchemaTooLarge = fmt.Errorf("it is larger than %d MiB, with all that it refers to", maxSchemaBytes>>20)

	errDenied     = errors.New("the login is not allowed to read this; grant it read access to the subject")
	errNoRegistry = errors.New("the answer is not a schema registry's; check the URL")
)

// A client reads from a registry's REST API. Its errors quote neither the login nor the text of a reply, which may
// repeat the login.
type client struct {
	bases     []string     // the URL of each host, without the login
	preferred atomic.Int64 // the index of the base that answered last
	http      *http.Client

	// authorization returns the value of that header. It is nil without a login.
	authorization func(context.Context) (string, error)
}

func newClient(raw string, o options) (*client, error) {
	// Other clients take a list of whole URLs.
	raw = strings.NewReplacer(","+brokerurl.Scheme(raw)+"://", ",", ", "+brokerurl.Scheme(raw)+"://", ",").Replace(raw)
	params := append([]string{brokerurl.PasswordParam, "tokenfile"}, brokerurl.TLSParams...)
	u, err := brokerurl.Parse(raw, map[string]int{"http": 80, "https": 443}, params)
	if err != nil {
		return nil, err
	}
	secure, err := tlsOf(u, o)
	if err != nil {
		return nil, err
	}
	transport := brokerurl.Transport(new(net.Dialer).DialContext, secure)
	transport.MaxConnsPerHost = maxConnections
	c := &client{http: &http.Client{Transport: transport, CheckRedirect: brokerurl.NoRedirects, Timeout: requestTimeout}}
	for _, host := range u.Hosts {
		base := url.URL{Scheme: u.Scheme, Host: host, Path: strings.TrimRight(u.Path, "/")}
		c.bases = append(c.bases, base.String())
	}
	c.authorization, err = loginOf(u, o)
	return c, err
}

func tlsOf(u *brokerurl.URL, o options) (brokerurl.TLS, error) {
	switch {
	case o.tls == nil:
		return u.SchemeTLS("https")
	case u.Scheme != "https":
		return nil, errors.New("WithTLS needs a URL that starts with https://")
	case u.HasTLSParams():
		return nil, errors.New("the URL has TLS settings, and WithTLS is given too; keep one")
	}
	return brokerurl.Fixed(o.tls), nil
}

// loginOf returns the source of the Authorization header, or nil if there is no login.
func loginOf(u *brokerurl.URL, o options) (func(context.Context) (string, error), error) {
	password, err := u.Password()
	if err != nil {
		return nil, err
	}
	hasFile := u.Params.Has("tokenfile")
	switch {
	case u.User != nil && (hasFile || o.token != nil), hasFile && o.token != nil:
		return nil, errors.New("the registry has two logins; keep one user or one token")
	case u.User != nil:
		return func(context.Context) (string, error) {
			secret, err := password()
			return "Basic " + base64.StdEncoding.EncodeToString([]byte(u.User.Username()+":"+secret)), err
		}, nil
	case hasFile:
		token, err := u.SecretFile("tokenfile")
		return bearer(func(context.Context) (string, error) { return token() }), err
	case o.token != nil:
		return bearer(o.token), nil
	}
	return nil, nil
}

func bearer(token func(context.Context) (string, error)) func(context.Context) (string, error) {
	return func(ctx context.Context) (string, error) {
		secret, err := token(ctx)
		return "Bearer " + secret, err
	}
}

// A document is a schema as the registry has it.
type document struct {
	Text       string      `json:"schema"`
	Type       string      `json:"schemaType"` // Avro if it is empty
	References []reference `json:"references"`
}

// A reference names another schema that a document uses.
type reference struct {
	Name    string `json:"name"` // of an Avro type, or of a Protobuf file
	Subject string `json:"subject"`
	Version int    `json:"version"`
}

func (c *client) fetchSchema(ctx context.Context, path string) (doc document, err error) {
	err = c.get(ctx, path, &doc)
	if err == nil && doc.Text == "" {
		err = unavailable(c.bases[c.preferred.Load()]+path, errNoRegistry)
	}
	return doc, err
}

// get reads the JSON at path, from the first host that is available. Its error is errNotFound or errSchemaTooLarge,
// or else wraps ErrDecoderUnavailable.
func (c *client) get(ctx context.Context, path string, into any) error {
	var first error
	start := int(c.preferred.Load())
	for i := range c.bases {
		index := (start + i) % len(c.bases)
		address := c.bases[index] + path
		err := c.request(ctx, address, into)
		if err == nil || errors.Is(err, errNotFound) || errors.Is(err, errSchemaTooLarge) {
			c.preferred.Store(int64(index))
			return err
		}
		first = cmp.Or(first, unavailable(address, err))
	}
	return first
}

func unavailable(address string, cause error) error {
	return fmt.Errorf("%w: %s: %w", broker.ErrDecoderUnavailable, address, cause)
}

func (c *client) request(ctx context.Context, address string, into any) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Accept", "application/vnd.schemaregistry.v1+json, application/json")
	req.Header.Set("User-Agent", "weir")
	if c.authorization != nil {
		login, err := c.authorization(ctx)
		if err != nil {
			return err
		}
		req.Header.Set("Authorization", login)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return cmp.Or(brokerurl.ExplainTLS(errors.Unwrap(err)), errors.Unwrap(err)) // The wrapper only repeats the address.
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxReplyBytes+1))
	switch {
	case err != nil:
		return err
	case resp.StatusCode != http.StatusOK:
		return refusal(resp.StatusCode, body)
	case len(body) > maxReplyBytes && body[0] == '{':
		return errSchemaTooLarge
	case json.Unmarshal(body, into) != nil:
		return errNoRegistry
	}
	return nil
}

// refusal returns the error for a reply whose status is not 200.
func refusal(status int, body []byte) error {
	var reply struct {
		Code int `json:"error_code"`
	}
	_ = json.Unmarshal(body, &reply) // A reply that is not the registry's leaves the code at zero.
	isMissing := reply.Code == codeSubjectNotFound || reply.Code == codeVersionNotFound || reply.Code == codeSchemaNotFound
	switch {
	case status == http.StatusNotFound && isMissing:
		return errNotFound
	case status == http.StatusForbidden && reply.Code == codeDenied:
		return fmt.Errorf("HTTP %d: %w", status, errDenied)
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fmt.Errorf("HTTP %d: the login is missing or refused; check the URL's user and password, or its tokenfile", status)
	case status == http.StatusTooManyRequests, status == http.StatusRequestTimeout, status >= http.StatusInternalServerError:
		return fmt.Errorf("HTTP %d %s", status, http.StatusText(status))
	}
	return fmt.Errorf("HTTP %d: %w", status, errNoRegistry)
}
