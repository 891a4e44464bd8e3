// Package pulsar is weir's driver for Apache Pulsar, on its Go client and its admin API.
//
// A group is a subscription. Each partition has one consumer, which keeps key order whatever
// the producers put into a batch. With key_shared, members share a partition by ranges of keys.
//
// Consuming starts in consume.go, which finds the free shards. A claim (claim.go) receives through a
// consumer (consumer.go), tracks its entries in a window (window.go), and acknowledges them (ack.go).
// It reads replays apart from those (replays.go), and parks in a topic of its own (parking.go).
package pulsar

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/auth"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/hosts"
	"github.com/weir/weir/broker/internal/options"
	"github.com/weir/weir/internal/base/brokerurl"
)

const (
	requestTimeout = 10 * time.Second
	closeTimeout   = 2 * time.Second

	// livenessTimeout is the default of the broker's connectionLivenessCheckTimeoutMillis: for how
	// long a consumer that another wants to replace may fail to answer.
	livenessTimeout = 5 * time.Second

	maxSlices = 64
)

// A Broker is a Pulsar cluster.
type Broker struct {
	service   string
	hosts     []string
	admins    *hosts.List // the URLs of the admin API
	namespace string
	common    options.Common   // has no Dialer, since the client takes none
	token     brokerurl.Secret // nil without one
	configure func(*pulsar.ClientOptions)
	login     func() (auth.Provider, error) // for all but the client; it gives nil for none
	slices    int                           // of each partition; zero unless the URL has key_shared

	http            *http.Client
	producers       producers
	protocolChecked atomic.Bool
	silent          silentHosts
	exemptedAt      sync.Map // when exemptFromExpiry last dealt with each subscription

	clientChecked atomic.Bool
	probing       sync.Mutex

	broken atomic.Int64 // counts connections
}

// An Option changes what Open returns.
type Option func(*Broker)

// WithClientOptions is the Option that lets change edit the settings of each client, as for another Authentication, which
// the admin API then gets too. weir keeps its own Logger, through which it hears of messages that the client would drop.
func WithClientOptions(change func(*pulsar.ClientOptions)) Option {
	return func(b *Broker) { b.configure = change }
}

// WithTLS is the Option that gives a pulsar+ssl URL cfg, in place of its own settings.
func WithTLS(cfg *tls.Config) Option { return func(b *Broker) { b.common.SetTLS(cfg) } }

// WithNames is the Option that renames the topics with the roles heartbeats, summaries, commands, state, retry and parked.
func WithNames(names broker.Names) Option { return func(b *Broker) { b.common.SetNames(names) } }

// Open checks a URL and returns its Broker, without connecting.
//
//	pulsar[+ssl]://[token:JWT@]HOST[:PORT][,HOST[:PORT]...][/TENANT/NAMESPACE][?PARAMS]
//
// The parameters are admin (the URL of the admin API), tokenfile, key_shared (a number of
// key ranges), cacertfile, certfile, keyfile and server_name_indication.
func Open(url string, opts ...Option) (*Broker, error) {
	b, err := open(url)
	if err != nil {
		return nil, prefix.Add(err)
	}
	for _, opt := range opts {
		opt(b)
	}
	if (b.common.TLS != nil) != strings.HasPrefix(b.service, "pulsar+ssl:") {
		return nil, errors.New("pulsar: a tls.Config and the scheme pulsar+ssl:// go together")
	}
	if err := b.common.Names.Check(roles, checkName); err != nil {
		return nil, prefix.Add(err)
	}
	b.login = b.newLogin()
	b.http = b.newHTTPClient()
	return b, nil
}

