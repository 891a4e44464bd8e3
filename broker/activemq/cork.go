package activemq

import (
	"net"
	"sync"
)

// A cork turns the frames of many accepts, which the client writes one by one, into one write.
type cork struct {
	net.Conn

	mu     sync.Mutex
	corked bool
	kept   []byte
}

func (c *cork) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.corked {
		return c.Conn.Write(p)
	}
	c.kept = append(c.kept, p...)
	return len(p), nil
}

// together writes all that is written during fn at its end. Of two calls that overlap, the first to end writes for both.
func (c *cork) together(fn func() error) error {
	c.mu.Lock()
	c.corked = true
	c.mu.Unlock()
	err := fn()

	c.mu.Lock()
	defer c.mu.Unlock()
	_, failure := c.Conn.Write(c.kept)
	c.corked = false
	c.kept = c.kept[:0]
	if failure != nil {
		_ = c.Close() // the client believes that they were written
		return failure
	}
	return err
}
