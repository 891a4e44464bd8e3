package remoting

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// Timeout is how long a server gets to answer, beyond the time that a request asks it to wait.
const Timeout = 10 * time.Second

// A Client keeps one connection to each server that it has been asked to call.
type Client struct {
	Dial  func(ctx context.Context, address string) (net.Conn, error)
	Login func() (Login, error) // for each request; nil for none

	// Notified, if set, is given each request that a server sends. It must not block.
	Notified func(*Frame)

	// Broken, if set, is called for each connection that fails with a request under way. Servers close idle ones.
	Broken func()

	mu      sync.Mutex
	servers map[string]*server
	readers sync.WaitGroup
}

type server struct {
	dialing *semaphore.Weighted
	conn    *conn // under the Client's lock
}

type conn struct {
	net.Conn
	writing *semaphore.Weighted
	broken  context.Context
	fail    context.CancelCauseFunc

	mu      sync.Mutex
	last    int32
	waiting map[int32]pending
	wasBusy bool // a request was under way when it was first closed
}

// A pending request is one with no response yet. Its watchdog closes the connection, even if the caller has given up,
// or callers with short deadlines would keep a dead connection for good.
type pending struct {
	reply    chan *Frame
	watchdog *time.Timer
}

// A Request is what Call sends.
type Request struct {
	Code   int
	Fields Fields
	Body   []byte
	Wait   time.Duration // for how long the server may hold it
}

// connect returns the connection to a server, and opens one if there is none or it has broken.
func (c *Client) connect(ctx context.Context, address string) (*conn, error) {
	c.mu.Lock()
	if c.servers[address] == nil {
		if c.servers == nil {
			c.servers = map[string]*server{}
		}
		c.servers[address] = &server{dialing: semaphore.NewWeighted(1)}
	}
	s := c.servers[address]
	c.mu.Unlock()

	if err := s.dialing.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.dialing.Release(1)
	if s.conn != nil && s.conn.broken.Err() == nil {
		return s.conn, nil
	}
	socket, err := c.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	fresh := &conn{Conn: socket, writing: semaphore.NewWeighted(1), waiting: map[int32]pending{}}
	fresh.broken, fresh.fail = context.WithCancelCause(context.Background())
	c.mu.Lock()
	defer c.mu.Unlock()
	s.conn = fresh
	if c.servers[address] != s {
		fresh.close(errReleased)
	} else {
		c.readers.Go(func() {
			fresh.read(c.Notified)
			if fresh.failedInUse() && c.Broken != nil {
				c.Broken()
			}
		})
	}
	return fresh, nil
}

func (c *conn) close(cause error) {
	c.mu.Lock()
	if c.broken.Err() == nil {
		c.wasBusy = len(c.waiting) > 0
	}
	c.fail(cause)
	c.mu.Unlock()
	_ = c.Close() // the cause is what callers hear
}

// errReleased is the cause with which the Client itself closes a connection.
var errReleased = fmt.Errorf("%w", net.ErrClosed)

// failedInUse reports whether a closed connection has failed while a request was under way.
func (c *conn) failedInUse() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.wasBusy && !errors.Is(context.Cause(c.broken), errReleased)
}

// read passes each frame to whoever waits for it, until the connection breaks.
func (c *conn) read(notified func(*Frame)) {
	r := bufio.NewReaderSize(c, 32<<10)
	for {
		f, err := readFrame(r)
		if err != nil {
			c.close(err)
			return
		}
		if f.Flag&responseFlag != 0 {
			if reply := c.forget(f.Opaque); reply != nil {
				reply <- f
			}
		} else if notified != nil {
			notified(f)
		}
	}
}

// forget ends the wait for a response, and returns where that would go, or nil.
func (c *conn) forget(opaque int32) chan *Frame {
	c.mu.Lock()
	defer c.mu.Unlock()
	p, has := c.waiting[opaque]
	if has {
		p.watchdog.Stop()
		delete(c.waiting, opaque)
	}
	return p.reply
}

var errSilent = errors.New("it did not answer in time")

// Call sends a request, never twice, and waits for the response. It returns the response also beside an
// *Error.
func (c *Client) Call(ctx context.Context, address string, req Request) (*Frame, error) {
	conn, err := c.connect(ctx, address)
	if err != nil {
		return nil, err
	}
	f := &Frame{Code: req.Code, Language: "GO", Version: version, Fields: Fields{}, Body: req.Body}
	reply := make(chan *Frame, 1)
	maps.Copy(f.Fields, req.Fields)
	if c.Login != nil {
		login, err := c.Login()
		if err != nil {
			return nil, err
		}
		login.sign(f)
	}
	conn.mu.Lock()
	conn.last++
	f.Opaque = conn.last
	conn.waiting[f.Opaque] = pending{reply, time.AfterFunc(req.Wait+Timeout, func() { conn.close(errSilent) })}
	conn.mu.Unlock()

	if err := conn.write(ctx, f); err != nil {
		conn.forget(f.Opaque)
		return nil, err
	}
	select {
	case f := <-reply:
		if f.Code != 0 {
			return f, &Error{f.Code, f.Remark}
		}
		return f, nil
	case <-conn.broken.Done():
		conn.forget(f.Opaque)
		return nil, fmt.Errorf("the connection to %s: %w", address, context.Cause(conn.broken))
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// write sends a frame. A failure of the socket closes the connection, which is how the caller hears of it.
func (c *conn) write(ctx context.Context, f *Frame) error {
	b, err := f.encode()
	if err == nil {
		err = c.writing.Acquire(ctx, 1)
	}
	if err != nil {
		return err
	}
	defer c.writing.Release(1)
	// Half a frame would spoil the connection, so one that is given up gets a moment to leave.
	written := make(chan struct{})
	defer close(written)
	defer context.AfterFunc(ctx, func() {
		select {
		case <-written:
		case <-time.After(Timeout / 20):
			c.close(errSilent)
		}
	})()
	if _, err := c.Write(b); err != nil {
		c.close(err)
	}
	return nil
}

// Close ends the connections. A later Call opens new ones.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.servers {
		if s.conn != nil {
			s.conn.close(errReleased)
		}
	}
	c.servers = nil
	c.readers.Wait()
}
