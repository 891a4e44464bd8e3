package rabbitmq

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
)

// With shards, a surge queue or a canary queue, the bindings lead to an exchange of
// weir's own, the inlet. Rebinding is not atomic, so each switch is one binding,
// beside an alternate exchange that takes what that binding does not:
//
//	inlet --tagged--> QUEUE.canary            inlet ----> hash --> QUEUE.shard.N
//	  `--else--> route ----> QUEUE
//	               `--else--> surge --> QUEUE.surge
const (
	inletRole = "in"
	routeRole = "route"
	surgeRole = "surge"

	// MaxShards is low because each takes a connection.
	MaxShards = 64

	maxLaidOutName = 200
)

// The partitions under which a queue's side queues are consumed.
const (
	surgePartition = 1 + iota
	canaryPartition
)

// queuesOf returns the queues that hold a name's messages.
func (d *Declaration) queuesOf(queue string) (queues []string) {
	if d == nil {
		return []string{queue}
	}
	for i := range d.Shards {
		queues = append(queues, d.names.shard(queue, i))
	}
	if d.Shards == 0 {
		queues = append(queues, queue)
	}
	if d.Surge > 0 {
		queues = append(queues, d.names.side(queue, broker.RoleSurge))
	}
	if d.CanaryHeader != "" {
		queues = append(queues, d.names.side(queue, broker.RoleCanary))
	}
	return queues
}

// exchangesOf returns the exchanges that weir keeps for a name, the inlet first.
func (d *Declaration) exchangesOf(queue string) []string {
	switch {
	case !d.hasInlet():
		return nil
	case d.Shards > 0:
		return []string{d.names.routing(queue, inletRole), d.hashExchange(queue)}
	}
	return []string{d.names.routing(queue, inletRole), d.names.routing(queue, routeRole), d.names.routing(queue, surgeRole)}
}

func (d *Declaration) hasInlet() bool {
	return d != nil && (d.Shards > 0 || d.Surge > 0 || d.CanaryHeader != "")
}

func (d *Declaration) checkLayout() error {
	name, _, _ := strings.Cut(d.CanaryHeader, "=")
	switch {
	case d.Shards < 0 || d.Shards > MaxShards || d.Surge < 0:
		return fmt.Errorf("there can be 1 to %d shards, and a surge threshold is positive", MaxShards)
	case d.Shards > 0 && (d.Surge > 0 || d.CanaryHeader != ""):
		return errors.New("shards are for ordered work, and a surge or canary queue would break its order")
	case d.CanaryHeader != "" && (name == "" || len(name) > maxName || strings.HasPrefix(name, "x-")):
		return errors.New("a canary queue's header is NAME or NAME=VALUE, and RabbitMQ routes by no name that starts with x-")
	}
	return nil
}

// Check says why a subscription cannot have this Declaration, which may be nil.
// weir.New returns the same error.
func (d *Declaration) Check(topics []string, ordered, canaryFleet bool) error {
	switch {
	case canaryFleet && (d == nil || d.CanaryHeader == ""):
		return errors.New("a canary fleet needs a canary queue")
	case !d.hasInlet():
		return nil
	case slices.ContainsFunc(topics, func(name string) bool { return len(name) > maxLaidOutName }):
		return fmt.Errorf("a queue with shards, a surge queue or a canary queue has a name of at most %d bytes", maxLaidOutName)
	case d.Shards > 0 && !ordered:
		return errors.New("shards are for ordered work, and need a key; members share an unordered queue as it is")
	case d.Shards == 0 && ordered:
		return errors.New("a surge or canary queue would break the order of the messages; use it without a key, or with the order none")
	}
	return nil
}

// hashExchange returns the name of the exchange that picks a shard. The name has the number of shards and their key in
// it, since no declaration can show that those have changed.
func (d *Declaration) hashExchange(queue string) string {
	return d.names.routing(queue, fmt.Sprintf("hash.%d.%.4x", d.Shards, sha256.Sum256([]byte(d.ShardHeader))))
}

