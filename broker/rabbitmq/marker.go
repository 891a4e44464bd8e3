package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/internal/base/pause"
)

// A marker travels in a lock's token. An ordered queue has one lock. Where members share a queue, each
// takes the free lock with the lowest number, so a member that restarts finds what the dead one left.
// The locks never expire, since they show which numbers may have a parking log.

// oldMarkerTimeout bounds the reading of a classic queue, which hangs while that queue's node is down.
const oldMarkerTimeout = time.Second

// memberLockSuffix tells apart the locks of members that share a queue.
func memberLockSuffix(n int) string { return "." + strconv.Itoa(n) }

// createLock creates a lock with a token, which takes over the marker that format 1 kept in a queue of its own.
// It has a new connection, since a declaration can hang while a node is frozen.
func (b *Broker) createLock(ctx context.Context, name, oldMarker string) error {
	return classify(b.onNewConnection(ctx, func(conn *publishConnection) error {
		marker := conn.readOldMarker(oldMarker)
		if err := conn.declare(name, lockArguments()); err != nil {
			return err
		}
		if err := b.publishEmpty(ctx, name); err != nil || len(marker) == 0 {
			return err
		}
		state := lockState{Format: lockFormat, Marker: marker}
		return conn.publish(ctx, "", name, []amqp.Publishing{{Body: state.next(time.Now()), DeliveryMode: amqp.Persistent}})
	}))
}

// readOldMarker returns the marker in a queue of format 1, or nil if there is none or it cannot be read.
func (c *connection) readOldMarker(queue string) []byte {
	if queue == "" {
		return nil
	}
	read := make(chan []byte, 1)
	go func() {
		var d amqp.Delivery
		_ = c.onChannel(func(ch *amqp.Channel) (err error) {
			d, _, err = ch.Get(queue, false) // closing the channel puts it back
			return err
		})
		read <- d.Body
	}()
	select {
	case marker := <-read:
		return marker
	case <-time.After(oldMarkerTimeout):
		return nil
	}
}

// provideLock creates a lock unless it exists.
func (b *Broker) provideLock(ctx context.Context, name, oldMarker string) error {
	if exists, err := b.exists(ctx, name); exists || err != nil {
		return err
	}
	return b.createLock(ctx, name, oldMarker)
}

// provideLock creates the queue's lock unless it exists, and returns its name. With a suffix, it is the lock of one of
// the members that share the queue.
func (q *queue) provideLock(ctx context.Context, conn *connection, suffix string) (string, error) {
	name := q.broker.names.lock(q.name, suffix)
	if exists, err := conn.exists(name); exists || err != nil {
		return name, classify(err)
	}
	return name, q.createLock(ctx, suffix)
}

// createLock creates one of the queue's locks.
func (q *queue) createLock(ctx context.Context, suffix string) error {
	ctx, cancel := context.WithTimeout(ctx, claimCallTimeout)
	defer cancel()
	names := q.broker.names
	return q.broker.createLock(ctx, names.lock(q.name, suffix), names.helper(q.name, broker.RoleMarker, suffix))
}

// takeMemberLock takes the free lock with the lowest number, for a member of an unordered queue.
func (c *claim) takeMemberLock(ctx context.Context) error {
	q := c.queue
	for n := 1; ; n++ {
		l, err := q.tryFreeLock(ctx, c.conn, memberLockSuffix(n))
		switch {
		case errors.Is(err, errLocked):
		case errors.Is(err, broker.ErrDenied) && n > 1:
			c.takenLocks = n - 1
			return fmt.Errorf("this is member %d on the queue, so run weir setup with a higher --max-members: %w", n, err)
		case err != nil:
			return err
		default:
			c.lock = l
			c.lockSuffix = memberLockSuffix(n)
			q.lockNumber.Store(int32(n))
			return nil
		}
	}
}

// tryFreeLock takes a lock that nobody holds or waits for, or returns errLocked.
func (q *queue) tryFreeLock(ctx context.Context, conn *connection, suffix string) (*lock, error) {
	name, err := q.provideLock(ctx, conn, suffix)
	if err != nil {
		return nil, err
	}
	found, err := conn.count(name)
	if err != nil {
		return nil, err
	}
	if found.consumers > 0 {
		return nil, errLocked
	}
	return q.broker.tryLock(ctx, conn, name)
}

// Mark implements broker.Source.
func (c *claim) Mark(ctx context.Context, marker []byte) {
	c.lock.change(func(s *lockState) { s.Marker = marker })
	for warned := false; ; warned = true {
		err := c.lock.store(ctx)
		if err == nil || ctx.Err() != nil {
			return
		}
		if hasCode(err, amqp.AccessRefused) {
			c.queue.sink.PermissionMissing(broker.ForQuarantine, c.queue.name, err)
			c.queue.sink.PermissionMissing(broker.ForDeliveryLimit, c.queue.name, err)
			return
		}
		if !warned {
			c.queue.log.Warn("cannot store the marker for crash quarantine; consuming goes on", "error", err)
		}
		if !pause.For(ctx, session.MaxWait) {
			return
		}
	}
}
