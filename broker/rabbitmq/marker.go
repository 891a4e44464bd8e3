package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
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
		if locked, err = conn.lock(q.broker.names.beside(q.name, broker.RoleLock, seat)); err != nil && n > 1 {
			return "", nil, fmt.Errorf("this is member %d on the queue, so run weir setup with a higher --max-members: %w", n, err)
		} else if err != nil {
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

// A markerForm is the arguments of a marker's queue.
type markerForm struct {
	expires bool

	// Each marker pushes the last one out. A policy's dead-letter exchange would get those, unless the queue has its own, which leads nowhere.
	sealed bool
}

var (
	byMember  = markerForm{expires: true, sealed: true}
	bySetup   = markerForm{sealed: true}
	firstForm = markerForm{expires: true}
)

func (f markerForm) arguments() amqp.Table {
	args := amqp.Table{"x-queue-type": "classic", "x-max-length": 1, "x-overflow": "drop-head"}
	if f.expires {
		args["x-expires"] = markerExpiry.Milliseconds()
	}
	if f.sealed {
		args["x-dead-letter-exchange"], args["x-dead-letter-routing-key"] = "", ""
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
	err := c.reform(name, byMember, firstForm)
	if hasCode(err, amqp.PreconditionFailed) || hasCode(err, amqp.AccessRefused) {
		if exists, _ := c.exists(name); exists {
			return nil
		}
	}
	return err
}

// reform declares a marker's queue. One that is there in one of the other forms is replaced, and its marker kept.
func (c *connection) reform(name string, to markerForm, others ...markerForm) error {
	err := c.declareWith(name, to.arguments())
	if !hasCode(err, amqp.PreconditionFailed) || !slices.ContainsFunc(others, func(f markerForm) bool { return c.declareWith(name, f.arguments()) == nil }) {
		return err
	}
	return c.onChannel(func(ch *amqp.Channel) error {
		d, has, err := ch.Get(name, true)
		if err == nil {
			_, err = ch.QueueDelete(name, false, false, false)
		}
		if err == nil {
			_, err = ch.QueueDeclare(name, true, false, false, false, to.arguments())
		}
		if err == nil && has {
			err = cmp.Or(ch.Tx(), ch.Publish("", name, false, false, amqp.Publishing{Body: d.Body}), ch.TxCommit())
		}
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
