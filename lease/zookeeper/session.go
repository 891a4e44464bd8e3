package zookeeper

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/stores/refusal"
	"github.com/weir/weir/lease"
)

// A session is a client, and what that does not tell of its connection.
type session struct {
	conn  *zk.Conn
	asked time.Duration

	mu      sync.Mutex
	socket  net.Conn
	granted time.Duration // the timeout that the server chose
	cause   error         // of the last connection's end
}

func (s *Store) connect(ctx context.Context, hosts []string, timeout time.Duration) (*session, error) {
	n := &session{asked: timeout.Truncate(time.Millisecond)}
	dial := func(_, address string, _ time.Duration) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(context.Background(), max(time.Second, timeout/4))
		defer cancel()
		socket, err := brokerurl.Dial(ctx, s.dial, address, s.tls)
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.cause = err; err != nil {
			return nil, err
		}
		n.socket = socket
		return &watchedConn{Conn: socket, session: n}, nil
	}
	var err error
	n.conn, _, err = zk.Connect(hosts, timeout, zk.WithDialer(dial), zk.WithHostProvider(&hostList{}), zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	_, err = call(ctx, func() (string, error) {
		if s.login != "" {
			return "", n.conn.AddAuth("digest", []byte(s.login))
		}
		return n.conn.Sync("/")
	})
	if err != nil {
		err = n.withCause(err)
		go func() { _ = n.Close() }() // it ends within 3 s, which ctx may not have
		return nil, err
	}
	return n, nil
}

// call stops waiting for fn when ctx ends. fn itself ends with its connection.
func call[T lease.Leader | lease.Token | string](ctx context.Context, fn func() (T, error)) (zero T, err error) {
	var value T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = fn()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return zero, ctx.Err()
	}
}

func (n *session) withCause(err error) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err == nil || n.cause == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, n.cause)
}

// checkTimeout is needed because a server moves a timeout into its limits, in silence.
func (n *session) checkTimeout() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.granted == n.asked {
		return nil
	}
	limit := "at least %v (its minSessionTimeout, by default 2 ticks)"
	if n.granted < n.asked {
		limit = "at most %v (its maxSessionTimeout, by default 20 ticks)"
	}
	return refusal.Mark(fmt.Errorf("the TTL is %v, and this server takes "+limit, n.asked, n.granted), true)
}

// leader first goes through the ensemble's own leader, since a server that is
// cut off from it still answers reads for a while.
func (n *session) leader(ctx context.Context, node string) (lease.Leader, error) {
	leader, err := call(ctx, func() (lease.Leader, error) {
		if _, err := n.conn.Sync(node); err != nil {
			return lease.Leader{}, err
		}
		holder, stat, err := n.conn.Get(node)
		if errors.Is(err, zk.ErrNoNode) {
			return lease.Leader{}, nil
		} else if err != nil {
			return lease.Leader{}, err
		}
		return lease.Leader{Holder: string(holder), Token: lease.Token(stat.Czxid)}, nil
	})
	return leader, n.withCause(err)
}

// Close waits a second or so for a server that is silent.
func (n *session) Close() error {
	n.conn.Close()
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.socket != nil {
		_ = n.socket.Close()
	}
	return nil
}

// A watchedConn reads the session's timeout from the server's first reply, which
// starts with three numbers: its length, the protocol's version and the timeout.
type watchedConn struct {
	net.Conn
	session *session
	head    []byte
}

func (c *watchedConn) Read(p []byte) (int, error) {
	const headSize = 12
	n, err := c.Conn.Read(p)
	c.head = append(c.head, p[:min(n, headSize-len(c.head))]...)
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	if c.session.cause = err; len(c.head) == headSize {
		c.session.granted = time.Duration(binary.BigEndian.Uint32(c.head[8:])) * time.Millisecond
	}
	return n, err
}

// A hostList implements zk.HostProvider. Unlike the client's own it keeps the
// names, which TLS must check, and so looks them up afresh each time.
type hostList struct {
	hosts       []string
	next, tried int
}

func (l *hostList) Init(hosts []string) error {
	l.hosts, l.next = hosts, rand.IntN(len(hosts))
	return nil
}

func (l *hostList) Len() int   { return len(l.hosts) }
func (l *hostList) Connected() { l.tried = 0 }

func (l *hostList) Next() (host string, triedAll bool) {
	triedAll = l.tried > 0 && l.tried%len(l.hosts) == 0
	l.next, l.tried = (l.next+1)%len(l.hosts), l.tried+1
	return l.hosts[l.next], triedAll
}
