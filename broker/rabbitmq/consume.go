package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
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
	leads     bool // it declares the topic, and says whether that can be consumed
	sub       broker.Subscription
	sink      broker.Sink
	log       *slog.Logger
	reached   *atomic.Bool // a login has succeeded

	trouble atomic.Pointer[error] // why a shard or side queue waits

	declared     bool
	ackTimeout   time.Duration
	blockedUntil time.Time // see mayShelve
	unshelved    bool      // it lacks the rights for a shelf
	parked       bool
}

func (q *queue) shelfName() string { return q.broker.names.beside(q.name, broker.RoleShelf) }

// waiting speaks for the topic only if the queue leads it. A shard or side queue logs each new cause.
func (q *queue) waiting(cause error) {
	if q.leads {
		q.sink.Waiting(q.topic.Name, cause)
		return
	}
	if cause == nil {
		q.trouble.Store(nil)
		return
	}
	if was := q.trouble.Swap(&cause); was == nil || (*was).Error() != cause.Error() {
		q.log.Warn("waiting", "cause", cause)
	}
}

func (q *queue) dial(ctx context.Context) (*connection, error) {
	conn, err := q.broker.dial(ctx, "weir "+q.name, q.broker.heartbeatFor(q.sub.SessionTimeout))
	if err != nil {
		return nil, err
	}
	q.reached.Store(true)
	conn.timeout = max(claimCallTimeout, 2*conn.Config.Heartbeat)
	return conn, nil
}

// declare applies the broker's Declaration for a new connection. After the first time it does that beside the caller, until ctx
// ends. A binding is a write to the cluster's metadata, which can hang while a node is frozen, just when members connect again.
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

// connect serves the queue over one connection, until that or the claim ends.
func (q *queue) connect(ctx context.Context) error {
	conn, err := q.dial(ctx)
	if err != nil {
		return err
	}
	life, end := context.WithCancelCause(context.WithoutCancel(ctx))
	c := newClaim(q, conn, end)
	defer c.spool.clear()
	defer c.helpers.Wait()
	defer conn.close()
	defer end(nil)

	// Until there is a claim to drain, a stop may cut any call short.
	keep := context.AfterFunc(ctx, func() {
		end(ctx.Err())
		conn.cut()
	})
	err = c.prepare(life)
	if keep() && err == nil {
		err = c.consume(life, ctx)
	}
	if errors.Is(err, context.Canceled) && life.Err() != nil {
		err = context.Cause(life)
	}
	return conn.explain(err)
}

// prepare returns once the queue exists and this member may consume it.
func (c *claim) prepare(life context.Context) error {
	q := c.queue
	if q.leads {
		if err := q.declare(life, c.conn, &c.helpers); err != nil {
			return err
		}
	}
	if err := q.awaitQueue(life, c.conn); err != nil {
		return err
	}
	err := c.conn.ensure(q.shelfName(), nil)
	c.hasShelf = err == nil
	if q.unshelved = hasCode(err, amqp.AccessRefused); q.unshelved {
		q.sink.PermissionMissing(broker.ForDeliveryLimit, q.name, err)
	} else if err != nil {
		return err
	}
	if q.parked {
		if err := q.unpark(life, c.hasShelf); err != nil {
			return err
		}
	}
	if q.sub.Ordered {
		return c.awaitTurn(life)
	}

	c.lock, err = q.takeSeat(life, c.conn)
	switch {
	case err == nil:
		c.help(func() error { return c.lock.hold(life, idleProofInterval) })
	case errors.Is(err, broker.ErrDenied):
		q.sink.PermissionMissing(broker.ForQuarantine, q.name, err)
	case c.conn.IsClosed() || life.Err() != nil:
		return err
	default:
		q.log.Warn("this claim goes without crash quarantine", "error", err)
	}
	return nil
}

func (q *queue) awaitQueue(ctx context.Context, conn *connection) error {
	for {
		_, err := conn.count(q.name)
		if !hasCode(err, amqp.NotFound) {
			return err
		}
		if q.broker.declare != nil {
			q.declared = false
			return err
		}
		q.waiting(fmt.Errorf("the queue does not exist, or is on a node that is down: %w", err))
		if !pause.For(ctx, session.MaxWait) {
			return ctx.Err()
		}
	}
}

// awaitTurn takes the queue's lock, and waits until the last holder's messages are back.
func (c *claim) awaitTurn(life context.Context) (err error) {
	q := c.queue
	if c.lock, err = q.takeLock(life, c.conn); errors.Is(err, broker.ErrDenied) {
		return fmt.Errorf("order needs the lock %q, so nothing is consumed without it; "+
			"as an administrator, run weir setup with this member's flags, and grant what it lists with --print: %w", q.broker.names.lock(q.name, ""), err)
	} else if err != nil {
		return err
	}
	c.help(func() error { return c.lock.hold(life, c.lookInterval()) })
	quorum, err := c.conn.isQuorum(q.name)
	if err != nil {
		return err
	}
	c.classic = !quorum
	c.takeover = takeoverFrom(c.lock.found, c.classic, time.Now())
	_, err = c.awaitAlone(life)
	return err
}

// takeLock stands by until it has the lock. For a shard it only tries.
func (q *queue) takeLock(ctx context.Context, conn *connection) (*lock, error) {
	name, err := q.provideLock(ctx, conn, "")
	if err != nil {
		return nil, err
	}
	if !q.leads {
		return q.broker.tryLock(ctx, conn, name)
	}
	l, err := q.broker.contend(conn, name)
	if err != nil {
		return nil, err
	}
	announce := q.standingBy()
	for patience := tokenPatience; ; patience = knockInterval {
		if err := l.await(ctx, patience); !errors.Is(err, errLocked) {
			return l, err
		}
		// Without a knock, only a consumer on the queue shows that the lock has a token and a holder.
		knockErr := l.knock(ctx)
		if err := l.await(ctx, tokenPatience); !errors.Is(err, errLocked) {
			return l, err
		}
		found, err := conn.count(q.name)
		switch {
		case err != nil:
			return nil, err
		case knockErr != nil && found.consumers == 0:
			q.waiting(knockErr)
		default:
			announce()
		}
	}
}

// standingBy returns a function that says so. Only its first call is logged.
func (q *queue) standingBy() func() {
	say := sync.OnceFunc(func() { q.log.Info("standing by: order needs one consumer at a time, and the queue has another") })
	return func() {
		q.waiting(nil)
		say()
	}
}
