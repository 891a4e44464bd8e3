package activemq

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/Azure/go-amqp"
	"golang.org/x/sync/semaphore"
)

// A lazyConn is a connection that is opened on first use, and again once it has failed.
type lazyConn struct {
	broker  *Broker
	name    string
	dialing *semaphore.Weighted

	mu   sync.Mutex
	conn *connection
}

func (b *Broker) newLazyConn(name string) *lazyConn {
	return &lazyConn{broker: b, name: name, dialing: semaphore.NewWeighted(1)}
}

// get returns the connection, and dials if there is none or it has failed.
func (l *lazyConn) get(ctx context.Context) (*connection, error) {
	if err := l.dialing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.dialing.Release(1)
	l.mu.Lock()
	conn := l.conn
	l.mu.Unlock()
	if conn != nil {
		select {
		case <-conn.Done():
		default:
			return conn, nil
		}
	}
	conn, err := l.broker.dial(ctx, l.name)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = conn
	return conn, cmp.Or(misconfigured(err), err)
}

// use calls fn with the connection. It drops one whose session has ended, which no later link could use.
func (l *lazyConn) use(ctx context.Context, fn func(*connection) error) error {
	conn, err := l.get(ctx)
	if err != nil {
		return err
	}
	err = fn(conn)
	if _, ended := errors.AsType[*amqp.SessionError](err); ended {
		conn.close()
	}
	return err
}

// close closes the connection, if there is one. A later get dials again.
func (l *lazyConn) close() {
	l.mu.Lock()
	conn := l.conn
	l.conn = nil
	l.mu.Unlock()
	if conn != nil {
		conn.close()
	}
}
