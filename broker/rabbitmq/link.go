package rabbitmq

import (
	"cmp"
	"context"
	"sync"

	"golang.org/x/sync/semaphore"
)

// A link is a connection that is opened at its first use, and again when it has failed.
type link struct {
	broker  *Broker
	name    string
	dialing *semaphore.Weighted

	mu       sync.Mutex
	conn     *publishConnection
	finished bool // no new connection may last
}

func (b *Broker) newLink(name string) *link {
	return &link{broker: b, name: name, dialing: semaphore.NewWeighted(1)}
}

// connect returns the link's connection, and opens a new one if that has closed.
func (l *link) connect(ctx context.Context) (*publishConnection, error) {
	if err := l.dialing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer l.dialing.Release(1)
	current := l.current()
	if current != nil && !current.IsClosed() {
		return current, nil
	}
	b := l.broker
	addresses := b.hosts.InOrder()
	if current != nil {
		// The last connection's node is down, or has no replica of a stream.
		addresses = b.hostsAfter(current.address)
	}
	conn, err := b.dialFirstOf(ctx, addresses, l.name, b.heartbeatFor(0))
	if err != nil {
		return nil, cmp.Or(misconfigured(err), err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = &publishConnection{connection: conn, idle: make(chan *confirmChannel, 2)}
	if l.finished {
		conn.cut()
	}
	return l.conn, nil
}

func (l *link) current() *publishConnection {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn
}

// disconnect closes the present connection, if there is one.
func (l *link) disconnect() {
	if conn := l.current(); conn != nil {
		conn.closeQuickly()
	}
}

// finish closes the link for good.
func (l *link) finish() {
	l.mu.Lock()
	l.finished = true
	l.mu.Unlock()
	l.disconnect()
}
