// Package failover keeps a connection to one of a cluster's hosts, and moves on to
// the next when that fails. A client that spreads its calls over all hosts would
// keep sending some to the one that is cut off.
package failover

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"
)

// A Conn is a connection of type C to one host at a time. It connects when it is first used.
type Conn[C io.Closer] struct {
	hosts   []string
	connect func(ctx context.Context, host string) (C, error)
	closers sync.WaitGroup

	lock    *semaphore.Weighted // a lock that a context can stop waiting for
	next    int                 // the host to try next
	current atomic.Pointer[C]
	closed  bool
}

// New returns a Conn that starts with the first host.
func New[C io.Closer](hosts []string, connect func(ctx context.Context, host string) (C, error)) *Conn[C] {
	return &Conn[C]{hosts: hosts, connect: connect, lock: semaphore.NewWeighted(1)}
}

// Use calls fn with the connection. If fn fails, it closes that, and the next call connects to the next host.
func (c *Conn[C]) Use(ctx context.Context, fn func(C) error) error {
	conn, err := c.get(ctx)
	if err != nil {
		return err
	}
	err = fn(*conn)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		c.drop(conn)
	}
	return err
}

// get returns the current connection, or makes one.
func (c *Conn[C]) get(ctx context.Context) (*C, error) {
	if err := c.lock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer c.lock.Release(1)
	if c.closed {
		return nil, net.ErrClosed
	}
	if conn := c.current.Load(); conn != nil {
		return conn, nil
	}
	host := c.hosts[c.next]
	c.next = (c.next + 1) % len(c.hosts)
	conn, err := c.connect(ctx, host)
	if err != nil {
		return nil, err
	}
	c.current.Store(&conn)
	return &conn, nil
}

// drop closes conn if it is still the current one. It does not wait, since a goodbye to a silent host takes time.
func (c *Conn[C]) drop(conn *C) {
	if conn != nil && c.current.CompareAndSwap(conn, nil) {
		c.closers.Go(func() { _ = (*conn).Close() })
	}
}

// Close closes the connection, refuses later calls, and waits until all connections that it has dropped are closed too.
func (c *Conn[C]) Close() error {
	_ = c.lock.Acquire(context.Background(), 1)
	c.drop(c.current.Load())
	c.closed = true
	c.lock.Release(1)
	c.closers.Wait()
	return nil
}
