package rabbitmq

import (
	"cmp"
	"context"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// declare creates what a feed lacks. Where its stream exists, whoever made that has made and bound the rest.
func (c *control) declare(ctx context.Context, conn *publishConnection, feed broker.Feed) error {
	c.declaring[feed].Lock()
	defer c.declaring[feed].Unlock()
	if c.member == "" || c.declared[feed] {
		return nil
	}
	var err error
	role := broker.RoleSummaries
	switch feed {
	case broker.Heartbeats:
		role = broker.RoleHeartbeats
		err = c.declareHistory(ctx, conn.connection)
	case broker.Commands:
		role = broker.RoleCommands
		err = c.declareCommands(ctx, conn.connection)
	default:
		err = conn.ensureExchange(c.beats, amqp.ExchangeTopic, nil)
	}
	if hasCode(err, amqp.AccessRefused) {
		if exists, _ := conn.exists(c.stream(role)); exists {
			err = nil
		}
	}
	c.declared[feed] = err == nil
	return err
}

func (c *control) declareCommands(ctx context.Context, conn *connection) error {
	return c.declareFeed(ctx, conn, broker.RoleCommands, 0, c.commands, "group.")
}

func (c *control) declareSummaries(ctx context.Context, conn *connection) error {
	return c.declareFeed(ctx, conn, broker.RoleSummaries, summaryHistory, c.beats, "summary.")
}

// declareFeed creates a feed's exchange and stream, and binds the stream by the group's key.
func (c *control) declareFeed(ctx context.Context, conn *connection, role broker.Role, age time.Duration, exchange, keyPrefix string) error {
	if err := conn.ensureExchange(exchange, amqp.ExchangeTopic, nil); err != nil {
		return err
	}
	stream := c.stream(role)
	return c.ensureStream(ctx, conn, stream, age, func(ch *amqp.Channel) error { return ch.QueueBind(stream, keyPrefix+c.key(), exchange, false, nil) })
}

// declareHistory gives the group a stream of its own heartbeats, and of those that name
// no group. One stream with filters would do, but reading those can crash RabbitMQ 4.2's channel.
func (c *control) declareHistory(ctx context.Context, conn *connection) error {
	sorting, unsorted := c.beats+sortingSuffix, c.beats+unsortedSuffix
	err := cmp.Or(
		conn.ensureExchange(c.beats, amqp.ExchangeTopic, nil),
		conn.ensureExchange(unsorted, amqp.ExchangeFanout, nil),
		conn.ensureExchange(sorting, amqp.ExchangeHeaders, amqp.Table{"alternate-exchange": unsorted}),
	)
	if err == nil {
		err = conn.onChannel(func(ch *amqp.Channel) error { return ch.ExchangeBind(sorting, "consumer.#", c.beats, false, nil) })
		if hasCode(err, amqp.AccessRefused) {
			err = nil // whoever made them has bound them
		}
	}
	if err != nil {
		return err
	}
	stream := c.stream(broker.RoleHeartbeats)
	return c.ensureStream(ctx, conn, stream, broker.HeartbeatHistory, func(ch *amqp.Channel) error {
		return cmp.Or(
			ch.QueueBind(stream, "", sorting, false, amqp.Table{"x-match": "all", groupHeader: c.group}),
			ch.QueueBind(stream, "", unsorted, false, nil),
		)
	})
}

func (c *connection) ensureExchange(name, kind string, args amqp.Table) error {
	if exists, err := c.hasExchange(name); exists || err != nil {
		return err
	}
	return c.onChannel(func(ch *amqp.Channel) error { return ch.ExchangeDeclare(name, kind, true, false, false, false, args) })
}

func (c *connection) hasExchange(name string) (bool, error) {
	err := c.onChannel(func(ch *amqp.Channel) error {
		return ch.ExchangeDeclarePassive(name, "", false, false, false, false, nil)
	})
	if hasCode(err, amqp.NotFound) {
		return false, nil
	}
	return err == nil, err
}

// streamArguments returns the arguments of a stream that keeps messages for an age, or with zero for good.
func streamArguments(age time.Duration) amqp.Table {
	if age == 0 {
		return amqp.Table{"x-queue-type": "stream"}
	}
	return amqp.Table{"x-queue-type": "stream", "x-max-age": fmt.Sprint(age.Seconds(), "s"), "x-stream-max-segment-size-bytes": 1 << 20}
}

// ensureStream creates a stream with its first, empty message unless it exists, and binds it.
func (c *control) ensureStream(ctx context.Context, conn *connection, name string, age time.Duration, bind func(*amqp.Channel) error) error {
	exists, err := conn.exists(name)
	if err != nil {
		return err
	}
	if exists {
		return conn.onChannel(bind)
	}
	if !c.broker.streams {
		return errNoStreams
	}
	err = conn.onChannel(func(ch *amqp.Channel) error {
		if _, err := ch.QueueDeclare(name, true, false, false, false, streamArguments(age)); err != nil {
			return err
		}
		return bind(ch)
	})
	if err == nil {
		err = c.broker.publishEmpty(ctx, name)
	}
	switch {
	case hasCode(err, amqp.AccessRefused):
		_ = conn.deleteQueue(name) // a stream that is left unbound would pass for one that works
	case err != nil:
		return missingError{fmt.Errorf("cannot create the stream %q: %w", name, err)}
	}
	return err
}
