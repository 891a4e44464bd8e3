package rabbitmq

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/login"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

// standbyInterval is how often a member on standby looks at the queue.
const standbyInterval = 250 * time.Millisecond

// A queue is one queue of a subscription, from one connection to the next.
type queue struct {
	broker    *Broker
	topic     broker.Topic
	name      string // the topic's, or that of a shard or side queue
	partition int32
	shard     string // its number, if it is one
	primary   bool   // it declares the topic, and says whether that can be consumed
	sub       *broker.Subscription
	sink      broker.Sink
	log       *slog.Logger
	login     *login.Rule

	waitCause atomic.Pointer[error] // why a shard or side queue waits

	// These are of the latest claim on an unordered queue, for adoptLogs.
	lockNumber atomic.Int32
	hasShelf   atomic.Bool

	declared     bool // the Declaration has been applied
	hasClaimed   bool // a claim has started
	ackTimeout   time.Duration
	blockedUntil time.Time // see mayShelve
	shelfDenied  bool      // the member lacks a permission that the shelf needs
	lockDenied   bool      // the last claim on an unordered queue was not allowed a lock
	retryDenied  bool      // it has logged that it may not use the retry queue
	suspended    bool      // see suspendIfNearLimit
}

func (q *queue) shelfName() string { return q.broker.names.helper(q.name, broker.RoleShelf) }

func (q *queue) retryName() string { return q.broker.names.helper(q.name, broker.RoleRetry) }

// waiting reports why the queue cannot be consumed, or with nil that it can. The primary queue reports that for its
// whole topic. A shard or side queue only logs each new cause.
func (q *queue) waiting(cause error) {
	if q.primary {
		q.sink.Waiting(q.topic.Name, cause)
		return
	}
	if cause == nil {
		q.waitCause.Store(nil)
		return
	}
	if was := q.waitCause.Swap(&cause); was == nil || (*was).Error() != cause.Error() {
		q.log.Warn("waiting", "cause", cause)
	}
}

// dial opens a connection for a claim on the queue.
func (q *queue) dial(ctx context.Context) (*connection, error) {
	conn, err := q.broker.dial(ctx, "weir "+q.name, q.broker.heartbeatFor(q.sub.SessionTimeout))
	if err != nil {
		return nil, err
	}
	q.login.Succeeded()
	conn.timeout = max(claimCallTimeout, 2*conn.Config.Heartbeat)
	return conn, nil
}

// declare applies the broker's Declaration for a new connection. The first time it waits for that. Later it does so in
// the background, until ctx ends: a binding is a write to the cluster's metadata, which can hang while a node is
// frozen, just when members connect again.
func (q *queue) declare(ctx context.Context, conn *connection, helpers *sync.WaitGroup) error {
	d := q.broker.declare
	if d == nil {
		return nil
	}
	if !q.declared {
		err := d.apply(conn, q.topic)
		q.declared = err == nil
		return err
	}
	helpers.Go(func() {
		warn := true
		for {
			err := q.broker.onNewConnection(ctx, func(conn *publishConnection) error { return d.apply(conn.connection, q.topic) })
			if err == nil || !pause.For(ctx, session.MaxWait) {
				return
			}
			if warn {
				q.log.Warn("cannot check the queue's bindings; consuming goes on, and weir tries again", "error", err)
			}
			warn = false
		}
	})
	return nil
}

// connect opens a connection, takes a claim on the queue and consumes it, until the connection or the claim ends. The
// end of ctx starts a drain.
func (q *queue) connect(ctx context.Context) error {
	return q.runClaim(ctx, (*claim).prepare, (*claim).consume)
}

// runClaim opens a connection for a claim, and calls prepare and then hold. Their ctx ends when the claim fails. stop is
// runClaim's own ctx: it cuts prepare short, and has hold drain.
func (q *queue) runClaim(ctx context.Context, prepare func(*claim, context.Context) error, hold func(c *claim, ctx, stop context.Context) error) error {
	conn, err := q.dial(ctx)
	if err != nil {
		return err
	}
	claimCtx, end := context.WithCancelCause(context.WithoutCancel(ctx))
	c := newClaim(q, conn, end)
	defer c.clearSpools()
	defer c.helpers.Wait()
	defer conn.close()
	defer end(nil)

	// Until there is a claim to drain, a stop may cut any call short.
	stopCutting := context.AfterFunc(ctx, func() {
		end(ctx.Err())
		conn.cut()
	})
	err = prepare(c, claimCtx)
	notCut := stopCutting()
	if notCut && err == nil {
		err = hold(c, claimCtx, ctx)
	}
	if errors.Is(err, context.Canceled) && claimCtx.Err() != nil {
		err = context.Cause(claimCtx)
	}
	return conn.explain(err)
}
