package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rabbitmq"
)

// groupTimeout limits a command that talks to a group.
const groupTimeout = 30 * time.Second

// A groupTarget is the flags that name a group.
type groupTarget struct {
	target
	group  string
	broker broker.Broker // during withControl
}

func (g *groupTarget) addFlags(flags *pflag.FlagSet) {
	g.addBrokerFlags(flags)
	define(flags, &g.group, parseText, "group", "name", "", "of the members")
	flags.StringSliceVar(&g.topics, "topic", nil, "on RabbitMQ and ActiveMQ, the `name` of the queue stands for its group; also --queue")
}

const missingGroup = "--group is missing; on RabbitMQ and ActiveMQ, --queue can stand for it"

// openGroup does no I/O, and may leave the group empty.
func (g *groupTarget) openGroup(opts ...rabbitmq.Option) (broker.Broker, error) {
	b, err := g.open(opts...)
	if err == nil && len(g.topics) > 0 && !b.Traits().Log {
		g.group = cmp.Or(g.group, g.topics[0])
	}
	return b, err
}

// withControl explains what fn returns, as a failure unless it is wrong usage.
func (g *groupTarget) withControl(ctx context.Context, limit time.Duration, fn func(context.Context, broker.Control) error) error {
	b, err := g.openGroup()
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	controller, ok := b.(broker.Controller)
	if !ok || g.group == "" {
		return errors.New(missingGroup)
	}
	g.broker = b
	control := controller.Control(g.group, "")
	defer control.Close()

	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	switch err = fn(ctx, control); {
	case errors.Is(err, broker.ErrNoDestination):
		err = fmt.Errorf("no member of group %q has run on this broker with a control plane; check the name, and give any --rename that the members have (%w)", g.group, err)
	case errors.Is(err, broker.ErrDenied):
		err = fmt.Errorf("%w\nweir setup --print lists the rights that this needs", err)
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("the broker did not answer within %v", limit)
	}
	return failed(err)
}
