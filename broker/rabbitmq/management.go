package rabbitmq

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
)

const maxManagementReply = 16 << 20

// management reads what only the management API knows.
type management struct {
	base   *url.URL
	broker *Broker
	vhost  string
	ahead  atomic.Int64 // its clock, as a time.Duration
}

// WithManagement is the Option that lets DescribeGroup and Diagnose read the management API at a URL
// such as http://HOST:15672. Without a user of its own, that is sent the broker's.
func WithManagement(raw string) Option {
	return func(b *Broker) error {
		u, err := url.Parse(strings.TrimSpace(raw))
		if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || strings.HasSuffix(u.Host, ":") {
			return errors.New("the management API's URL must look like http://HOST:15672, with any special characters of a password percent-encoded")
		}
		u.Path = strings.TrimSuffix(strings.TrimSuffix(u.Path, "/"), "/api")
		u.RawQuery = ""
		u.Fragment = ""
		b.management = &management{base: u, broker: b, vhost: b.vhost}
		return nil
	}
}

// send makes one request with the API's login. It follows no redirect, and leaves no connection open.
func (m *management) send(req *http.Request) (*http.Response, error) {
	b, user := m.broker, m.base.User
	if password, _ := user.Password(); user != nil {
		req.SetBasicAuth(user.Username(), password)
	} else if b.password != nil {
		password, err := b.password()
		if err != nil {
			return nil, err
		}
		req.SetBasicAuth(b.user, password)
	}
	req.Close = true
	return brokerurl.Transport(b.common.DialPlain, b.common.TLS.With(func(cfg *tls.Config) { cfg.ServerName = "" })).RoundTrip(req)
}

// ask gets a resource of the management API. Each part of the path is one segment.
func ask[T queueDetails | []bindingDetails | exchangeDetails | []policyDetails](ctx context.Context, m *management, path ...string) (reply T, err error) {
	for i := range path {
		path[i] = url.PathEscape(path[i])
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, m.base.String()+"/api/"+strings.Join(path, "/"), nil)
	if err != nil {
		return reply, err
	}
	resp, err := m.send(req)
	if err != nil {
		return reply, fmt.Errorf("cannot reach the management API: %w", err)
	}
	defer func() { _ = resp.Body.Close() }()
	if at, err := http.ParseTime(resp.Header.Get("Date")); err == nil {
		m.ahead.Store(int64(time.Until(at)))
	}
	switch resp.StatusCode {
	case http.StatusOK:
		if err = json.NewDecoder(io.LimitReader(resp.Body, maxManagementReply)).Decode(&reply); err != nil {
			err = fmt.Errorf("%s does not answer as the management API does: %w", m.base.Host, err)
		}
		return reply, err
	case http.StatusNotFound:
		return reply, fmt.Errorf("the management API at %s knows no %s: %w", m.base.Host, strings.Join(path, "/"), broker.ErrNoDestination)
	case http.StatusUnauthorized, http.StatusForbidden:
		return reply, errors.New("the management API refuses the user; check the password, and that it has the tag management")
	}
	return reply, fmt.Errorf("the management API at %s answers %s", m.base.Host, resp.Status)
}

type queueDetails struct {
	Type           string                     `json:"type"`
	Durable        bool                       `json:"durable"`
	AutoDelete     bool                       `json:"auto_delete"`
	Unacknowledged *int64                     `json:"messages_unacknowledged"`
	Arguments      map[string]json.RawMessage `json:"arguments"`
	Policy         definition                 `json:"effective_policy_definition"`
}

// A definition is an empty list where there is no policy. It is nil until the broker has gathered statistics on a new queue.
type definition map[string]json.RawMessage

func (d *definition) UnmarshalJSON(text []byte) error {
	if text[0] != '{' {
		*d = definition{}
		return nil
	}
	return json.Unmarshal(text, (*map[string]json.RawMessage)(d))
}

// text returns a setting by its name in a policy. The queue's own argument wins.
func (q *queueDetails) text(name string) (value string, set bool) {
	set = json.Unmarshal(q.Arguments["x-"+name], &value) == nil || json.Unmarshal(q.Policy[name], &value) == nil
	return value, set
}

// limit returns the lower of the argument and the policy, or -1 for none.
func (q *queueDetails) limit(name string) int64 {
	value := int64(-1)
	for _, raw := range []json.RawMessage{q.Arguments["x-"+name], q.Policy[name]} {
		var n int64
		if json.Unmarshal(raw, &n) == nil && (value < 0 || n >= 0 && n < value) {
			value = n
		}
	}
	return value
}

type bindingDetails struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Key         string `json:"routing_key"`
}

type exchangeDetails struct {
	Type string `json:"type"`
}

func (m *management) queue(ctx context.Context, name string) (queueDetails, error) {
	return ask[queueDetails](ctx, m, "queues", m.vhost, name)
}
