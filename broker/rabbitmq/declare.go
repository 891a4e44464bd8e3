package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// A Declaration has the driver create the queues that it consumes, as durable
// quorum queues with no delivery limit, and bind them.
type Declaration struct {
	Bindings []Binding

	// TTL moves a message that has waited this long to the dead-letter queue.
	// Zero is no limit.
	TTL time.Duration

	// MaxLength and MaxBytes limit the messages that wait. A full queue refuses
	// publishes, which publishers see in their confirms. Zero is no limit.
	//
	// The other choice that RabbitMQ offers, moving the oldest message to the
	// dead-letter queue, can drop it on the way.
	MaxLength int64
	MaxBytes  int64

	// Shards spreads the messages over this many queues, QUEUE.shard.N, which the members
	// share out. ShardHeader names the header that picks the queue; without it the routing
	// key does. It must be the same for all messages of one key. Neither can change later.
	Shards      int
	ShardHeader string

	// Surge sends new messages to QUEUE.surge while more than this many wait in the
	// queue, until half are left. The members consume both.
	Surge int64

	// CanaryHeader, NAME or NAME=VALUE, sends the messages that have it to QUEUE.canary
	// while a canary fleet is at work. Otherwise the stable members drain that queue.
	CanaryHeader string

	names names
}

// A Binding routes an exchange's messages that match a pattern to the queue.
type Binding struct {
	Exchange string
	Pattern  string
}

// ParseBinding reads "EXCHANGE:PATTERN". The pattern may be empty.
func ParseBinding(text string) (Binding, error) {
	exchange, pattern, ok := strings.Cut(text, ":")
	if !ok {
		return Binding{}, fmt.Errorf("%q is not EXCHANGE:PATTERN, such as %q", text, text+":#")
	}
	return Binding{strings.TrimSpace(exchange), strings.TrimSpace(pattern)}, nil
}

// Declare is the Option that applies d.
func Declare(d Declaration) Option {
	return func(b *Broker) error {
		for _, binding := range d.Bindings {
			if checkName(binding.Exchange) != nil || len(binding.Pattern) > maxName {
				return fmt.Errorf("the binding %q needs an exchange, and each part is at most 255 bytes", binding.Exchange+":"+binding.Pattern)
			}
		}
		if d.MaxLength < 0 || d.MaxBytes < 0 || d.TTL != 0 && d.TTL < time.Millisecond {
			return errors.New("a queue's limits cannot be negative, and its TTL is at least 1ms")
		}
		b.declare = &d
		return d.checkLayout()
	}
}

// errConflict marks a declaration that the broker will never accept.
var errConflict = errors.New("it cannot be declared")

// arguments returns the arguments of a topic's queues, and whether they set a TTL or a limit.
func (d *Declaration) arguments(topic broker.Topic) (args amqp.Table, limited bool) {
	to, isExchange := routeOf(topic.DeadLetter)
	if !isExchange {
		to = route{key: topic.DeadLetter, keyed: true}
	}
	args = amqp.Table{"x-overflow": "reject-publish", "x-dead-letter-exchange": to.exchange, "x-dead-letter-strategy": "at-least-once"}
	if to.keyed {
		args["x-dead-letter-routing-key"] = to.key
	}
	for name, n := range map[string]int64{"x-message-ttl": d.TTL.Milliseconds(), "x-max-length": d.MaxLength, "x-max-length-bytes": d.MaxBytes} {
		if n > 0 {
			args[name] = n
			limited = true
		}
	}
	return args, limited
}

// needExchange returns broker.ErrNoDestination unless an exchange exists.
func (c *connection) needExchange(name string) error {
	if exists, err := c.hasExchange(name); exists || err != nil {
		return err
	}
	return missingError{fmt.Errorf("exchange %q does not exist", name)}
}

// ensureDestination creates a queue unless it exists. It never creates an exchange.
func (c *connection) ensureDestination(name string) error {
	if to, isExchange := routeOf(name); isExchange {
		return c.needExchange(to.exchange)
	}
	return c.ensure(name, nil)
}

