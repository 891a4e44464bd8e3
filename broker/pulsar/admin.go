package pulsar

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
)

// Only the admin API can ask for a topic without creating it, and only it knows the backlog.

// maxReply is far beyond the statistics of a thousand partitions.
const maxReply = 256 << 20

var errExists = errors.New("it exists")

// newHTTPClient returns the client for the admin API.
func (b *Broker) newHTTPClient() *http.Client {
	transport := brokerurl.Transport(b.common.DialPlain, b.common.TLS)
	transport.MaxIdleConnsPerHost = 8
	return &http.Client{
		Transport: &watchedTransport{Transport: transport, hasOthers: len(b.admins.All()) > 1},
		// A broker sends a request on to the one that has the topic, which needs the token too.
		CheckRedirect: func(req *http.Request, via []*http.Request) error {
			if len(via) > 10 || via[0].URL.Scheme == "https" && req.URL.Scheme != "https" {
				return errors.New("the admin API redirects without end, or away from TLS")
			}
			req.Header["Authorization"] = via[0].Header["Authorization"]
			return nil
		},
	}
}

// get reads a page of the admin API, and decodes its JSON.
func get[T any](ctx context.Context, b *Broker, path string) (reply T, err error) {
	text, err := b.call(ctx, http.MethodGet, path, nil)
	if err == nil && len(text) > 0 {
		if err = json.Unmarshal(text, &reply); err != nil {
			err = fmt.Errorf("the reply is not that of Pulsar's admin API; check the URL's admin (%w)", err)
		}
	}
	return reply, err
}

// send sends body to the admin API as JSON.
func send[T any](ctx context.Context, b *Broker, method, path string, body T) error {
	text, err := json.Marshal(body)
	if err == nil {
		_, err = b.call(ctx, method, path, text)
	}
	return err
}

// call is request for a caller that needs only the body.
func (b *Broker) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	r, err := b.request(ctx, method, path, body)
	return r.body, err
}

type reply struct {
	status int
	header http.Header
	body   []byte
}

// request sends a request to the admin API. It tries the hosts in turn, and from then on asks one that has
// failed last.
func (b *Broker) request(ctx context.Context, method, path string, body []byte) (r reply, err error) {
	for _, admin := range b.admins.InOrder() {
		r, err = b.requestAt(ctx, method, admin+"/admin/v2/"+path, body)
		if err == nil {
			return r, errorOf(r.status, r.body)
		}
		if ctx.Err() != nil {
			return r, ctx.Err()
		}
		// Each host would redirect to the same owner, until the cluster has replaced that.
		if failed, ok := errors.AsType[*url.Error](err); ok && !strings.HasPrefix(failed.URL, admin+"/") {
			return r, fmt.Errorf("cannot reach the broker that has the topic, to which %s redirects: %w", admin, failed.Err)
		}
		b.admins.Failed(admin)
		err = fmt.Errorf("cannot reach the admin API at %s; if the broker is up, name it with the URL's admin: %w", admin, cmp.Or(errors.Unwrap(err), err))
	}
	return r, err
}

// requestAt sends a request to one host. Any status counts as an answer.
func (b *Broker) requestAt(ctx context.Context, method, address string, body []byte) (r reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, address, bytes.NewReader(body))
	if err != nil {
		return r, err
	}
	req.Header.Set("Content-Type", "application/json")
	if err := b.authorize(req); err != nil {
		return r, err
	}
	resp, err := b.http.Do(req)
	if err != nil {
		return r, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err = io.ReadAll(io.LimitReader(resp.Body, maxReply))
	return reply{resp.StatusCode, resp.Header, body}, err
}

// errorOf turns a reply of the admin API into an error that callers can test with errors.Is, or nil for a
// success.
func errorOf(status int, reply []byte) error {
	if status < http.StatusMultipleChoices {
		return nil
	}
	var why struct{ Reason, Message string }
	_ = json.Unmarshal(reply, &why) // a web server's page says nothing of use
	reason := plain.Cut(strings.Join(strings.Fields(cmp.Or(why.Reason, why.Message, http.StatusText(status))), " "), 300)
	switch unauthorized := status == http.StatusUnauthorized; {
	case status == http.StatusNotFound && strings.Contains(strings.ToLower(reason), "namespace"):
		return fmt.Errorf("%w, nor does its namespace", broker.ErrNoDestination)
	case status == http.StatusNotFound:
		return broker.ErrNoDestination
	case status == http.StatusConflict:
		return fmt.Errorf("%w (%s)", errExists, reason)
	case unauthorized && why.Reason == "": // the login's filter answers before Pulsar's own code
		return fmt.Errorf("%w: %s", errLogin, reason)
	case unauthorized, status == http.StatusForbidden:
		return fmt.Errorf("%w: %s", broker.ErrDenied, reason)
	}
	return fmt.Errorf("the admin API answers %d: %s", status, reason)
}

func unlessExists(err error) error {
	if errors.Is(err, errExists) {
		return nil
	}
	return err
}
