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

// A set is how the topic and its members are set up.
type set struct {
	members    int
	partitions int  // by default one for each member
	shared     bool // on a queue the work is unordered, so all members get some
	health     bool
	canary     bool
	busyCPU    string // the member whose CPUs are kept busy, if any
	layout     rabbitmq.Declaration
	flags      map[string][]string // by member; "" is for all
}

func (s *set) routed() bool {
	return s.layout.Shards > 0 || s.layout.Surge > 0 || s.layout.CanaryHeader != ""
}

func (d *drill) ordered() bool { return !d.set.shared || d.Broker.Traits().Log }

func (d *drill) flagsOf(name string) []string {
	s, url := &d.set, d.service.url+name
	flags := []string{
		"--topic", d.topic, "--group", d.topic, "--dead-letter", d.deadLetters(),
		"--http", url, "--admin", "127.0.0.1:0", "--buffer", fmt.Sprint(bufferBytes, "B"),
		"--attempts", strconv.Itoa(attempts), "--backoff", backoff.String(), "--timeout", timeout.String(),
	}
	add := func(when bool, more ...string) {
		if when {
			flags = append(flags, more...)
		}
	}
	traits := d.Broker.Traits()
	add(d.ordered() && s.layout.Shards == 0 && !traits.Log && !traits.KeyedQueue, "--key", "json:key")
	add(!d.ordered() && traits.KeyedQueue, "--order", "none")
	add(s.health, "--health", url+healthPath)
	add(s.canary, "--canary-http", url+canaryPath, "--canary-percent", strconv.Itoa(canaryPercent))
	add(s.routed(), "--bind", sourceExchange+":"+d.topic+".#")
	add(s.layout.Shards > 0, "--shards", strconv.Itoa(s.layout.Shards), "--key", broker.RoutingKey)
	add(s.layout.Surge > 0, "--surge", fmt.Sprint(s.layout.Surge))
	add(s.layout.CanaryHeader != "", "--canary-queue", "--canary-header", s.layout.CanaryHeader)
	return slices.Concat(flags, s.flags[""], s.flags[name])
}

// create makes the topic, unless the members do, and returns what removes it all.
func (d *drill) create(ctx context.Context) (remove func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	owner := d.Broker
	if d.router = nil; d.set.routed() {
		if d.router, err = rabbitmq.Open(cmp.Or(d.OwnURL, d.URL), rabbitmq.Declare(d.set.layout)); err != nil {
			return nil, err
		}
		owner = d.router
	} else if err := d.Broker.Ensure(ctx, broker.Destination{Name: d.topic, Partitions: cmp.Or(d.set.partitions, d.set.members)}); err != nil {
		return nil, err
	}
	remove = func() {
		if d.remove(context.WithoutCancel(ctx), owner); d.router != nil {
			_ = d.router.Close() // it cannot fail
		}
	}
	if err := d.Broker.Ensure(ctx, broker.Destination{Name: d.deadLetters(), DeadLettersOf: d.topic}); err != nil {
		remove()
		return nil, err
	}
	return remove, nil
}

func (d *drill) send(ctx context.Context, msgs []broker.Message) error {
	if d.router == nil {
		for i := 0; !d.ordered() && d.Broker.Traits().KeyedQueue && i < len(msgs); i++ {
			msgs[i].Key = nil // the broker would keep each group with its member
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