// apply creates and binds a topic's queues and their dead-letter queue. It changes nothing that exists.
func (d *Declaration) apply(conn *connection, topic broker.Topic) error {
	for _, binding := range d.Bindings {
		if err := conn.needExchange(binding.Exchange); err != nil {
			return err
		}
	}
	if err := d.checkExisting(conn, topic.Name); err != nil {
		return err
	}
	// An expired message would have nowhere to go until this exists.
	if err := conn.ensureDestination(topic.DeadLetter); err != nil {
		return err
	}

	args, limited := d.arguments(topic)
	// Limits that were asked for must hold. Without any, a queue that exists will do.
	declare := func(name string) error {
		if !limited {
			return conn.ensure(name, args)
		}
		err := conn.declare(name, args)
		if hasCode(err, amqp.AccessRefused) {
			return conn.ensure(name, args) // weir setup has checked them
		}
		if hasCode(err, amqp.PreconditionFailed) {
			return fmt.Errorf("%w: the queue exists with other settings, which RabbitMQ cannot change; "+
				"leave out the TTL and limits, set them with a policy, or use a new queue (%w)", errConflict, err)
		}
		return err
	}
	if d.hasInlet() {
		return d.layOut(conn, topic.Name, declare)
	}
	if err := declare(topic.Name); err != nil {
		return err
	}
	return conn.onChannel(func(ch *amqp.Channel) error {
		for _, binding := range d.Bindings {
			if err := ch.QueueBind(topic.Name, binding.Pattern, binding.Exchange, false, nil); err != nil {
				return err
			}
		}
		return nil
	})
}

// declare makes a durable quorum queue that never deletes a message for having
// been delivered often.
func (c *connection) declare(queue string, extra amqp.Table) error {
	args := amqp.Table{"x-queue-type": "quorum"}
	// RabbitMQ 3 has no limit by default, and refuses this way of saying so.
	if !c.isVersion3() {
		args["x-delivery-limit"] = -1
	}
	for name, value := range extra {
		args[name] = value
	}
	return c.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(queue, true, false, false, false, args)
		return err
	})
}

// ensure declares a queue unless it exists.
func (c *connection) ensure(queue string, extra amqp.Table) error {
	if exists, err := c.exists(queue); exists || err != nil {
		return err
	}
	return c.declare(queue, extra)
}

func (c *connection) deleteQueue(name string) error {
	return c.onChannel(func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(name, false, false, false)
		return err
	})
}

// Ensure implements broker.Broker.
func (b *Broker) Ensure(ctx context.Context, d broker.Destination) error {
	err := b.withPublisher(ctx, func(conn *publishConnection) error {
		if to, isExchange := routeOf(d.Name); isExchange {
			return conn.needExchange(to.exchange)
		}
		if exists, err := conn.exists(d.Name); exists || err != nil || conn.isSharded(d.Name) {
			return err
		}
		return conn.declare(d.Name, nil)
	})
	if err != nil {
		return fmt.Errorf("rabbitmq: preparing %q: %w", d.Name, classify(err))
	}
	return nil
}

// Remove implements ops.Remover.
func (b *Broker) Remove(ctx context.Context, queue, group string) error {
	exchanges := b.declare.exchangesOf(queue)
	c := b.newControl(group, "")
	names := []string{c.stream(broker.RoleCommands), c.stream(broker.RoleHeartbeats), c.stream(broker.RoleSummaries)}
	for _, q := range b.declare.queuesOf(queue) {
		names = append(names, q, b.names.helper(q, broker.RoleShelf), b.names.helper(q, broker.RoleRetry), b.names.lock(q, ""), b.names.parked(q, ""), b.names.readerLock(q))
		highest, err := b.highestNumber(ctx, q, 0)
		if err != nil {
			return prefix.Add(err)
		}
		for n := highest; n > 0; n-- {
			names = append(names, b.names.parked(q, memberLockSuffix(n)), b.names.lock(q, memberLockSuffix(n)))
		}
	}
	return b.withPublisher(ctx, func(conn *publishConnection) error {
		for _, name := range exchanges {
			if err := conn.onChannel(func(ch *amqp.Channel) error { return ch.ExchangeDelete(name, false, false) }); err != nil {
				return fmt.Errorf("rabbitmq: deleting exchange %q: %w", name, err)
			}
		}
		for _, name := range names {
			if err := conn.deleteQueue(name); err != nil {
				return fmt.Errorf("rabbitmq: deleting queue %q: %w", name, err)
			}
		}
		return nil
	})
}
