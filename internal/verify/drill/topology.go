package drill

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rabbitmq"
)

// sourceExchange is one that every RabbitMQ has.
const sourceExchange = "amq.topic"

// A topology says how a topic and its members are set up.
type topology struct {
	members    int
	partitions int    // by default one for each member
	shared     bool   // on a queue the work is unordered, so all members get some
	health     bool   // the members have a health check
	canary     bool   // the members have a canary handler
	leaky      bool   // the members can be made to run out of memory
	busyCPU    string // the member whose CPUs are kept busy, if any
	layout     rabbitmq.Declaration
	flags      map[string][]string // by member; "" is for all
}

func (t *topology) usesExchange() bool {
	return t.layout.Shards > 0 || t.layout.Surge > 0 || t.layout.CanaryHeader != ""
}

// ordered reports whether the members keep key order. On a log they always do.
func (d *drill) ordered() bool { return !d.topology.shared || d.Broker.Traits().Log }

// memberFlags returns the flags of "weir run" for one member.
func (d *drill) memberFlags(name string) []string {
	t := &d.topology
	url := d.service.url + name
	flags := []string{
		"--topic", d.topic, "--group", d.topic, "--dead-letter", d.deadLetterTopic(),
		"--http", url, "--admin", "127.0.0.1:0", "--buffer", fmt.Sprint(bufferBytes, "B"),
		"--attempts", strconv.Itoa(attempts), "--backoff", backoff.String(), "--timeout", timeout.String(),
	}
	addIf := func(when bool, more ...string) {
		if when {
			flags = append(flags, more...)
		}
	}
	traits := d.Broker.Traits()
	addIf(d.ordered() && t.layout.Shards == 0 && !traits.Log && !traits.KeyedQueue, "--key", "json:key")
	addIf(!d.ordered() && traits.KeyedQueue, "--order", "none")
	addIf(t.health, "--health", url+healthPath)
	addIf(t.canary, "--canary-http", url+canaryPath, "--canary-percent", strconv.Itoa(canaryPercent))
	addIf(t.usesExchange(), "--bind", sourceExchange+":"+d.topic+".#")
	addIf(t.layout.Shards > 0, "--shards", strconv.Itoa(t.layout.Shards), "--key", broker.RoutingKey)
	addIf(t.layout.Surge > 0, "--surge", fmt.Sprint(t.layout.Surge))
	addIf(t.layout.CanaryHeader != "", "--canary-queue", "--canary-header", t.layout.CanaryHeader)
	return slices.Concat(flags, t.flags[""], t.flags[name])
}

// create makes the topic and its dead-letter topic, and returns the function that removes them.
// Queues behind an exchange are left for the members to declare.
func (d *drill) create(ctx context.Context) (remove func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, waitLimit)
	defer cancel()
	owner := d.Broker
	d.router = nil
	if d.topology.usesExchange() {
		if d.router, err = rabbitmq.Open(cmp.Or(d.OwnURL, d.URL), rabbitmq.Declare(d.topology.layout)); err != nil {
			return nil, err
		}
		owner = d.router
	} else if err := d.Broker.Ensure(ctx, broker.Destination{Name: d.topic, Partitions: cmp.Or(d.topology.partitions, d.topology.members)}); err != nil {
		return nil, err
	}
	remove = func() {
		d.remove(context.WithoutCancel(ctx), owner)
		if d.router != nil {
			_ = d.router.Close() // it cannot fail
		}
	}
	if err := d.Broker.Ensure(ctx, broker.Destination{Name: d.deadLetterTopic(), DeadLettersOf: d.topic}); err != nil {
		remove()
		return nil, err
	}
	return remove, nil
}

// send publishes to the topic, or to the exchange if the topology uses one.
func (d *drill) send(ctx context.Context, msgs []broker.Message) error {
	if d.router == nil {
		if !d.ordered() && d.Broker.Traits().KeyedQueue {
			for i := range msgs {
				msgs[i].Key = nil // With keys, the broker would keep each key with one member.
			}
		}
		return d.Broker.Publish(ctx, d.topic, msgs)
	}
	for i := range msgs {
		if isTagged(string(msgs[i].Key)) {
			msgs[i].Headers = []broker.Header{{Name: canaryTag, Value: []byte("yes")}}
		}
	}
	return d.router.PublishTo(ctx, sourceExchange, func(m *broker.Message) string { return d.topic + "." + string(m.Key) }, msgs)
}
