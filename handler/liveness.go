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

	// A service may be back before it is checked. So it also counts as dead if breaksAtOnce requests
	// break off within lingerCheck, or if any does within deathMemory of an earlier death.
	breaksAtOnce = 3
	deathMemory  = 5 * time.Minute
)

// liveness tells a service that has died from a request that has failed.
type liveness struct {
	endpoint
	checks singleflight.Group

	mu      sync.Mutex
	diedAt  time.Time
	dead    bool      // it has died, and no check has passed since
	brokeAt time.Time // when the latest burst of broken requests began
	breaks  int       // the requests in that burst
}

// check returns nil if the service is alive. It posts nothing. Calls at the same time share one connection.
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

// connect returns nil if the service accepts a connection, and then keeps it open or answers a question.
func (l *liveness) connect() error {
	began := time.Now()
	conn, err := l.dial(context.Background())
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	// A refusal takes a round trip, as connecting did.
	wait := lingerCheck + min(time.Since(began), 5*lingerCheck)
	err = conn.SetReadDeadline(time.Now().Add(wait))
	if err == nil {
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

// answers reports whether the service replies to a request that HTTP defines as harmless. It is for a
// service that closes a new connection at once, as a live one may do to a client that says nothing.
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

// refusesCertificate reports whether the service refuses the client's certificate. It connects anew,
// since a request can break off before that refusal is read.
func (l *liveness) refusesCertificate(ctx context.Context) bool {
	return l.secure != nil && brokerurl.RefusesCertificate(l.check(ctx))
}

// checkIfDead returns an error while a service that has died is not back. Requests to it would seem to kill it again.
func (l *liveness) checkIfDead(ctx context.Context) error {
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

// died records that a request has broken off, and reports whether that is because the service has died.
func (l *liveness) died(ctx context.Context) bool {
	l.mu.Lock()
	if time.Since(l.brokeAt) > lingerCheck {
		l.brokeAt = time.Now()
		l.breaks = 0
	}
	l.breaks++
	diedLately := time.Since(l.diedAt) < deathMemory
	l.mu.Unlock()

	away := diedLately || l.check(ctx) != nil && ctx.Err() == nil
	l.mu.Lock()
	defer l.mu.Unlock()
	if !away && l.breaks < breaksAtOnce {
		return false
	}
	l.dead = true
	if !diedLately {
		l.diedAt = time.Now()
	}
	return true
}
