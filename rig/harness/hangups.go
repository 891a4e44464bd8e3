package harness

import (
	"errors"
	"net"
	"sync"
	"syscall"
)

// openCalls are the requests that a Service works on, each with a channel that is closed at its end.
type openCalls struct{ byConn sync.Map }

func (c *openCalls) add(conn net.Conn) (remove func()) {
	ended := make(chan struct{})
	c.byConn.Store(conn, ended)
	return func() {
		c.byConn.Delete(conn)
		close(ended)
	}
}

// awaitHungUp waits for the end of each request whose caller has closed its connection.
func (c *openCalls) awaitHungUp() {
	for conn, ended := range c.byConn.Range {
		if hasHungUp(conn.(net.Conn)) {
			<-ended.(chan struct{})
		}
	}
}

// hasHungUp asks the kernel, which knows of a closed connection before net/http cancels the request's context.
func hasHungUp(conn net.Conn) bool {
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return true
	}
	isOpen := false
	_ = raw.Control(func(fd uintptr) { // It fails only if the connection is closed.
		n, _, err := syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		isOpen = n > 0 || errors.Is(err, syscall.EAGAIN)
	})
	return !isOpen
}
