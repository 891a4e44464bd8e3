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

// A Rotor connects when it is first used.
type Rotor[C io.Closer] struct {
	hosts   []string
	connect func(ctx context.Context, host string) (C, error)
	closers sync.WaitGroup

	turn    *semaphore.Weighted // a lock that a context can stop waiting for
	next    int
	current atomic.Pointer[C]
	closed  bool
}

// New returns a Rotor that starts with the first host.
func New[C io.Closer](hosts []string, connect func(ctx context.Context, host string) (C, error)) *Rotor[C] {
	return &Rotor[C]{hosts: hosts, connect: connect, turn: semaphore.NewWeighted(1)}
}

// Use calls fn with the connection, and gives that up if fn fails.
func (r *Rotor[C]) Use(ctx context.Context, fn func(C) error) error {
	conn, err := r.get(ctx)
	if err != nil {
		return err
	}
	if err = fn(*conn); err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		r.drop(conn)
	}
	return err
}

func (r *Rotor[C]) get(ctx context.Context) (*C, error) {
	if err := r.turn.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer r.turn.Release(1)
	if r.closed {
		return nil, net.ErrClosed
	}
	if conn := r.current.Load(); conn != nil {
		return conn, nil
	}
	host := r.hosts[r.next]
	r.next = (r.next + 1) % len(r.hosts)
	conn, err := r.connect(ctx, host)
	if err != nil {
		return nil, err
	}
	r.current.Store(&conn)
	return &conn, nil
}

// drop does not wait, since a goodbye to a silent host takes time.
func (r *Rotor[C]) drop(conn *C) {
	if conn != nil && r.current.CompareAndSwap(conn, nil) {
		r.closers.Go(func() { _ = (*conn).Close() })
	}
}

// Close closes the connection.
func (r *Rotor[C]) Close() error {
	_ = r.turn.Acquire(context.Background(), 1)
	r.drop(r.current.Load())
	r.closed = true
	r.turn.Release(1)
	r.closers.Wait()
	return nil
}
