package handler

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// writeGrace is how long the rest of a request may take once its reply has been read, as in net/http.
const writeGrace = 50 * time.Millisecond

var (
	errLargeHeader  = fmt.Errorf("the reply's header has more than %d bytes", maxReplyHeader)
	errBareLineFeed = errors.New("a line of the reply ends without a carriage return")
)

// A socket is what fasthttp keeps as a connection. It adds what net/http has its two goroutines for:
//
//   - A request ends with its context, also while it connects.
//   - A kept connection is replaced if the service has closed it, or has sent anything on it.
//   - A reply is read while its request is still being sent, so a service may refuse a large body unread.
type socket struct {
	// inUse is held for a turn, which can end a moment after fasthttp has given the socket to the next request.
	inUse    sync.Mutex
	conn     net.Conn // nil while it is not connected
	raw      syscall.RawConn
	isClosed atomic.Bool

	// Only the request to which fasthttp has given the socket uses these.
	turn      *turn
	isSending bool   // the turn has begun, and has not come to its reply
	unsent    []byte // what was written before that, or has not fitted into the system's buffer
}

// A socketAddr leads from a fasthttp.Response to its socket.
type socketAddr struct{ socket *socket }

func (socketAddr) Network() string { return "socket" }
func (socketAddr) String() string  { return "socket" }

func (s *socket) LocalAddr() net.Addr  { return socketAddr{s} }
func (s *socket) RemoteAddr() net.Addr { return socketAddr{s} }

// fasthttp is given no timeouts, so it only ever clears these deadlines.
func (*socket) SetDeadline(time.Time) error      { return nil }
func (*socket) SetReadDeadline(time.Time) error  { return nil }
func (*socket) SetWriteDeadline(time.Time) error { return nil }

// Write never waits, and never fails. If the connection has broken, Read tells, after any reply that came before.
func (s *socket) Write(p []byte) (int, error) {
	sent := 0
	if s.isSending && len(s.unsent) == 0 {
		sent = s.writeWhatFits(p)
	}
	s.unsent = append(s.unsent, p[sent:]...)
	return len(p), nil
}

func (s *socket) writeWhatFits(p []byte) (n int) {
	_ = s.raw.Write(func(fd uintptr) bool {
		n, _ = syscall.Write(int(fd), p)
		return true
	})
	return max(n, 0)
}

func (s *socket) Read(p []byte) (int, error) {
	s.isSending = false
	if len(s.unsent) > 0 {
		s.turn.sendRest(s.unsent)
		s.unsent = nil
	}
	if head := s.turn.head; !s.turn.hasHead && bytes.Count(head, []byte("\n")) != bytes.Count(head, []byte("\r\n")) {
		return 0, errBareLineFeed // fasthttp would wait for ever for the end of such a head
	}
	return s.turn.Read(p)
}

// Close closes the connection, or leaves that to the end of the turn.
func (s *socket) Close() error {
	s.isClosed.Store(true)
	if s.inUse.TryLock() {
		s.disconnect()
		s.inUse.Unlock()
	}
	return nil
}

// isStale reports whether an idle connection has ended, or has bytes that no request has asked for.
func (s *socket) isStale() bool {
	var err error
	_ = s.raw.Read(func(fd uintptr) bool {
		_, _, err = syscall.Recvfrom(int(fd), make([]byte, 1), syscall.MSG_PEEK)
		return true
	})
	return !errors.Is(err, syscall.EAGAIN)
}

func (s *socket) connect(ctx context.Context, at *endpoint) (err error) {
	s.disconnect()
	if s.conn, err = at.dial(ctx); err != nil {
		return err
	}
	s.raw, err = s.conn.(syscall.Conn).SyscallConn()
	return err
}

func (s *socket) disconnect() {
	if s.conn != nil {
		_ = s.conn.Close() // Nothing more is expected of it.
		s.conn = nil
	}
}

// A turn is one request's use of a socket.
type turn struct {
	ctx      *wait
	socket   *socket    // nil until the turn has begun
	restSent chan error // nil unless sendRest was called

	reused  bool   // the connection was a kept one
	head    []byte // what has been read, until hasHead
	hasHead bool
	err     error // why nothing more can be read
}

// reset prepares the turn of a new request.
func (t *turn) reset(ctx *wait) { *t = turn{ctx: ctx, head: t.head[:0]} }

// begin takes a socket, and connects it if need be.
func (t *turn) begin(s *socket, at *endpoint) error {
	s.inUse.Lock()
	t.socket = s
	t.reused = s.conn != nil && !s.isStale()
	if !t.reused {
		t.err = s.connect(t.ctx, at)
	}
	t.ctx.closeAtEnd(s.conn)
	if t.ctx.Err() != nil {
		t.err = context.Cause(t.ctx)
	}
	if t.err != nil {
		return t.err
	}
	s.turn = t
	s.isSending = true
	return nil
}

// sendRest sends the end of the request in the background.
func (t *turn) sendRest(rest []byte) {
	conn, sent := t.socket.conn, make(chan error, 1)
	t.restSent = sent
	go func() {
		_, err := conn.Write(rest)
		sent <- err
	}()
}

// Read reads the reply, and bounds its head.
func (t *turn) Read(p []byte) (n int, err error) {
	if !t.hasHead {
		p = p[:min(len(p), maxReplyHeader-len(t.head))]
		if len(t.head) == maxReplyHeader {
			t.err = errLargeHeader
		}
	}
	if t.err != nil {
		return 0, t.err
	}
	n, t.err = t.socket.conn.Read(p)
	if errors.Is(t.err, net.ErrClosed) {
		t.err = context.Cause(t.ctx)
	}
	if !t.hasHead {
		t.head = append(t.head, p[:n]...)
	}
	return n, t.err
}

// end gives the socket up. Its connection stays open only if the request was sent whole, and was not cancelled.
func (t *turn) end() {
	s := t.socket
	if s == nil {
		return
	}
	isSent := t.awaitRest()
	t.ctx.closeAtEnd(nil)
	if !isSent || t.err != nil || t.ctx.Err() != nil {
		s.disconnect()
	}
	t.reset(nil)
	s.inUse.Unlock()
	if s.isClosed.Load() {
		_ = s.Close()
	}
}

// awaitRest waits for the end of sendRest, and reports whether the whole request has been sent.
func (t *turn) awaitRest() bool {
	if t.restSent == nil {
		return true
	}
	conn := t.socket.conn
	_ = conn.SetWriteDeadline(time.Now().Add(writeGrace)) // It fails only on a closed connection, as the write does.
	return <-t.restSent == nil && conn.SetWriteDeadline(time.Time{}) == nil
}
