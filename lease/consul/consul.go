// Package consul keeps leases in Consul. A lease is a key that a session has
// locked, and its token is the index at which it did. A second key, the beat,
// keeps the lease from passing on early when Consul ends a session before its TTL.
package consul

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/stores/refusal"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/lease/internal/failover"
)

// minTTL is the default of the server's session_ttl_min.
const minTTL = 10 * time.Second

// A Store is a Consul cluster. It implements lease.Store.
type Store struct {
	prefix string
	config api.Config
	tls    *tls.Config
	dial   broker.Dialer
	agents *failover.Conn[agent]

	mu   sync.Mutex
	seen map[string]observation // the beat of each lease
}

// An Option changes what Open returns.
type Option func(*Store)

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option { return func(s *Store) { s.dial = dial } }

// Open checks a URL and returns its Store, without connecting.
//
//	consul://[:ACL_TOKEN@]HOST[:PORT][,HOST[:PORT]...][/PREFIX][?PARAMS]
//
// The prefix of the keys defaults to weir/leases, and the ACL token to
// $CONSUL_HTTP_TOKEN. The parameters are datacenter, tls, cacertfile, certfile,
// keyfile and server_name_indication.
func Open(url string, opts ...Option) (*Store, error) {
	u, err := brokerurl.Parse(url, map[string]int{"consul": 8500}, append([]string{"datacenter", "tls"}, brokerurl.TLSParams...))
	if err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	s := &Store{prefix: path.Clean(cmp.Or(strings.Trim(u.Path, "/"), lease.DefaultPrefix)), dial: new(net.Dialer).DialContext}
	s.seen = map[string]observation{}
	token, _ := u.User.Password()
	s.config = api.Config{Scheme: "http", Token: cmp.Or(token, u.User.Username()), Datacenter: u.Params.Get("datacenter")}
	s.tls, err = brokerurl.Once(u.OptionalTLS())
	if err != nil {
		return nil, fmt.Errorf("consul: %w", err)
	}
	if s.tls != nil {
		s.config.Scheme = "https"
	}
	for _, opt := range opts {
		opt(s)
	}
	s.agents = failover.New(u.Hosts, s.connect)
	return s, nil
}

// An agent is a client of one Consul agent.
type agent struct {
	*api.Client
	transport *http.Transport
}

func (a agent) Close() error {
	a.transport.CloseIdleConnections()
	return nil
}

func (s *Store) connect(_ context.Context, host string) (a agent, err error) {
	a.transport = &http.Transport{DialContext: s.dial, TLSClientConfig: s.tls, TLSHandshakeTimeout: brokerurl.DialTimeout, IdleConnTimeout: time.Minute}
	cfg := s.config
	cfg.Address = host
	cfg.HttpClient = &http.Client{Transport: a.transport}
	a.Client, err = api.NewClient(&cfg)
	return a, err
}

// isRefusal reports whether waiting cannot cure an error of the client. Consul answers a wrong TTL with
// the status 500, so only its text tells that from a passing failure.
func isRefusal(err error) bool {
	status, _ := errors.AsType[api.StatusError](err)
	return status.Code == http.StatusForbidden || status.Code == http.StatusBadRequest ||
		strings.Contains(status.Body, "Invalid Session TTL") || errors.Is(err, http.ErrSchemeMismatch)
}

// use calls fn with an agent. Every call to Consul goes through it, so it is where a refusal becomes lease.ErrRefused.
func (s *Store) use(ctx context.Context, fn func(agent, *api.WriteOptions) error) error {
	err := s.agents.Use(ctx, func(a agent) error { return fn(a, new(api.WriteOptions).WithContext(ctx)) })
	if err == nil {
		return nil
	}
	return fmt.Errorf("consul: %w", refusal.Mark(err, isRefusal(err)))
}

// CheckTTL implements lease.Store.
func (*Store) CheckTTL(ttl time.Duration) error {
	if ttl < minTTL || ttl > lease.MaxTTL {
		return errors.New("Consul takes 10s to 24h") //nolint:staticcheck // a name
	}
	return nil
}

