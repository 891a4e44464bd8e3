package kafka

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
)

// BrokenConnections implements broker.ConnectionCounter.
func (b *Broker) BrokenConnections() int64 { return b.broken.Load() }

// A countedConn counts itself as broken at its first failure, unless the client has closed it.
type countedConn struct {
	net.Conn
	broken *atomic.Int64
	ended  atomic.Bool
}

func (c *countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.record(err)
	return n, err
}

func (c *countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.record(err)
	return n, err
}

func (c *countedConn) Close() error {
	c.ended.Store(true)
	return c.Conn.Close()
}

// record passes over a deadline, since that is also how the client cancels a request.
func (c *countedConn) record(err error) {
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) && !c.ended.Swap(true) {
		c.broken.Add(1)
	}
}
