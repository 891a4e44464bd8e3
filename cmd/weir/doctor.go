package main

import (
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/doctor"
	"github.com/weir/weir/internal/ops/status"
)

type doctorFlags struct {
	monitorFlags
	bindings []string
	timeouts weir.Config
	asJSON   bool
}

func doctorCommand() *cobra.Command {
	var d doctorFlags
	cmd := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "Look for settings and permissions that will lose or hold up messages",
		Long: `Check the connection, permissions, the dead-letter destination, retention against the
backlog, bindings, settings that lose messages, timeouts and clocks. Each finding
comes with its fix. Run it as the members' user, or with their config file.
The exit code is 1 if there is a problem.`,
		Example: "  weir doctor" + exampleGroup,
		Args:    cobra.NoArgs,
		RunE:    d.run,
	}
	flags := cmd.Flags()
	d.addFlags(flags)
	d.registry.AddFlags(flags)
	flags.StringSliceVar(&d.bindings, "bind", nil, "RabbitMQ: an `EXCHANGE:PATTERN` that the queue should be bound to; repeatable")
	const toCheck = "check this value of weir run's flag"
	const orMembers = toCheck + " (default the running members' value)"
	c := &d.timeouts
	config.Define(flags, &c.Timeout, config.ParseDuration, "timeout", "duration", "", orMembers)
	config.Define(flags, &c.DrainTimeout, config.ParseDuration, "drain-timeout", "duration", "", orMembers)
	config.Define(flags, &c.MaxWait, config.ParseDuration, "max-wait", "duration", "", orMembers)
	config.Define(flags, &c.SessionTimeout, config.ParseDuration, "session-timeout", "duration", "", orMembers)
	config.Define(flags, &c.HeartbeatInterval, config.ParseDuration, "heartbeat-interval", "duration", "", toCheck)
	config.Define(flags, &c.Network, config.OneOf(weir.NetworkLAN, weir.NetworkWAN), "network", "kind", "", toCheck)
	addJSONFlag(flags, &d.asJSON)
	return cmd
}

// run does not use withMonitor, because the doctor can check the connection without a group.
func (d *doctorFlags) run(cmd *cobra.Command, _ []string) error {
	bindings, err := config.ParseBindings(d.bindings)
	if err != nil {
		return err
	}
	var opts []rabbitmq.Option
	if len(bindings) > 0 {
		opts = append(opts, rabbitmq.Declare(rabbitmq.Declaration{Bindings: bindings}))
	}
	target, err := d.openTarget(opts...)
	if err != nil {
		return err
	}
	defer func() { _ = target.Broker.Close() }()
	monitor := status.Open(target)
	defer monitor.Close()

	ctx, cancel := context.WithTimeout(cmd.Context(), brokerTimeout)
	defer cancel()
	findings := doctor.Diagnose(ctx, monitor, d.timeouts)
	return failed(printFindings(cmd.OutOrStdout(), findings, d.asJSON))
}

// printFindings prints the findings, and returns an error if any is a problem.
func printFindings(out io.Writer, findings ops.Findings, asJSON bool) (err error) {
	if asJSON {
		err = plain.JSON(out, map[string]ops.Findings{"findings": findings})
	} else {
		_, err = io.WriteString(out, doctor.Text(findings))
	}
	if err != nil {
		return err
	}
	problems := 0
	for _, f := range findings {
		if f.Level == ops.Problem {
			problems++
		}
	}
	if problems > 0 {
		return fmt.Errorf("found %s", plain.Count(problems, "problem"))
	}
	return nil
}
