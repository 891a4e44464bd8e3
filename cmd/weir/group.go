package main

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
)

const (
	// brokerTimeout limits each question that a command asks about a group.
	brokerTimeout = 30 * time.Second

	// exampleGroup is the flags that name a group, for the examples in the help.
	exampleGroup = " --broker kafka://localhost:9092 --group billing"

	missingGroup = "--group is missing; on RabbitMQ and ActiveMQ, --queue can stand for it"
)

// groupFlags name a group. monitorFlags and controlFlags define them, each with its own help.
type groupFlags struct {
	broker config.Broker
	group  string
}

// openBroker opens the broker, and on a queue takes the queue's name for a missing group.
// It does no I/O, and may leave the group empty.
func (g *groupFlags) openBroker(opts ...rabbitmq.Option) (broker.Broker, error) {
	b, err := g.broker.Open(opts...)
	if err == nil && len(g.broker.Topics) > 0 && !b.Traits().Log {
		g.group = cmp.Or(g.group, g.broker.Topics[0])
	}
	return b, err
}

// asShellWords returns these flags for a command that the user can paste. A URL with a password is left to $WEIR_BROKER.
func (g *groupFlags) asShellWords() string {
	url := plain.Word(g.broker.URL)
	if brokerurl.Redact(g.broker.URL) != g.broker.URL {
		url = `"$WEIR_BROKER"`
	}
	words := "--broker " + url
	if len(g.broker.Renames) > 0 {
		words += " --rename " + plain.Word(strings.Join(g.broker.Renames, ","))
	}
	return words + " --group " + plain.Word(g.group)
}

// withTimeout calls ask with a limit of brokerTimeout.
func withTimeout[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	return ask(ctx)
}
