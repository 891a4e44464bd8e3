package handler

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/mask"
)

const (
	dialTimeout = 5 * time.Second

	// idleTimeout is below the 5 s after which Node and uvicorn close an idle
	// connection, since a request that crosses such a close costs an attempt.
	idleTimeout = 4 * time.Second

	// maxRetryAfter keeps a mistaken header from parking a key for days.
	maxRetryAfter = 10 * time.Minute

	// maxDrained is how much of a reply is read so that its connection can be kept.
	maxDrained = 256 << 10
)

// HTTPConfig describes an HTTP handler.
type HTTPConfig struct {
	// URL is where messages are posted. A user and password in it are sent as
	// basic authentication. unix:SOCKET:/PATH is a path on a Unix socket.
	URL string

	// These PEM files are for an https URL, and are read again for each connection. CAFile
	// takes the place of the system's roots; the other two are a client certificate.
	CAFile, CertFile, KeyFile string

	// TLS takes the place of those.
	TLS *tls.Config

	// Outcomes change what the statuses mean.
	Outcomes []Rule

	// Header is added to every request, for credentials.
	Header http.Header

	// ContentType is for messages that name none. Default DefaultContentType.
	ContentType string
}

// HTTP posts messages to a service as CloudEvents. It follows no redirect and
// uses no proxy, so credentials go nowhere but to the URL.
type HTTP struct {
	template    *http.Request
	service     liveness
	load        reportedLoad
	outcomes    rules
	contentType string
	secrets     *strings.Replacer
	transport   *http.Transport
}

// NewHTTP checks cfg, without connecting.
func NewHTTP(cfg HTTPConfig) (*HTTP, error) {
	at, req, err := endpointOf(&cfg)
	if err != nil {
		return nil, err
	}
	outcomes, err := statuses.with(cfg.Outcomes)
	if err != nil {
		return nil, err
	}

	u := req.URL
	req.Header.Set("User-Agent", "weir")
	if password, _ := u.User.Password(); u.User != nil {
		req.SetBasicAuth(u.User.Username(), password)
	}
	for name, values := range cfg.Header {
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(strings.Join(values, "")) {
			return nil, errors.New("a header for the handler has a character that HTTP forbids")
		}
		req.Header[http.CanonicalHeaderKey(name)] = values
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	if !httpguts.ValidHeaderFieldValue(cfg.ContentType) {
		return nil, errors.New("the content type has a character that HTTP forbids")
	}

	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return at.dial(ctx, "h2", "http/1.1") }
	return &HTTP{
		template:    req,
		secrets:     secretsOf(req, cfg.Header),
		service:     liveness{endpoint: at},
		outcomes:    outcomes,
		contentType: cmp.Or(cfg.ContentType, DefaultContentType),
		transport: &http.Transport{
			DialContext:         dial,
			DialTLSContext:      dial,
			ForceAttemptHTTP2:   true,
			DisableCompression:  true,
			MaxIdleConnsPerHost: math.MaxInt32, // the Consumer's concurrency is the bound
			IdleConnTimeout:     idleTimeout,
		},
	}, nil
}

// minSecret keeps a short value from masking parts of ordinary words.
const minSecret = 6

// secretsOf masks the credentials that a service may repeat in an error.
func secretsOf(req *http.Request, own http.Header) *strings.Replacer {
	password, _ := req.URL.User.Password()
	values := []string{password, req.Header.Get("Authorization")}
	for _, more := range own {
		values = append(values, more...)
	}
	var pairs []string
	for _, value := range values {
		// A scheme such as Bearer comes first, and is no secret.
		if secret := value[strings.IndexByte(value, ' ')+1:]; len(secret) >= minSecret {
			pairs = append(pairs, secret, mask.Sign)
		}
	}
	return strings.NewReplacer(pairs...)
}

// Handle is a weir.Handler that posts m as a binary-mode CloudEvent.
func (h *HTTP) Handle(ctx context.Context, m *weir.Message) error {
	n := usualFields + len(h.template.Header) + len(m.Headers) + len(m.Properties)
	f := fields{make(http.Header, n), make([]string, 0, n)}
	f.add("Ce-Specversion", specVersion)
	f.add("Ce-Type", eventType)
	f.add("Ce-Source", sourceOf(m))
	f.add("Ce-Id", escape(eventID(m), func(_ int, c byte) bool { return c > ' ' && c <= '~' && c != '"' }))
	if stamp := stampOf(m); stamp != "" {
		f.add("Ce-Time", stamp)
	}
	f.add("Content-Type", escapeValue(contentTypeOf(m, h.contentType)))
	for _, name := range traceHeaders {
		if value, ok := m.Header(name); ok {
			f.header.Set(name, escapeValue(string(value)))
		}
	}
	eachFact(ctx, m, func(name, value string) { f.add(fieldOf(name), escapeValue(value)) })
	return h.post(ctx, f.header, m.Value)
}

