package config

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/rabbitmq"
)

// queueSettings describe the queues that weir declares on RabbitMQ. They all need bindings.
type queueSettings struct {
	bindings            []string
	ttl                 time.Duration
	maxLength, maxBytes int
	shards, surge       int
	canaryQueue         bool
}

// rabbitMQOptions returns the option that declares the queue, or none without --bind.
func (s *Subscription) rabbitMQOptions() ([]rabbitmq.Option, error) {
	if err := s.checkCanaryFlags(); err != nil {
		return nil, err
	}
	q := &s.queue
	if len(q.bindings) == 0 {
		if q.ttl != 0 || q.maxLength != 0 || q.maxBytes != 0 {
			return nil, errors.New("the --queue-* limits need --bind, since they apply only to a queue that weir declares")
		}
		if q.shards > 0 || q.surge > 0 || q.canaryQueue {
			return nil, errors.New("--shards, --surge and --canary-queue are for RabbitMQ and need --bind EXCHANGE:PATTERN, since weir has to route the messages")
		}
		return nil, nil
	}

	d := rabbitmq.Declaration{TTL: q.ttl, MaxLength: int64(q.maxLength), MaxBytes: int64(q.maxBytes), Shards: q.shards, Surge: int64(q.surge)}
	if q.canaryQueue {
		d.CanaryHeader = s.canary.Header
	}
	var err error
	if q.shards > 0 && drivers.Kind(s.Broker.URL) == "rabbitmq" { // On another broker, Open refuses --bind itself.
		if d.ShardHeader, err = s.shardHeader(); err != nil {
			return nil, err
		}
	}
	if d.Bindings, err = ParseBindings(q.bindings); err != nil {
		return nil, err
	}
	return []rabbitmq.Option{rabbitmq.Declare(d)}, nil
}

// checkCanaryFlags keeps the two kinds of canary apart: a second handler in each member, and a fleet on a queue of its own.
func (s *Subscription) checkCanaryFlags() error {
	hasHandler := s.handler.hasCanary()
	hasQueue := s.queue.canaryQueue
	hasHeader := s.canary.Header != ""
	switch {
	case hasQueue && (!hasHeader || hasHandler):
		return errors.New("--canary-queue needs --canary-header, and takes the place of --canary-http and --canary-command")
	case s.canary.Percent > 0 && !hasHandler, hasHeader && !hasHandler && !hasQueue:
		return errors.New("--canary-percent and --canary-header need --canary-http or --canary-command")
	case s.Consumer.CanaryFleet && !hasQueue:
		return errors.New("--canary-fleet needs --canary-queue, and the same --bind and --canary-header as the stable members")
	}
	return nil
}

// shardHeader returns the header by which RabbitMQ is to spread messages over the shards, or "" for the routing key.
// It is the field of --key, so that all messages of a key reach one shard.
func (s *Subscription) shardHeader() (string, error) {
	if order := s.Consumer.Order; order != "" && order != weir.OrderKey {
		return "", errors.New("--shards keeps the order of each key, so it takes no other --order")
	}
	kind, name, _ := strings.Cut(s.flagText("key"), ":")
	switch strings.ToLower(strings.TrimSpace(kind)) {
	case "header":
		return strings.TrimSpace(name), nil
	case broker.RoutingKey:
		return "", nil
	}
	return "", errors.New("--shards needs --key routing-key or --key header:NAME, since RabbitMQ cannot route by a message's body; " +
		"weir publish --key sets the routing key, and the header weir-key")
}

// ParseBindings reads the values of --bind.
func ParseBindings(texts []string) (bindings []rabbitmq.Binding, err error) {
	for _, text := range texts {
		binding, err := rabbitmq.ParseBinding(text)
		if err != nil {
			return nil, fmt.Errorf("--bind: %w", err)
		}
		bindings = append(bindings, binding)
	}
	return bindings, nil
}
