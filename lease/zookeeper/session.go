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

// A session is a ZooKeeper client, with two facts that the client keeps to itself: the timeout that the
// server has granted, and why the last connection ended.
type session struct {
	conn  *zk.Conn
	asked time.Duration // the timeout that was asked for

	mu      sync.Mutex
	socket  net.Conn
	granted time.Duration // the timeout that the server chose
	cause   error         // of the last connection's end
}

// connect opens a session with this timeout, and returns once a server has answered.
func (s *Store) connect(ctx context.Context, hosts []string, timeout time.Duration) (*session, error) {
	sess := &session{asked: timeout.Truncate(time.Millisecond)}
	dial := func(_, address string, _ time.Duration) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(context.Background(), max(time.Second, timeout/4))
		defer cancel()
		socket, err := brokerurl.Dial(ctx, s.dial, address, s.tls)
		sess.mu.Lock()
		defer sess.mu.Unlock()
		sess.cause = err
		if err != nil {
			return nil, err
		}
		sess.socket = socket
		return &watchedConn{Conn: socket, session: sess}, nil
	}
	var err error
	sess.conn, _, err = zk.Connect(hosts, timeout, zk.WithDialer(dial), zk.WithHostProvider(&hostList{}), zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	_, err = call(ctx, func() (string, error) {
		if s.login != "" {
			return "", sess.conn.AddAuth("digest", []byte(s.login))
		}
		return sess.conn.Sync("/")
	})
	if err != nil {
		err = sess.withCause(err)
		go func() { _ = sess.Close() }() // it ends within 3 s, which ctx may not have
		return nil, err
	}
	return sess, nil
}

// call runs fn, a call of the client, which takes no context. It stops waiting when ctx ends, and fn
// itself ends with its connection.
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

// withCause adds to an error of the client why the last connection ended.
func (s *session) withCause(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err == nil || s.cause == nil {
		return err
	}
	return fmt.Errorf("%w: %w", err, s.cause)
}

// checkTimeout returns a refusal unless the server has granted the timeout that was asked for.
// A server changes one that is outside its limits, and reports no error.
func (s *session) checkTimeout() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.granted == s.asked {
		return nil
	}
	limit := "at least %v (its minSessionTimeout, by default 2 ticks)"
	if s.granted < s.asked {
		limit = "at most %v (its maxSessionTimeout, by default 20 ticks)"
	}
	return refusal.Mark(fmt.Errorf("the TTL is %v, and this server takes "+limit, s.asked, s.granted), true)
}

// leader reads who holds the lease at a node. It first syncs with the ensemble's own leader, since a
// server that is cut off from that still answers reads for a while.
func (s *session) leader(ctx context.Context, node string) (lease.Leader, error) {
	leader, err := call(ctx, func() (lease.Leader, error) {
		if _, err := s.conn.Sync(node); err != nil {
			return lease.Leader{}, err
		}
		holder, stat, err := s.conn.Get(node)
		if errors.Is(err, zk.ErrNoNode) {
			return lease.Leader{}, nil
		} else if err != nil {
			return lease.Leader{}, err
		}
		return lease.Leader{Holder: string(holder), Token: lease.Token(stat.Czxid)}, nil
	})
	return leader, s.withCause(err)
}

// Close ends the session. It waits a second or so for a server that is silent.
func (s *session) Close() error {
	s.conn.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.socket != nil {
		_ = s.socket.Close()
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
	c.session.cause = err
	if len(c.head) == headSize {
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
	l.hosts = hosts
	l.next = rand.IntN(len(hosts))
	return nil
}

func (l *hostList) Len() int   { return len(l.hosts) }
func (l *hostList) Connected() { l.tried = 0 }

func (l *hostList) Next() (host string, triedAll bool) {
	triedAll = l.tried > 0 && l.tried%len(l.hosts) == 0
	l.next = (l.next + 1) % len(l.hosts)
	l.tried++
	return l.hosts[l.next], triedAll
}