// open reads a URL into a Broker, before any Option.
func open(raw string) (*Broker, error) {
	u, err := brokerurl.Parse(raw, map[string]int{"pulsar": 6650, "pulsar+ssl": 6651}, append([]string{"admin", "tokenfile", "key_shared"}, brokerurl.TLSParams...))
	if err != nil {
		return nil, err
	}
	b := &Broker{hosts: u.Hosts, service: u.Scheme + "://" + strings.Join(u.Hosts, ","), namespace: cmp.Or(strings.TrimSuffix(u.Path, "/"), "public/default")}
	if strings.Count(b.namespace, "/") != 1 || checkName(b.namespace+"/x") != nil {
		return nil, errors.New("the URL's path is TENANT/NAMESPACE; name the topic apart from it")
	}
	if u.Params.Has("key_shared") {
		b.slices, err = strconv.Atoi(u.Params.Get("key_shared"))
		if err != nil || b.slices < 1 || b.slices > maxSlices {
			return nil, fmt.Errorf("the URL's key_shared is %q; give how many members may share a partition, from 1 to %d", u.Params.Get("key_shared"), maxSlices)
		}
	}
	var tlsErr, tokenErr error
	b.common.TLS, tlsErr = u.SchemeTLS("pulsar+ssl")
	b.token, tokenErr = tokenOf(u)
	admins, adminErr := adminsOf(u)
	if err := errors.Join(tlsErr, tokenErr, adminErr); err != nil {
		return nil, err
	}
	b.admins = hosts.NewList(admins, hosts.Forever)
	b.producers.open = map[string]*producer{}
	return b, nil
}

// adminsOf returns the URLs of the admin API: the one that is given, or else each host at the default port.
func adminsOf(u *brokerurl.URL) (admins []string, err error) {
	scheme, port := "http", "8080"
	if u.Scheme == "pulsar+ssl" {
		scheme, port = "https", "8443"
	}
	if u.Params.Has("admin") {
		given, err := url.Parse(u.Params.Get("admin"))
		if err != nil || given.Hostname() == "" || given.User != nil || given.Scheme != scheme && given.Scheme != "https" {
			return nil, fmt.Errorf("the URL's admin must be %s://HOST:PORT", scheme)
		}
		return []string{given.Scheme + "://" + given.Host + strings.TrimSuffix(given.EscapedPath(), "/")}, nil
	}
	for _, address := range u.Hosts {
		host, _, _ := net.SplitHostPort(address)
		admins = append(admins, scheme+"://"+net.JoinHostPort(host, port))
	}
	return admins, nil
}

// Traits implements broker.Broker.
func (b *Broker) Traits() broker.Traits {
	return broker.Traits{Name: "pulsar", Log: true, CheckName: checkName, Names: b.common.Names, CanonicalName: b.canonicalName, Refuse: b.refuse}
}

// refuse returns an error for a subscription whose settings would break a promise on Pulsar.
func (b *Broker) refuse(sub *broker.Subscription) error {
	switch {
	case b.slices > 0 && sub.Pattern != nil:
		return errors.New("key_shared does not work with a topic pattern, whose members share the work topic by topic; drop it from the URL")
	case sub.Pattern != nil && strings.Contains(strings.Trim(sub.Pattern.Name(), "/"), "://"):
		return errors.New("a topic pattern matches the short names in one namespace; put that into the URL, as in pulsar://HOST/TENANT/NAMESPACE")
	case b.slices > 0 && sub.Ordered && !sub.ByKey:
		return errors.New("key_shared orders only by Pulsar's own key; drop it from the URL to use --key or --order partition")
	case sub.SessionTimeout > 0 && sub.SessionTimeout < livenessTimeout:
		return fmt.Errorf("a Pulsar broker waits %v for a silent member, so the session timeout cannot be shorter", livenessTimeout)
	}
	return nil
}

// await calls open, a call of the client's that takes no context, and stops waiting for it when ctx ends. It
// closes a result that comes too late.
func await[T interface{ Close() }](ctx context.Context, open func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	go func() {
		value, err := open()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil {
				value.Close()
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, classify(r.err)
	case <-ctx.Done():
		return *new(T), ctx.Err()
	}
}

// runWithin calls fn, and waits for it for at most limit. A call of the client's that runs on ends by its own
// timeout.
func runWithin(limit time.Duration, fn func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn()
	}()
	select {
	case <-done:
	case <-time.After(limit):
	}
}

// Close implements broker.Broker.
func (b *Broker) Close() error {
	b.producers.close()
	b.http.CloseIdleConnections()
	return nil
}
