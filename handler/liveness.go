package handler

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/weir/weir/internal/base/brokerurl"
)

const (
	// lingerCheck is how long a connection must stay open to show a live service.
	// A process that is dying still accepts one, and so does a container's proxy.
	lingerCheck = 50 * time.Millisecond

	// A service may be back before it is checked. So it has also died if this many
	// requests break within that time, or if any breaks soon after an earlier death.
	breaksAtOnce = 3
	deathMemory  = 5 * time.Minute
)

// liveness tells a service that has died from a request that has failed.
type liveness struct {
	endpoint
	checks singleflight.Group

	mu      sync.Mutex
	diedAt  time.Time
	dead    bool
	brokeAt time.Time
	breaks  int // since then
}

// check connects, and posts nothing. Calls at the same time share one.
func (l *liveness) check(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	result := l.checks.DoChan("", func() (any, error) { return nil, l.connect() })
	select {
	case r := <-result:
		if r.Err != nil {
			return fmt.Errorf("%w: %w", ErrAway, r.Err)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("%w: %w", ErrAway, ctx.Err())
	}
}

func (l *liveness) connect() error {
	began := time.Now()
	conn, err := l.dial(context.Background())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	// A refusal takes a round trip, as connecting did.
	if err = conn.SetReadDeadline(time.Now().Add(lingerCheck + min(time.Since(began), 5*lingerCheck))); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil
	}
	if brokeOff(err) && l.answers() {
		return nil
	}
	return err
}

// answers is asked when a new connection has been closed at once. A live server may do that
// to a client that says nothing, so this asks it a question that HTTP defines as harmless.
func (l *liveness) answers() bool {
	conn, err := l.dial(context.Background())
	if err != nil {
		return false
	}
	defer func() { _ = conn.Close() }()
	if conn.SetDeadline(time.Now().Add(refusalTime)) != nil {
		return false
	}
	if _, err := io.WriteString(conn, "OPTIONS * HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"); err != nil {
		return false
	}
	_, err = conn.Read(make([]byte, 1))
	return err == nil
}

// refusesCertificate is asked when a request has broken off, which it can before the refusal is read.
func (l *liveness) refusesCertificate(ctx context.Context) bool {
	return l.secure != nil && brokerurl.RefusesCertificate(l.check(ctx))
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

// died is asked when a request has broken off.
func (l *liveness) died(ctx context.Context) bool {
	l.mu.Lock()
	if time.Since(l.brokeAt) > lingerCheck {
		l.brokeAt, l.breaks = time.Now(), 0
	}
	l.breaks++
	known := time.Since(l.diedAt) < deathMemory
	l.mu.Unlock()

	away := known || l.check(ctx) != nil && ctx.Err() == nil
	l.mu.Lock()
	defer l.mu.Unlock()
	if !away && l.breaks < breaksAtOnce {
		return false
	}
	if l.dead = true; !known {
		l.diedAt = time.Now()
	}
	return true
}
