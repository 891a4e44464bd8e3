package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

// prepare waits until the queue exists, creates its shelf, takes the lock that the claim needs, and opens the retry queue.
func (c *claim) prepare(ctx context.Context) error {
	q := c.queue
	if q.primary {
		if err := q.declare(ctx, c.conn, &c.helpers); err != nil {
			return err
		}
	}
	if err := q.awaitQueue(ctx, c.conn); err != nil {
		return err
	}
	err := c.conn.ensure(q.shelfName(), nil)
	c.hasShelf = err == nil
	q.hasShelf.Store(c.hasShelf)
	q.shelfDenied = hasCode(err, amqp.AccessRefused)
	if q.shelfDenied {
		q.sink.PermissionMissing(broker.ForDeliveryLimit, q.name, err)
	} else if err != nil {
		return err
	}
	if q.suspended {
		if err := q.resume(ctx, c.hasShelf); err != nil {
			return err
		}
	}
	if q.sub.Ordered {
		err = c.awaitOwnership(ctx)
	} else {
		err = c.joinMembers(ctx)
	}
	if err != nil {
		return err
	}
	return c.openRetryQueue()
}

// joinMembers takes a lock on an unordered queue. A member that can get none consumes all the same.
func (c *claim) joinMembers(ctx context.Context) error {
	q := c.queue
	if err := c.awaitOrderedLog(ctx); err != nil {
		return err
	}
	switch err := c.takeMemberLock(ctx); {
	case err == nil:
		c.runBeside(func() error { return c.lock.hold(ctx, idleProofInterval) })
		q.reportLockDenied(nil)
	case errors.Is(err, broker.ErrDenied):
		q.reportLockDenied(err)
	case c.conn.IsClosed() || ctx.Err() != nil:
		return err
	default:
		q.log.Warn("cannot take a lock for this member, so it parks nothing, and a message that crashes it will not be found; consuming goes on", "error", err)
	}
	return nil
}

// reportLockDenied reports what a member lacks without a lock. A nil cause takes back an earlier report.
func (q *queue) reportLockDenied(cause error) {
	if cause != nil || q.lockDenied {
		q.sink.PermissionMissing(broker.ForQuarantine, q.name, cause)
		q.sink.PermissionMissing(broker.ForParking, q.topic.Name, cause)
	}
	q.lockDenied = cause != nil
}

// awaitQueue returns once the queue exists. If weir is to declare it, it returns an error at once, so that the next
// connection does that.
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

// awaitOwnership takes an ordered queue's lock, and waits until the last holder's messages are back in the queue.
func (c *claim) awaitOwnership(ctx context.Context) (err error) {
	q := c.queue
	if c.lock, err = q.takeLock(ctx, c.conn); errors.Is(err, broker.ErrDenied) {
		return fmt.Errorf("order needs the lock %q, so nothing is consumed without it; "+
			"as an administrator, run weir setup with this member's flags, and grant what it lists with --print: %w", q.broker.names.lock(q.name, ""), err)
	} else if err != nil {
		return err
	}
	c.runBeside(func() error { return c.lock.hold(ctx, c.lookInterval()) })
	quorum, err := c.conn.isQuorum(q.name)
	if err != nil {
		return err
	}
	c.classic = !quorum
	c.takeover = takeoverFrom(c.lock.found, c.classic, time.Now())
	if _, err := c.awaitAlone(ctx); err != nil {
		return err
	}
	if q.shard != "" {
		return nil // a shard is always ordered
	}
	// Only now have any unordered members left, and parked what they will.
	return q.broker.checkNoUnorderedLogs(ctx, c.conn, q.name)
}

// takeLock stands by until it has the queue's lock. For a shard it tries only once, and returns errLocked if another
// member has that.
func (q *queue) takeLock(ctx context.Context, conn *connection) (*lock, error) {
	name, err := q.provideLock(ctx, conn, "")
	if err != nil {
		return nil, err
	}
	if !q.primary {
		return q.broker.tryLock(ctx, conn, name)
	}
	l, err := q.broker.contend(conn, name)
	if err != nil {
		return nil, err
	}
	announce := q.standbyReporter()
	for timeout := tokenWait; ; timeout = offerInterval {
		if err := l.await(ctx, timeout); !errors.Is(err, errLocked) {
			return l, err
		}
		// If no token could be offered, only a consumer on the queue shows that the lock has a token and a holder.
		offerErr := l.offerToken(ctx)
		if err := l.await(ctx, tokenWait); !errors.Is(err, errLocked) {
			return l, err
		}
		found, err := conn.count(q.name)
		switch {
		case err != nil:
			return nil, err
		case offerErr != nil && found.consumers == 0:
			q.waiting(offerErr)
		default:
			announce()
		}
	}
}

// standbyReporter returns a function which reports that the member stands by. Only its first call is logged.
func (q *queue) standbyReporter() func() {
	say := sync.OnceFunc(func() { q.log.Info("standing by: order needs one consumer at a time, and the queue has another") })
	return func() {
		q.waiting(nil)
		say()
	}
}
