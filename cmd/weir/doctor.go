package main

import (
	"context"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/doctor"
	"github.com/weir/weir/internal/ops/status"
)

func doctorCommand() *cobra.Command {
	var o oncallFlags
	var cfg weir.Config
	var binds []string
	cmd := o.newCommand("doctor [flags]", "Look for settings and rights that will lose or hold up messages",
		`Check the connection, rights, the dead-letter destination, retention against the
backlog, bindings, settings that lose messages, timeouts and clocks. Each finding
comes with its fix. Run it as the members' user, or with their config file.
The exit code is 1 if there is a problem.`, "doctor GROUP",
		func(cmd *cobra.Command, _ []string) error {
			var opts []rabbitmq.Option
			if bindings, err := parseBindings(binds); err != nil {
				return err
			} else if len(bindings) > 0 {
				opts = append(opts, rabbitmq.Declare(rabbitmq.Declaration{Bindings: bindings}))
			}
			t, err := o.openTarget(opts...)
			if err != nil {
				return err
			}
			defer func() { _ = t.Broker.Close() }()
			m := status.Open(t)
			defer m.Close()
			ctx, cancel := context.WithTimeout(cmd.Context(), groupTimeout)
			defer cancel()
			return failed(printFindings(cmd.OutOrStdout(), doctor.Diagnose(ctx, m, cfg), o.asJSON))
		})
	flags := cmd.Flags()
	flags.StringSliceVar(&binds, "bind", nil, "RabbitMQ: an `EXCHANGE:PATTERN` that the queue should have; repeatable")
	const own = "as for weir run (default what the members say)"
	define(flags, &cfg.Timeout, parseDuration, "timeout", "duration", "", own)
	define(flags, &cfg.DrainTimeout, parseDuration, "drain-timeout", "duration", "", own)
	define(flags, &cfg.MaxWait, parseDuration, "max-wait", "duration", "", own)
	define(flags, &cfg.SessionTimeout, parseDuration, "session-timeout", "duration", "", own)
	define(flags, &cfg.HeartbeatInterval, parseDuration, "heartbeat-interval", "duration", "", "as for weir run")
	define(flags, &cfg.Network, oneOf(weir.NetworkLAN, weir.NetworkWAN), "network", "kind", "", "as for weir run")
	o.addJSON(flags)
	return cmd
}

func printFindings(out io.Writer, findings ops.Findings, asJSON bool) (err error) {
	if asJSON {
		err = plain.JSON(out, map[string]ops.Findings{"findings": findings})
	} else {
		_, err = io.WriteString(out, doctor.Text(findings))
	}
	if problems := slices.DeleteFunc(findings, func(f ops.Finding) bool { return f.Level != ops.Problem }); err == nil && len(problems) > 0 {
		return fmt.Errorf("found %s", plain.Count(len(problems), "problem"))
	}
	return err
}
