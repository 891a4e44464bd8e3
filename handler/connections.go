package handler

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// idleTimeout is below the 5 s after which Node and uvicorn close an idle
	// connection, since a request that crosses such a close must be sent again.
	idleTimeout = 4 * time.Second

	// An HTTP/2 connection is pinged when it has been silent for this long, and dropped after as long again.
	pingTime = 5 * time.Second

	// refusalTime is how soon a connection must break for that to be taken as a refusal of
	// the request. After that the service has probably begun to work on it.
	refusalTime = time.Second

	// When a kept connection has failed, none is used for a while: pauseAfterClose if the server closed it,
	// and pauseAfterPings if its pings failed. The pause doubles, up to maxPause, while failures recur.
	pauseAfterClose = time.Second
	pauseAfterPings = 30 * time.Second
	maxPause        = time.Hour

	// maxReplyHeader bounds a reply's header, together with the 1xx replies before it.
	maxReplyHeader = 64 << 10
)

// connections carry requests to a service. They are kept for later requests, except for a while
// after that has gone wrong. Then each request has a connection of its own, which cannot be stale
// and needs no pings. So a server that is too busy to answer pings, or refuses them, still works.
type connections struct {
	kept, single client
	secure       bool
	replies      atomic.Int64 // counts them, on all connections

	epoch     time.Time
	reuseFrom atomic.Int64 // when kept connections may be used again, as a time.Duration since the epoch

	mu       sync.Mutex
	pause    time.Duration // the length of the last pause
	pauseEnd time.Duration
}

// A request is what differs from one of a handler's requests to the next.
type request struct {
	header header
	body   []byte
}

// A client sends requests, and returns replies of which only the head has been read. It ends a request with its
// context, follows no redirect, and sends nothing again that a service may have read.
type client interface {
	roundTrip(*wait, request) (*reply, progress, error)
	closeIdle()
}

// progress is how far a request has come.
type progress struct {
	reused   bool // it went on a kept connection
	answered bool // a byte of a reply has come
}

// newConnections returns connections for requests like template.
func newConnections(at *endpoint, template *http.Request) (c *connections, err error) {
	c = &connections{single: newSingleUseClient(at, template), secure: at.secure != nil, epoch: time.Now()}
	if c.secure {
		c.kept = newKeptClient(at, template)
	} else {
		c.kept, err = newPlainClient(at, template)
	}
	return c, err
}

// A hangUpError is that of a request whose connection broke at once, without a byte of a reply.
type hangUpError struct {
	error
	reused bool
}

func (e hangUpError) Unwrap() error { return e.error }

// send sends a request, on a kept connection unless their use is paused.
func (c *connections) send(ctx *wait, req request) (*reply, error) {
	if time.Since(c.epoch) < time.Duration(c.reuseFrom.Load()) {
		return c.sendAlone(ctx, req)
	}
	replies := c.replies.Load()
	resp, err := c.roundTrip(ctx, c.kept, req)
	switch {
	case err == nil:
	case errors.Is(err, errPingsFailed):
		c.pauseReuse(pauseAfterPings)
	case errors.Is(err, context.DeadlineExceeded) && c.secure && c.replies.Load() == replies:
		// An HTTP/2 connection outlives its requests, and a short timeout ends before the pings can tell.
		c.mu.Lock()
		defer c.mu.Unlock()
		c.reuseAfter(2 * pingTime)
	}
	return resp, err
}

// sendAlone sends a request on a new connection, which is closed with the reply's body.
func (c *connections) sendAlone(ctx *wait, req request) (*reply, error) {
	return c.roundTrip(ctx, c.single, req)
}

// resend sends a request again, on a new connection, after a kept one was closed under it.
// A reply shows that the kept connection was at fault, and not the request.
func (c *connections) resend(ctx *wait, req request) (*reply, error) {
	resp, err := c.sendAlone(ctx, req)
	if err == nil {
		c.pauseReuse(pauseAfterClose)
	}
	return resp, err
}

// roundTrip sends a request, and gives its error a type that says how it failed.
func (c *connections) roundTrip(ctx *wait, by client, req request) (*reply, error) {
	began := time.Since(c.epoch)
	resp, seen, err := by.roundTrip(ctx, req)
	if err == nil {
		c.replies.Add(1)
		return resp, nil
	}
	err = tagTransportError(err)
	switch {
	case errors.Is(err, context.Canceled) && ctx.Err() != nil:
		err = context.Cause(ctx) // HTTP/2 does not say why
	case brokeOff(err) && !isAway(err) && !seen.answered && time.Since(c.epoch)-began < refusalTime:
		err = hangUpError{err, seen.reused}
	}
	return resp, err
}

// pauseReuse stops the use of kept connections for at least this long.
func (c *connections) pauseReuse(least time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Since(c.epoch)
	switch {
	case now < c.pauseEnd && c.pause >= least:
		return // another connection has failed for the same cause
	case now < c.pauseEnd+4*c.pause:
		c.pause = min(max(least, 2*c.pause), maxPause)
	default:
		c.pause = least
	}
	c.pauseEnd = now + c.pause
	c.reuseAfter(c.pause)
}

// reuseAfter lets no kept connection be used before d has passed. It needs c.mu.
func (c *connections) reuseAfter(d time.Duration) {
	c.reuseFrom.Store(max(c.reuseFrom.Load(), int64(time.Since(c.epoch)+d)))
}
