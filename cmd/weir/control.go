package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/config"
)

// controlFlags are the flags of the commands that talk to a group's members, through its control plane.
type controlFlags struct{ groupFlags }

func (c *controlFlags) addFlags(flags *pflag.FlagSet) {
	c.broker.AddFlags(flags)
	config.Define(flags, &c.group, config.ParseText, "group", "name", "", "the consumer group")
	c.broker.AddTopicFlag(flags, "on RabbitMQ and ActiveMQ, the `name` of the queue, in place of --group; also --queue")
}

// withControl opens the group's control plane, and calls run with a time limit.
// It returns run's error as a failure, with advice where it has some.
func (c *controlFlags) withControl(ctx context.Context, limit time.Duration, run func(context.Context, broker.Broker, broker.Control) error) error {
	b, err := c.openBroker()
	if err != nil {
		return err
	}
	defer func() { _ = b.Close() }()
	controller, ok := b.(broker.Controller)
	if !ok || c.group == "" {
		return errors.New(missingGroup)
	}
	control := controller.Control(c.group, "")
	defer control.Close()

	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err = run(ctx, b, control)
	switch {
	case errors.Is(err, broker.ErrNoDestination):
		err = fmt.Errorf("no member of group %q has run on this broker with a control plane; check the name, and give any --rename that the members have (%w)", c.group, err)
	case errors.Is(err, broker.ErrDenied):
		err = fmt.Errorf("%w\nweir setup --print lists the permissions that this needs", err)
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("the broker did not answer within %v", limit)
	}
	return failed(err)
}