const usualFields = 13

// fields fills a header with one allocation for all its values.
type fields struct {
	header http.Header
	values []string
}

// add takes a canonical name.
func (f *fields) add(name, value string) {
	if earlier, ok := f.header[name]; ok {
		f.header[name] = append(earlier, value)
		return
	}
	f.values = append(f.values, value)
	f.header[name] = slices.Clip(f.values[len(f.values)-1:])
}

// usualFacts spares each message the spelling of these names.
var usualFacts = map[string]string{
	"Topic": "Weir-Topic", "Partition": "Weir-Partition", "Offset": "Weir-Offset", "Key": "Weir-Key", "Attempt": "Weir-Attempt", "Deadline": "Weir-Deadline",
}

func fieldOf(fact string) string {
	if name, ok := usualFacts[fact]; ok {
		return name
	}
	return http.CanonicalHeaderKey("Weir-" + escape(fact, func(_ int, c byte) bool { return httpguts.IsTokenRune(rune(c)) }))
}

var traceHeaders = []string{"traceparent", "tracestate"}

// escapeValue also encodes spaces at the ends, which HTTP would strip.
func escapeValue(s string) string {
	return escape(s, func(i int, c byte) bool { return c > ' ' && c <= '~' || c == ' ' && i > 0 && i < len(s)-1 })
}

func sourceOf(m *weir.Message) string { return "/topics/" + url.PathEscape(m.Topic) }

func (h *HTTP) post(ctx context.Context, header http.Header, body []byte) error {
	req := h.template.WithContext(ctx)
	for name, values := range h.template.Header {
		header[name] = values
	}
	req.Header, req.ContentLength = header, int64(len(body))
	if len(body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(body))
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	}

	if err := h.service.awaitReturn(ctx); err != nil {
		return postpone(err, 0)
	}
	resp, err := h.transport.RoundTrip(req)
	switch {
	case err == nil:
	case isAway(err):
		return postpone(fmt.Errorf("%w: %w", ErrAway, err), 0)
	case h.service.refusesCertificate(ctx):
		return postpone(fmt.Errorf("%w: it refuses the client's certificate: %w", ErrAway, err), 0)
	case ctx.Err() == nil && h.service.died(ctx):
		return weir.Crashed(fmt.Errorf("the handler's service died: %w", err))
	default:
		return fmt.Errorf("no reply from the handler: %w", err)
	}
	h.load.note(resp.Header)
	// The status is the outcome, even if the rest of the reply breaks off.
	defer func() {
		if resp.ContentLength != 0 {
			_, _ = io.CopyN(io.Discard, resp.Body, maxDrained)
		}
		_ = resp.Body.Close()
	}()
	outcome := h.outcomes.outcomeOf(resp.StatusCode)
	if outcome == weir.OutcomeDone {
		return nil
	}

	words, _ := io.ReadAll(io.LimitReader(resp.Body, maxExplanation))
	if to := resp.Header.Get("Location"); resp.StatusCode/100 == 3 && len(words) == 0 && to != "" {
		to, _, _ = strings.Cut(to[:min(len(to), maxExplanation/2)], "?")
		words = []byte("weir follows no redirect, and this one is to " + to)
	}
	err = explain("HTTP "+strconv.Itoa(resp.StatusCode), []byte(h.secrets.Replace(string(words))))
	return askFor(outcome, err, retryAfter(resp.Header.Get("Retry-After")))
}

// retryAfter reads seconds or an HTTP date, and returns zero for anything else.
func retryAfter(text string) time.Duration {
	if seconds, err := strconv.ParseFloat(text, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	if at, err := http.ParseTime(text); err == nil {
		return max(0, min(time.Until(at), maxRetryAfter))
	}
	return 0
}

// Check returns nil if the service accepts connections. It sends no request.
func (h *HTTP) Check(ctx context.Context) error { return h.service.check(ctx) }

// Close closes the connections that are idle.
func (h *HTTP) Close() { h.transport.CloseIdleConnections() }
