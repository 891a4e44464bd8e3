package handler

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"golang.org/x/time/rate"

	"github.com/weir/weir"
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

	// Logger hears of headers that are left out, and of failures in a reply that are not read. Default slog.Default().
	Logger *slog.Logger
}

// HTTP posts messages to a service as CloudEvents. It follows no redirect and
// uses no proxy, so credentials go nowhere but to the URL.
type HTTP struct {
	template    *http.Request
	service     liveness
	load        reportedLoad
	outcomes    rules
	contentType string
	secrets     secrets
	connections *connections
	omissions   *omissionLog
	minLateWait time.Duration
	refusalWait time.Duration

	log         *slog.Logger
	unreadLists *rate.Sometimes // limits the warnings about a list of failures that cannot be read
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
	connections, err := newConnections(&at, req)
	if err != nil {
		return nil, err
	}

	return &HTTP{
		template:    req,
		secrets:     secretsOf(req, cfg.Header),
		service:     liveness{endpoint: at},
		outcomes:    outcomes,
		contentType: cmp.Or(cfg.ContentType, DefaultContentType),
		connections: connections,
		omissions:   newOmissionLog(cfg.Logger),
		log:         cmp.Or(cfg.Logger, slog.Default()),
		unreadLists: &rate.Sometimes{First: 10, Interval: time.Second},
		minLateWait: minLateWait,
		refusalWait: refusalWait,
	}, nil
}

// Handle is a weir.Handler that posts m as a binary-mode CloudEvent. Under a Consumer it waits for a
// reply past the timeout, for three times as long again and at least 10 s, while the claim lasts.
func (h *HTTP) Handle(ctx context.Context, m *weir.Message) error {
	waiting := h.extend(ctx)
	defer waiting.stop()
	req := request{h.headerOf(ctx, view{Message: m}), m.Value}
	resp, err := h.post(waiting, req)

	// Servers differ in how much they take, so nothing is left out until one has refused it.
	for _, limit := range headerLimits {
		if ctx.Err() != nil || !mayRefuseHeaders(resp, err) {
			break
		}
		if limit.allows(req.header) {
			continue
		}
		if err == nil {
			_ = resp.body.Close()
		} else if h.service.check(ctx) != nil {
			break // the service is down, so the headers were not the cause
		}
		short := shorten(m, func(v view) bool { return limit.allows(h.headerOf(ctx, v)) })
		h.omissions.report(short, "the service refuses a request with so many bytes of headers")
		req.header = h.headerOf(ctx, short)
		resp, err = h.post(waiting, req)
	}
	if err != nil {
		return h.withoutReply(waiting, err)
	}
	if saysFenced(resp) {
		return fencedReply(resp)
	}
	return h.outcomeOf(ctx, resp, waiting, 0)
}

// post sends a request, and returns the reply, of which only the head has been read.
//
// A service may close a kept connection just as a request is sent on it. That says nothing
// of the message or of the service's health, so the request is sent again on a new one.
func (h *HTTP) post(ctx *wait, req request) (*reply, error) {
	if err := h.service.checkIfDead(ctx); err != nil {
		return nil, err
	}
	if h.service.secure != nil && !smallHeaders.allows(req.header) {
		// In HTTP/2 nginx refuses a large header by ending the connection, with all its requests.
		return h.connections.sendAlone(ctx, req)
	}
	resp, err := h.connections.send(ctx, req)
	hangUp, hungUp := errors.AsType[hangUpError](err)
	if !hungUp || !hangUp.reused || h.service.check(ctx) != nil {
		return resp, err
	}
	return h.connections.resend(ctx, req)
}

// withoutReply returns the outcome of a request that ended with err.
func (h *HTTP) withoutReply(ctx context.Context, err error) error {
	cause := h.secrets.maskError(err)
	switch {
	case errors.Is(err, ErrAway):
		return postpone(cause, 0)
	case isAway(err):
		return postpone(fmt.Errorf("%w: %w", ErrAway, cause), 0)
	case h.service.refusesCertificate(ctx):
		return postpone(fmt.Errorf("%w: it refuses the client's certificate: %w", ErrAway, cause), 0)
	case ctx.Err() == nil && (brokeOff(err) || h.service.check(ctx) != nil) && h.service.died(ctx):
		return weir.Crashed(fmt.Errorf("the handler's service died: %w", cause))
	default:
		return fmt.Errorf("no reply from the handler: %w", cause)
	}
}

// Check returns nil if the service accepts connections. It posts nothing.
func (h *HTTP) Check(ctx context.Context) error { return h.service.check(ctx) }

// Close closes the connections that are idle.
func (h *HTTP) Close() { h.connections.kept.closeIdle() }
