package main

import (
	"cmp"
	"log/slog"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/daemon"
	"github.com/weir/weir/internal/ops/status"
)

const defaultListen = "localhost:8470"

func dashboardCommand() *cobra.Command {
	var m monitorFlags
	var address string
	var tokens config.Tokens
	cmd := &cobra.Command{
		Use:   "dashboard [flags]",
		Short: "Serve a group's dashboard",
		Long: `Serve a group's dashboard, and print its link. It has the verdict, charts of the last
10 minutes, members, stuck keys and dead letters, and can replay, skip and pause.
/metrics has the verdict for Prometheus. Everything but that and /healthz needs the token.
A random one is shown only on a terminal; anywhere else, set --admin-token.
For a wall screen, add --read-only-token. Each action is logged, with where it came from.`,
		Example: "  weir dashboard" + exampleGroup,
		Args:    cobra.NoArgs,
		RunE: m.withMonitor(func(cmd *cobra.Command, monitor *status.Monitor) error {
			// One look shows a wrong name or login now, and not on the page.
			if _, err := withTimeout(cmd.Context(), monitor.Look); err != nil {
				return err
			}
			monitor.Close() // The dashboard opens its own.

			log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
			token := daemon.NewToken(tokens, isTerminal(cmd.OutOrStdout()))
			link, stop, err := daemon.ServeDashboard(monitor.Target, cmp.Or(address, defaultListen), token, log)
			if err != nil {
				return err
			}
			defer stop()
			printLine(cmd.OutOrStdout(), link)
			<-cmd.Context().Done()
			return nil
		}),
	}
	flags := cmd.Flags()
	m.addFlags(flags)
	m.registry.AddFlags(flags)
	config.Define(flags, &address, config.ParseAddress, "listen", "address", defaultListen, "serve on HOST:PORT, or on this port of loopback")
	tokens.AddFlags(flags)
	return cmd
}