// checkExisting compares the Declaration with what is at the broker, and refuses a change that would reorder, double or
// strand messages.
func (d *Declaration) checkExisting(conn *connection, queue string) error {
	inlet := d.names.routing(queue, inletRole)
	hasInlet, err := conn.hasExchange(inlet)
	if hasCode(err, amqp.AccessRefused) && !d.hasInlet() {
		return nil
	}
	var fits bool
	switch {
	case err != nil:
	case hasInlet && d.Shards > 0:
		fits, err = conn.hasExchange(d.hashExchange(queue))
	case hasInlet && d.hasInlet():
		fits, err = conn.hasExchange(d.names.routing(queue, routeRole))
	case hasInlet:
	case d.Shards > 0:
		if fits, err = conn.exists(queue); fits {
			return fmt.Errorf("%w: it exists without shards, and its messages would be left behind; give the sharded queue a new name", errConflict)
		}
		return err
	default:
		return nil
	}
	if err != nil || fits {
		return err
	}
	if routed, _ := conn.hasExchange(d.names.routing(queue, routeRole)); routed {
		return fmt.Errorf("%w: it was set up with a surge or canary queue; give that setting again, or to do without it: "+
			"bind the queue itself, delete the exchange %q, and empty the side queues", errConflict, inlet)
	}
	return fmt.Errorf("%w: it was set up with other shards, in number or key; give the same again, or use a new name", errConflict)
}

// layOut creates the exchanges and queues behind an inlet. It binds each exchange before any message can reach it.
func (d *Declaration) layOut(conn *connection, queue string, declare func(name string) error) error {
	inlet := d.names.routing(queue, inletRole)
	route := d.names.routing(queue, routeRole)
	surge := d.names.routing(queue, surgeRole)
	// After the first error, the steps that are left do nothing.
	var err error
	step := func(fn func(ch *amqp.Channel) error) {
		if err == nil {
			err = conn.onChannel(fn)
		}
	}
	exchange := func(name, kind string, args amqp.Table) {
		step(func(*amqp.Channel) error { return conn.ensureExchange(name, kind, args) })
	}
	bound := func(name, key, exchange string) {
		step(func(*amqp.Channel) error { return declare(name) })
		step(func(ch *amqp.Channel) error { return ch.QueueBind(name, key, exchange, false, nil) })
	}

	if d.Shards > 0 {
		hash := d.hashExchange(queue)
		args := amqp.Table{}
		if d.ShardHeader != "" {
			args["hash-header"] = d.ShardHeader
		}
		exchange(hash, "x-consistent-hash", args)
		if hasCode(err, amqp.CommandInvalid) || hasCode(err, amqp.PreconditionFailed) {
			return fmt.Errorf("%w: shards need the broker's plugin rabbitmq_consistent_hash_exchange (%w)", errConflict, err)
		}
		for i := range d.Shards {
			bound(d.names.shard(queue, i), "1", hash)
		}
		exchange(inlet, amqp.ExchangeFanout, nil)
		step(func(ch *amqp.Channel) error { return ch.ExchangeBind(hash, "", inlet, false, nil) })
	} else {
		exchange(surge, amqp.ExchangeFanout, nil)
		if d.Surge > 0 {
			bound(d.names.side(queue, broker.RoleSurge), "", surge)
		}
		exchange(route, amqp.ExchangeFanout, amqp.Table{"alternate-exchange": surge})
		bound(queue, "", route)
		if d.CanaryHeader != "" {
			step(func(*amqp.Channel) error { return declare(d.names.side(queue, broker.RoleCanary)) })
		}
		exchange(inlet, amqp.ExchangeHeaders, amqp.Table{"alternate-exchange": route})
	}
	for _, b := range d.Bindings {
		step(func(ch *amqp.Channel) error { return ch.ExchangeBind(inlet, b.Pattern, b.Exchange, false, nil) })
	}
	if d.Shards == 0 {
		step(func(ch *amqp.Channel) error { return d.unbindDirect(ch, queue) })
	}
	return err
}

// unbindDirect removes the bindings from before the queue had an inlet. Beside those
// a message still reaches the queue once, but it could reach a side queue too.
func (d *Declaration) unbindDirect(ch *amqp.Channel, queue string) (err error) {
	for _, b := range d.Bindings {
		err = cmp.Or(err, ch.QueueUnbind(queue, b.Pattern, b.Exchange, nil))
	}
	return err
}

// publishToShards publishes through the inlet of a sharded queue. Each message's key is its routing key.
func (c *publishConnection) publishToShards(ctx context.Context, queue string, msgs []broker.Message, publishings []amqp.Publishing) error {
	err := c.publishEach(ctx, c.names.routing(queue, inletRole), func(i int) string { return string(msgs[i].Key[:min(len(msgs[i].Key), maxName)]) }, publishings)
	if hasCode(err, amqp.NotFound) {
		c.sharded.Delete(queue)
		return broker.ErrNoDestination
	}
	return err
}

// isSharded reports whether a name stands for shards.
func (c *publishConnection) isSharded(queue string) bool {
	if _, known := c.sharded.Load(queue); known || len(queue) > maxLaidOutName {
		return known
	}
	exists, _ := c.exists(c.names.shard(queue, 0))
	if exists {
		c.sharded.Store(queue, true)
	}
	return exists
}
