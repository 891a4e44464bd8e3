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

const (
	markerRole   = "marker"
	markerExpiry = 7 * 24 * time.Hour
)

// takeMarker returns the marker's queue and what is in it.
func (q *queue) takeMarker(conn *connection) (name string, marker []byte, err error) {
	seat := ""
	for n, locked := 1, q.sub.Ordered; !locked; n++ {
		seat = "." + strconv.Itoa(n)
		if locked, err = conn.lock(helperName(q.name, lockRole+seat)); err != nil {
			return "", nil, err
		}
	}
	name = helperName(q.name, markerRole+seat)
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

func (c *connection) declareMarker(name string) error {
	return c.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, amqp.Table{
			"x-queue-type": "classic", "x-max-length": 1, "x-overflow": "drop-head", "x-expires": markerExpiry.Milliseconds(),
		})
		return err
	})
}

// Mark implements broker.Source.
func (c *claim) Mark(ctx context.Context, marker []byte) {
	b := c.queue.broker
	for warned := false; ; warned = true {
		err := b.publish(ctx, c.markerQueue, []amqp.Publishing{{Body: marker}})
		if err == nil || ctx.Err() != nil {
			return
		}
		if errors.Is(err, broker.ErrNoDestination) {
			err = b.withPublisher(ctx, func(conn *publishConnection) error { return conn.declareMarker(c.markerQueue) })
		}
		if err != nil && !warned {
			c.queue.log.Warn("cannot store the marker for crash quarantine; consuming goes on", "error", err)
		}
		if hasCode(err, amqp.AccessRefused) || err != nil && !pause.For(ctx, spell.MaxWait) {
			return
		}
	}
}
