// Package zookeeper keeps leases in ZooKeeper. A lease is an ephemeral node, in
// a session of its own whose timeout is the TTL. Its token is the node's czxid.
package zookeeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/stores/refusal"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/lease/internal/failover"
)

// A Store is a ZooKeeper ensemble. It implements lease.Store.
type Store struct {
	hosts  []string
	prefix string
	login  string // for the digest scheme
	acl    []zk.ACL
	tls    brokerurl.TLS
	dial   broker.Dialer

	readers  *failover.Conn[*session]
	honoured sync.Map // the TTLs that the server has agreed to
}

// An Option changes what Open returns.
type Option func(*Store)

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option { return func(s *Store) { s.dial = dial } }

// Open checks a URL and returns its Store, without connecting.
//
//	zk://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/PREFIX][?PARAMS]
//
// The parent of the nodes defaults to /weir/leases. With a user, the nodes that
// weir makes are that user's alone. The parameters are tls, cacertfile,
// certfile, keyfile and server_name_indication.
func Open(url string, opts ...Option) (*Store, error) {
	u, err := brokerurl.Parse(url, map[string]int{"zk": 2181}, append([]string{"tls"}, brokerurl.TLSParams...))
	if err != nil {
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	s := &Store{hosts: u.Hosts, prefix: path.Join("/", cmp.Or(u.Path, lease.DefaultPrefix)), acl: zk.WorldACL(zk.PermAll), dial: new(net.Dialer).DialContext}
	if u.User != nil {
		password, _ := u.User.Password()
		s.login = u.User.Username() + ":" + password
		s.acl = zk.DigestACL(zk.PermAll, u.User.Username(), password)
	}
	s.tls, err = u.OptionalTLS()
	if err != nil {
		return nil, fmt.Errorf("zookeeper: %w", err)
	}
	for _, opt := range opts {
		opt(s)
	}
	s.readers = failover.New(u.Hosts, func(ctx context.Context, host string) (*session, error) {
		return s.connect(ctx, []string{host}, lease.DefaultTTL)
	})
	return s, nil
}

// explain wraps an error of the client, as lease.ErrRefused if waiting cannot cure it.
func explain(err error) error {
	if err == nil {
		return nil
	}
	refused := errors.Is(err, zk.ErrNoAuth) || errors.Is(err, zk.ErrAuthFailed) || errors.Is(err, zk.ErrInvalidPath)
	return fmt.Errorf("zookeeper: %w", refusal.Mark(err, refused))
}

// CheckTTL implements lease.Store. The limits are the server's, so Acquire checks them.
func (*Store) CheckTTL(time.Duration) error { return nil }

// Leader implements lease.Store.
func (s *Store) Leader(ctx context.Context, name string) (leader lease.Leader, err error) {
	err = s.readers.Use(ctx, func(reader *session) (err error) {
		leader, err = reader.leader(ctx, path.Join(s.prefix, name))
		return err
	})
	return leader, explain(err)
}

// Acquire implements lease.Store.
func (s *Store) Acquire(ctx context.Context, name, holder string, ttl time.Duration) (lease.Grant, error) {
	// The first call opens a session even if the lease is taken, so that a standby learns of a wrong TTL too.
	_, honoured := s.honoured.Load(ttl)
	if leader, err := s.Leader(ctx, name); err != nil || honoured && leader.Token != 0 {
		return nil, err
	}
	own, err := s.connect(ctx, s.hosts, ttl)
	if err != nil {
		return nil, explain(err)
	}
	g := &grant{session: own, node: path.Join(s.prefix, name)}
	err = own.checkTimeout()
	if err == nil {
		s.honoured.Store(ttl, true)
		g.token, err = call(ctx, func() (lease.Token, error) { return s.create(own.conn, g.node, holder) })
	}
	if g.token == 0 {
		_ = own.Close()
		return nil, explain(err)
	}
	return g, nil
}

// create makes a lease's node, and returns its token, or zero if the node is another session's.
func (s *Store) create(conn *zk.Conn, node, holder string) (lease.Token, error) {
	_, err := conn.Create(node, []byte(holder), zk.FlagEphemeral, s.acl)
	if errors.Is(err, zk.ErrNoNode) {
		err = s.createParent(conn, path.Dir(node))
		if err == nil {
			_, err = conn.Create(node, []byte(holder), zk.FlagEphemeral, s.acl)
		}
	}
	if err != nil && !errors.Is(err, zk.ErrNodeExists) {
		return 0, err
	}
	found, stat, err := conn.Exists(node)
	if err != nil || !found || stat.EphemeralOwner != conn.SessionID() {
		return 0, err
	}
	return lease.Token(stat.Czxid), nil
}

// createParent makes a lasting node, and any that are missing above it.
func (s *Store) createParent(conn *zk.Conn, node string) error {
	found, _, err := conn.Exists(node)
	if err != nil || found {
		return err
	}
	err = s.createParent(conn, path.Dir(node))
	if err == nil {
		_, err = conn.Create(node, nil, zk.FlagPersistent, s.acl)
	}
	if errors.Is(err, zk.ErrNodeExists) {
		return nil
	}
	return err
}

// Close implements lease.Store.
func (s *Store) Close() error { return s.readers.Close() }

type grant struct {
	session *session
	node    string
	token   lease.Token
}

func (g *grant) Token() lease.Token { return g.token }

// Renew only reads the node, since any request keeps a session alive.
func (g *grant) Renew(ctx context.Context) error {
	leader, err := g.session.leader(ctx, g.node)
	if errors.Is(err, zk.ErrSessionExpired) || err == nil && leader.Token != g.token {
		return lease.ErrLost
	}
	return explain(err)
}

// Release ends the session, which takes the node with it.
func (g *grant) Release(context.Context) error { return g.session.Close() }
