package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/suggest"
	"github.com/weir/weir/internal/ops/status"
)

// oncallFlags are those of the commands that look into a group.
type oncallFlags struct {
	groupTarget
	deadLetter string
	management string
	asJSON     bool
	yes        bool
}

// newCommand takes a line that shows its use, after the flags that name the group.
func (o *oncallFlags) newCommand(use, short, long, example string, run func(*cobra.Command, []string) error) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Long: long, DisableFlagsInUseLine: true, Args: cobra.NoArgs, RunE: run}
	cmd.Example = "  weir " + strings.Replace(example, " GROUP", " --broker kafka://localhost:9092 --group billing", 1)
	flags := cmd.Flags()
	o.addBrokerFlags(flags)
	define(flags, &o.group, parseText, "group", "name", "", "of the members (on RabbitMQ and ActiveMQ, the queue's name by default)")
	flags.StringSliceVar(&o.topics, "topic", nil, "`name` of the topic or queue (default all of the group's); also --queue")
	define(flags, &o.deadLetter, parseText, "dead-letter", "name", "", "where dead letters go (default what the members say, or else weir's own name)")
	define(flags, &o.management, parseText, "management", "URL", "", "RabbitMQ: its management API, for policies, bindings and unacknowledged messages")
	return cmd
}

func (o *oncallFlags) addJSON(flags *pflag.FlagSet) {
	flags.BoolVar(&o.asJSON, "json", false, "print JSON")
}

func (o *oncallFlags) addYes(flags *pflag.FlagSet) {
	flags.BoolVarP(&o.yes, "yes", "y", false, "act without asking")
	onlyTyped(flags, "yes")
}

// openTarget does no I/O, and may leave the group empty.
func (o *oncallFlags) openTarget(opts ...rabbitmq.Option) (status.Target, error) {
	if o.management != "" {
		opts = append(opts, rabbitmq.WithManagement(o.management))
	}
	b, err := o.openGroup(opts...)
	return status.Target{Broker: b, Group: o.group, Topics: o.topics, DeadLetter: o.deadLetter}, err
}

// withMonitor explains what fn returns, as a failure.
func (o *oncallFlags) withMonitor(cmd *cobra.Command, fn func(context.Context, *status.Monitor) error) error {
	t, err := o.openTarget()
	if err != nil {
		return err
	}
	defer func() { _ = t.Broker.Close() }()
	ctx := cmd.Context()
	if t.Group == "" {
		return errors.New(missingGroup + groupsOf(ctx, t))
	}
	m := status.Open(t)
	defer m.Close()
	switch err = fn(ctx, m); {
	case errors.Is(err, status.ErrNoGroup):
		err = fmt.Errorf("%w; check the name, or add --topic%s", err, groupsOf(ctx, t))
	case errors.Is(err, broker.ErrDenied):
		err = fmt.Errorf("%w\ndocs/guides/oncall.md lists the rights that this needs", err)
	case errors.Is(err, context.DeadlineExceeded):
		err = fmt.Errorf("the broker did not answer within %v", groupTimeout)
	case errors.Is(err, context.Canceled) && ctx.Err() != nil:
		err = errors.New("interrupted")
	}
	return failed(err)
}

// inTime limits a call that only asks.
func inTime[T any](ctx context.Context, ask func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, groupTimeout)
	defer cancel()
	return ask(ctx)
}

// groupsOf is a line that helps to find the group, or nothing.
func groupsOf(ctx context.Context, t status.Target) string {
	const most = 20
	surveyor, ok := t.Broker.(ops.GroupDescriber)
	if !ok {
		return ""
	}
	groups, _ := inTime(ctx, surveyor.Groups) // it is only a hint
	if len(groups) == 0 {
		return ""
	}
	if meant := suggest.Closest(t.Group, groups); t.Group != "" && meant != "" && meant != t.Group {
		return fmt.Sprintf("\ndid you mean %q?", meant)
	}
	return "\nthe broker has " + plain.Count(len(groups), "group") + ": " + plain.Text(strings.Join(groups[:min(len(groups), most)], ", "))
}

// agreed takes --yes, or asks on a terminal.
func (o *oncallFlags) agreed(cmd *cobra.Command, question string) bool {
	if o.yes {
		return true
	}
	in, ok := cmd.InOrStdin().(*os.File)
	if !ok || !term.IsTerminal(int(in.Fd())) {
		say(cmd.ErrOrStderr(), "Nothing was changed. Add --yes to go ahead.")
		return false
	}
	_, _ = fmt.Fprint(cmd.ErrOrStderr(), question+" [y/N] ")
	answered := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(in).ReadString('\n') // the end of the input is a no
		answered <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answered:
		if answer == "y" || answer == "yes" {
			return true
		}
	case <-cmd.Context().Done():
	}
	say(cmd.ErrOrStderr(), "Nothing was changed.")
	return false
}
