package rabbitmq

import (
	"context"
	"errors"
	"strconv"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
	"github.com/weir/weir/internal/spell"
)

// A marker is the one message of a queue that keeps only its newest. It has to
// outlive a member, not the broker, so it is transient, which is quick to write.
//
// Where members share a queue, each takes the lowest free seat, which is a lock
// with a marker of its own. So a member that restarts finds what the dead one left.

const markerExpiry = 7 * 24 * time.Hour

// takeMarker returns the marker's queue and what is in it.
func (q *queue) takeMarker(conn *connection) (name string, marker []byte, err error) {
	seat := ""
	for n, locked := 1, q.sub.Ordered; !locked; n++ {
		seat = "." + strconv.Itoa(n)
		if locked, err = conn.lock(q.broker.names.beside(q.name, broker.RoleLock, seat)); err != nil {
			return "", nil, err
		}
	}
	name = q.broker.names.beside(q.name, broker.RoleMarker, seat)
	if err := conn.declareMarker(name); err != nil {
		return "", nil, err
	}
	err = conn.onChannel(func(ch *amqp.Channel) error {
		d, _, err := ch.Get(name, false) // closing the channel puts it back
		marker = d.Body
		return err
	})
	return name, marker, err
}

func markerArguments(expires bool) amqp.Table {
	args := amqp.Table{"x-queue-type": "classic", "x-max-length": 1, "x-overflow": "drop-head"}
	if expires {
		args["x-expires"] = markerExpiry.Milliseconds()
	}
	return args
}

func (c *connection) declareWith(name string, args amqp.Table) error {
	return c.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, args)
		return err
	})
}

// declareMarker takes the one that weir setup has made, if there is one.
func (c *connection) declareMarker(name string) error {
	err := c.declareWith(name, markerArguments(true))
	if hasCode(err, amqp.PreconditionFailed) || hasCode(err, amqp.AccessRefused) {
		if exists, _ := c.exists(name); exists {
			return nil
		}
	}
	return err
}

// provideMarker replaces one that a member has made, which would expire.
func (c *connection) provideMarker(name string) error {
	err := c.declareWith(name, markerArguments(false))
	if !hasCode(err, amqp.PreconditionFailed) {
		return err
	}
	err = c.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, markerArguments(true)) // so it is no queue of anybody else's
		if err == nil {
			_, err = ch.QueueDelete(name, false, false, false)
		}
		return err
	})
	if err != nil {
		return err
	}
	return c.declareWith(name, markerArguments(false))
}

// Mark implements broker.Source.
func (c *claim) Mark(ctx context.Context, marker []byte) {
	b := c.queue.broker
	for warned := false; ; warned = true {
		err := b.publish(ctx, c.markerQueue, []amqp.Publishing{{Body: marker}})
		if err == nil || ctx.Err() != nil {
			return
		}
		missing := errors.Is(err, broker.ErrNoDestination)
		if missing {
			err = b.withPublisher(ctx, func(conn *publishConnection) error { return conn.declareMarker(c.markerQueue) })
		}
		if hasCode(err, amqp.AccessRefused) {
			c.queue.sink.Lacks(broker.ForQuarantine, c.queue.name, err)
			if !missing { // so it may not publish at all
				c.queue.sink.Lacks(broker.ForDeliveryLimit, c.queue.name, err)
			}
			return
		}
		if err != nil && !warned {
			c.queue.log.Warn("cannot store the marker for crash quarantine; consuming goes on", "error", err)
		}
		if err != nil && !pause.For(ctx, spell.MaxWait) {
			return
		}
	}
}
