package handler

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
)

// lingerCheck is how long a connection must stay open to show a live service. A
// process that is dying still accepts one, and so does a container's proxy.
const lingerCheck = 50 * time.Millisecond

// liveness tells a service that has died from a request that has failed.
type liveness struct {
	address string
	secure  bool
	checks  singleflight.Group

	mu     sync.Mutex
	diedAt time.Time
	dead   bool
}

// check connects, and sends no request. Calls at the same time share one.
func (l *liveness) check(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := l.checks.DoChan("", func() (any, error) { return nil, l.connect() })
	select {
	case r := <-result:
		if r.Err != nil {
			return fmt.Errorf("the handler is away: %w", r.Err)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the handler is away: %w", ctx.Err())
	}
}

func (l *liveness) connect() (err error) {
	dialer := &net.Dialer{Timeout: dialTimeout}
	var conn net.Conn
	if l.secure {
		conn, err = tls.DialWithDialer(dialer, "tcp", l.address, nil)
	} else {
		conn, err = dialer.Dial("tcp", l.address)
	}
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if err = conn.SetReadDeadline(time.Now().Add(lingerCheck)); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	return err
}

// awaitReturn keeps requests from a dead service, where they would seem to kill it again.
func (l *liveness) awaitReturn(ctx context.Context) error {
	l.mu.Lock()
	dead := l.dead
	l.mu.Unlock()
	if !dead {
		return nil
	}
	err := l.check(ctx)
	if err == nil {
		l.mu.Lock()
		l.dead = false
		l.mu.Unlock()
	}
	return err
}

// diedSince is asked when a request that began at sent has broken off.
func (l *liveness) diedSince(ctx context.Context, sent time.Time) bool {
	l.mu.Lock()
	known := l.diedAt.After(sent)
	l.mu.Unlock()
	if known {
		return true
	}
	if l.check(ctx) == nil || ctx.Err() != nil {
		return false
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dead, l.diedAt = true, time.Now()
	return true
}