// get reads a key through the quorum. For one that is missing it returns the zero pair.
func (s *Store) get(ctx context.Context, name string) (pair api.KVPair, err error) {
	err = s.use(ctx, func(a agent, _ *api.WriteOptions) error {
		found, _, err := a.KV().Get(path.Join(s.prefix, name), (&api.QueryOptions{RequireConsistent: true}).WithContext(ctx))
		if found != nil {
			pair = *found
		}
		return err
	})
	return pair, err
}

// Leader implements lease.Store.
func (s *Store) Leader(ctx context.Context, name string) (lease.Leader, error) {
	pair, err := s.get(ctx, name)
	if pair.Session == "" {
		return lease.Leader{}, err
	}
	return lease.Leader{Holder: string(pair.Value), Token: lease.Token(pair.ModifyIndex)}, nil
}

// Acquire implements lease.Store.
func (s *Store) Acquire(ctx context.Context, name, holder string, ttl time.Duration) (lease.Grant, error) {
	beat, err := s.get(ctx, beatOf(name))
	if err != nil || !s.hasRunOut(name, &beat) {
		return nil, err
	}
	if pair, err := s.get(ctx, name); err != nil || pair.Session != "" {
		return nil, err
	}
	g := &grant{store: s, name: name, ttl: ttl}
	if err := g.createSession(ctx); err != nil {
		return nil, err
	}
	won, err := g.lock(ctx, holder, beat.ModifyIndex)
	if !won {
		_ = g.Release(ctx) // it would run out anyway
		return nil, err
	}
	return g, nil
}

// createSession makes the session that is to hold the lock.
func (g *grant) createSession(ctx context.Context) error {
	// A health check would end the session before its TTL. The beat does the work of a
	// lock delay, and zero would ask for 15 s.
	session := &api.SessionEntry{Name: "weir " + g.name, TTL: g.ttl.String(), Behavior: api.SessionBehaviorDelete, LockDelay: time.Millisecond}
	return g.store.use(ctx, func(a agent, opts *api.WriteOptions) (err error) {
		g.session, _, err = a.Session().CreateNoChecks(session, opts)
		return err
	})
}

// lock replaces the beat that has run out, locks the lease's key, and reads the token back.
// It reports false if another candidate was quicker.
func (g *grant) lock(ctx context.Context, holder string, beatIndex uint64) (won bool, err error) {
	written, err := g.writeBeat(ctx, beatIndex)
	if !written {
		return false, err
	}
	var locked bool
	err = g.store.use(ctx, func(a agent, opts *api.WriteOptions) (err error) {
		locked, _, err = a.KV().Acquire(&api.KVPair{Key: path.Join(g.store.prefix, g.name), Value: []byte(holder), Session: g.session}, opts)
		return err
	})
	if !locked {
		return false, err
	}
	pair, err := g.store.get(ctx, g.name)
	if pair.Session != g.session {
		return false, err
	}
	g.token = lease.Token(pair.ModifyIndex)
	return true, nil
}

// Close implements lease.Store.
func (s *Store) Close() error { return s.agents.Close() }

type grant struct {
	store   *Store
	name    string
	ttl     time.Duration
	session string
	token   lease.Token
	beats   int64 // how many it has tried to write
}

func (g *grant) Token() lease.Token { return g.token }

// Renew renews the session and the beat. Between those it reads the key back, which shows a session that has ended.
func (g *grant) Renew(ctx context.Context) error {
	err := g.store.use(ctx, func(a agent, opts *api.WriteOptions) error {
		_, _, err := a.Session().Renew(g.session, opts)
		return err
	})
	if err != nil {
		return err
	}
	pair, err := g.store.get(ctx, g.name)
	if err != nil {
		return err
	}
	if pair.Session != g.session {
		return lease.ErrLost
	}
	return g.renewBeat(ctx)
}

func (g *grant) Release(ctx context.Context) error {
	beatErr := g.deleteBeat(ctx)
	err := g.store.use(ctx, func(a agent, opts *api.WriteOptions) error {
		_, err := a.Session().Destroy(g.session, opts)
		return err
	})
	return cmp.Or(err, beatErr)
}
