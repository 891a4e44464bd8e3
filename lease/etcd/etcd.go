// Package etcd keeps leases in etcd. A lease is a key under an etcd lease, and
// its token is the revision that created the key.
package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"regexp"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/stores/refusal"
	"github.com/weir/weir/lease"
	"github.com/weir/weir/lease/internal/failover"
)

// minTTL is etcd's, under its default election timeout.
const minTTL = 2 * time.Second

// A Store is an etcd cluster. It implements lease.Store.
type Store struct {
	prefix  string
	config  clientv3.Config
	dial    broker.Dialer
	clients *failover.Conn[*clientv3.Client]
}

// An Option changes what Open returns.
type Option func(*Store)

// WithDialer is the Option that makes every connection with dial. TLS goes on top.
func WithDialer(dial broker.Dialer) Option { return func(s *Store) { s.dial = dial } }

// Open checks a URL and returns its Store, without connecting.
//
//	etcd://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]...][/PREFIX][?PARAMS]
//
// The prefix of the keys defaults to /weir/leases. The parameters are tls,
// cacertfile, certfile, keyfile and server_name_indication.
func Open(url string, opts ...Option) (*Store, error) {
	u, err := brokerurl.Parse(url, map[string]int{"etcd": 2379}, append([]string{"tls"}, brokerurl.TLSParams...))
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	s := &Store{prefix: path.Join("/", cmp.Or(u.Path, lease.DefaultPrefix)), dial: new(net.Dialer).DialContext}
	// The second try is for after the client has fetched a new login token.
	s.config = clientv3.Config{Username: u.User.Username(), Logger: zap.NewNop(), MaxUnaryRetries: 2}
	s.config.Password, _ = u.User.Password()
	if (s.config.Username == "") != (s.config.Password == "") {
		return nil, errors.New("etcd: the URL needs both a user and a password, or neither")
	}
	s.config.TLS, err = brokerurl.Once(u.OptionalTLS())
	if err != nil {
		return nil, fmt.Errorf("etcd: %w", err)
	}
	for _, opt := range opts {
		opt(s)
	}
	s.clients = failover.New(u.Hosts, s.connect)
	return s, nil
}

func (s *Store) connect(ctx context.Context, host string) (*clientv3.Client, error) {
	cfg := s.config
	cfg.Endpoints = []string{host}
	cfg.DialOptions = []grpc.DialOption{
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return s.dial(ctx, "tcp", address) }),
		grpc.WithChainUnaryInterceptor(failFast),
	}
	// The client logs in at once, under the context that it then keeps.
	clientCtx, abort := context.WithCancel(context.Background())
	defer context.AfterFunc(ctx, abort)()
	cfg.Context = clientCtx
	return clientv3.New(cfg)
}

// failFast has a call report why there is no connection, rather than wait for one.
func failFast(ctx context.Context, method string, req, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	return invoke(ctx, method, req, reply, conn, append(opts, grpc.WaitForReady(false))...)
}

// wrongTLS matches the error of a TLS handshake that has failed for a wrong setting. gRPC keeps only its text.
var wrongTLS = regexp.MustCompile(`tls: .*(certificate|TLS handshake)`)

// isRefusal reports whether waiting cannot cure an error of the client.
func isRefusal(err error) bool {
	return errors.Is(err, rpctypes.ErrAuthFailed) || errors.Is(err, rpctypes.ErrPermissionDenied) ||
		errors.Is(err, rpctypes.ErrUserEmpty) || wrongTLS.MatchString(err.Error())
}

// use calls fn with a client. Every call to etcd goes through it, so it is where a refusal becomes lease.ErrRefused.
func (s *Store) use(ctx context.Context, fn func(context.Context, *clientv3.Client) error) error {
	// A member that is cut off from its cluster then says so at once.
	err := s.clients.Use(ctx, func(c *clientv3.Client) error { return fn(clientv3.WithRequireLeader(ctx), c) })
	if err == nil {
		return nil
	}
	if errors.Is(err, rpctypes.ErrUserEmpty) {
		err = fmt.Errorf("%w; this cluster needs a user and a password in the URL", err)
	}
	return fmt.Errorf("etcd: %w", refusal.Mark(err, isRefusal(err)))
}

// CheckTTL implements lease.Store. A part of a second is rounded up.
func (*Store) CheckTTL(ttl time.Duration) error {
	if ttl < minTTL || ttl > lease.MaxTTL {
		return errors.New("etcd takes 2s to 24h")
	}
	return nil
}

// get reads a lease's key through the quorum. It returns nil if there is no such key.
func (s *Store) get(ctx context.Context, name string) (kv *mvccpb.KeyValue, err error) {
	err = s.use(ctx, func(ctx context.Context, c *clientv3.Client) error {
		resp, err := c.Get(ctx, path.Join(s.prefix, name))
		if err == nil && len(resp.Kvs) > 0 {
			kv = resp.Kvs[0]
		}
		return err
	})
	return kv, err
}

// Leader implements lease.Store.
func (s *Store) Leader(ctx context.Context, name string) (lease.Leader, error) {
	kv, err := s.get(ctx, name)
	if kv == nil {
		return lease.Leader{}, err
	}
	return lease.Leader{Holder: string(kv.Value), Token: lease.Token(kv.CreateRevision)}, nil
}

// Acquire implements lease.Store.
func (s *Store) Acquire(ctx context.Context, name, holder string, ttl time.Duration) (lease.Grant, error) {
	if kv, err := s.get(ctx, name); err != nil || kv != nil {
		return nil, err
	}
	g := &grant{store: s, name: name}
	key := path.Join(s.prefix, name)
	seconds := int64((ttl + time.Second - 1) / time.Second)
	err := s.use(ctx, func(ctx context.Context, c *clientv3.Client) error {
		granted, err := c.Grant(ctx, seconds)
		if err != nil {
			return err
		}
		g.id = granted.ID
		if granted.TTL != seconds {
			return refusal.Mark(fmt.Errorf("the TTL is %v, and this cluster takes no less than %ds", ttl, granted.TTL), true)
		}
		resp, err := c.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
			Then(clientv3.OpPut(key, holder, clientv3.WithLease(g.id))).Commit()
		if err == nil && resp.Succeeded {
			g.token = lease.Token(resp.Header.Revision)
		}
		return err
	})
	if g.token != 0 {
		return g, nil
	}
	if g.id != 0 {
		_ = g.Release(ctx) // it would run out anyway
	}
	return nil, err
}

// Close implements lease.Store.
func (s *Store) Close() error { return s.clients.Close() }

type grant struct {
	store *Store
	name  string
	id    clientv3.LeaseID
	token lease.Token
}

func (g *grant) Token() lease.Token { return g.token }

// Renew sends a keep-alive, and then reads the key back. Someone may have deleted it, and a keep-alive alone
// can be answered by a leader of the cluster that does not know it is deposed.
func (g *grant) Renew(ctx context.Context) error {
	err := g.store.use(ctx, func(ctx context.Context, c *clientv3.Client) error {
		_, err := c.KeepAliveOnce(ctx, g.id)
		return err
	})
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		return lease.ErrLost
	} else if err != nil {
		return err
	}
	leader, err := g.store.Leader(ctx, g.name)
	if err == nil && leader.Token != g.token {
		return lease.ErrLost
	}
	return err
}

func (g *grant) Release(ctx context.Context) error {
	return g.store.use(ctx, func(ctx context.Context, c *clientv3.Client) error {
		if _, err := c.Revoke(ctx, g.id); !errors.Is(err, rpctypes.ErrLeaseNotFound) {
			return err
		}
		return nil
	})
}
