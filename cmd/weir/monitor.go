package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/suggest"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/status"
)

// monitorFlags are the flags of the commands that look into a group, such as status and dlq.
type monitorFlags struct {
	groupFlags
	deadLetter string
	management string
	registry   config.Registry // its flag is defined only by the commands that use it
}

func (m *monitorFlags) addFlags(flags *pflag.FlagSet) {
	m.broker.AddFlags(flags)
	config.Define(flags, &m.group, config.ParseText, "group", "name", "", "the consumer group (on RabbitMQ and ActiveMQ, the queue's name by default)")
	m.broker.AddTopicFlag(flags, "`name` of the topic or queue (default all of the group's); also --queue")
	m.broker.AddPatternFlag(flags, "only the topics whose whole names match (default the members' pattern)")
	config.Define(flags, &m.deadLetter, config.ParseText, "dead-letter", "name", "", "where dead letters go (default what the members say, or else weir's own name)")
	config.Define(flags, &m.management, config.ParseText, "management", "URL", "", "RabbitMQ: its management API, for policies, bindings and unacknowledged messages")
}

// openTarget opens the broker, which the caller must close. It does no I/O, and may leave the group empty.
func (m *monitorFlags) openTarget(opts ...rabbitmq.Option) (status.Target, error) {
	if m.management != "" {
		opts = append(opts, rabbitmq.WithManagement(m.management))
	}
	decoder, err := m.registry.Open()
	if err != nil {
		return status.Target{}, err
	}
	b, err := m.openBroker(opts...)
	target := status.Target{Broker: b, Group: m.group, Topics: m.broker.Topics, TopicPattern: m.broker.TopicPattern, DeadLetter: m.deadLetter, Decoder: decoder}
	if err != nil {
		return target, err
	}
	return target, target.CheckPattern() // the broker has opened no connection yet
}

// withMonitor returns a command's RunE, which opens a Monitor of the group and calls run.
// It returns run's error as a failure, with advice where it has some.
func (m *monitorFlags) withMonitor(run func(*cobra.Command, *status.Monitor) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		ctx := cmd.Context()
		target, err := m.openTarget()
		if err != nil {
			return err
		}
		defer func() { _ = target.Broker.Close() }()
		if target.Group == "" {
			return errors.New(missingGroup + groupHint(ctx, target))
		}
		monitor := status.Open(target)
		defer monitor.Close()

		err = run(cmd, monitor)
		switch {
		case errors.Is(err, status.ErrNoGroup):
			err = fmt.Errorf("%w; check the name, or add --topic%s", err, groupHint(ctx, target))
		case errors.Is(err, broker.ErrDenied):
			err = fmt.Errorf("%w\ndocs/guides/oncall.md lists the permissions that this needs", err)
		case errors.Is(err, context.DeadlineExceeded):
			err = fmt.Errorf("the broker did not answer within %v", brokerTimeout)
		case errors.Is(err, context.Canceled) && ctx.Err() != nil:
			err = errors.New("interrupted")
		}
		return failed(err)
	}
}

// groupHint returns a further line for an error, with the group that may be meant or with the broker's groups.
// It is empty if the broker does not list them.
func groupHint(ctx context.Context, t status.Target) string {
	const maxListed = 20
	groups := listGroups(ctx, t)
	if len(groups) == 0 {
		return ""
	}
	if meant := groupMeant(t.Group, groups); meant != "" {
		return fmt.Sprintf("\ndid you mean %q?", meant)
	}
	return "\nthe broker has " + plain.Count(len(groups), "group") + ": " + plain.Text(strings.Join(groups[:min(len(groups), maxListed)], ", "))
}

// listGroups returns the broker's groups, if it lists them.
func listGroups(ctx context.Context, t status.Target) []string {
	describer, ok := t.Broker.(ops.GroupDescriber)
	if !ok {
		return nil
	}
	groups, _ := withTimeout(ctx, describer.Groups) // They are only for a hint.
	return groups
}

// groupMeant returns the one of groups for which name may be a typing error, or "".
func groupMeant(name string, groups []string) string {
	if meant := suggest.Closest(name, groups); name != "" && meant != name {
		return meant
	}
	return ""
}

// noteWidenedTopic says so if --topic stands for more topics than it names. It keeps out of the output, which may be JSON.
func noteWidenedTopic(cmd *cobra.Command, monitor *status.Monitor) {
	if note := monitor.WidenedNote(); note != "" {
		printSentences(cmd.ErrOrStderr(), []string{note})
	}
}
