package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log/slog"
	"net"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/admin"
	"github.com/weir/weir/dashboard"
	"github.com/weir/weir/internal/ops/status"
)

const defaultListen = "localhost:8470"

func addTokenFlag(flags *pflag.FlagSet, token *string) {
	define(flags, token, parseText, "admin-token", "secret", "", "opens the dashboard (default a random one, which weir shows only on a terminal)")
}

// lockedDashboard is the log's line for a dashboard whose token nobody knows.
const lockedDashboard = "the dashboard is locked, since weir shows a token only on a terminal; to open it, set --admin-token"

// A dashboardToken opens message bodies and every action, so it must stay out of logs.
type dashboardToken struct {
	secret string
	inLink bool
	locked bool // nobody will know it
}

// newDashboardToken makes a random token unless the user has chosen one, which is never shown.
// out is where the link goes. Anything but a terminal may be a log that others read.
func newDashboardToken(chosen string, out io.Writer) dashboardToken {
	if chosen != "" {
		return dashboardToken{secret: chosen}
	}
	onTerminal := isTerminal(out)
	return dashboardToken{secret: rand.Text(), inLink: onTerminal, locked: !onTerminal}
}

// A board is a Dashboard, and what a link to it may say.
type board struct {
	*dashboard.Dashboard
	path, query string
}

func newBoard(t status.Target, token dashboardToken, always bool) (b board, err error) {
	if token.inLink {
		b.query = "?token=" + token.secret
	}
	b.Dashboard, err = dashboard.New(dashboard.Config{Broker: t.Broker, Group: t.Group, Topics: t.Topics, DeadLetter: t.DeadLetter, Token: token.secret, Always: always})
	if err != nil {
		return b, fmt.Errorf("--admin-token: %w", err)
	}
	return b, nil
}

func (b board) link(at *net.TCPAddr) string {
	if at.IP.IsUnspecified() {
		return fmt.Sprintf("http://localhost:%d%s/%s", at.Port, b.path, b.query)
	}
	return "http://" + at.String() + b.path + "/" + b.query
}

// serveBoard serves a group's dashboard, and returns its link.
func serveBoard(t status.Target, address string, token dashboardToken, log *slog.Logger) (link string, stop func(), err error) {
	b, err := newBoard(t, token, true)
	if err != nil {
		return "", nil, err
	}
	registry := prometheus.NewRegistry()
	if err := admin.RegisterVerdict(registry, t.Group, b); err != nil {
		b.Close()
		return "", nil, err
	}
	at, stopServing, err := serve("--listen", address, admin.Handler(admin.Config{Dashboard: b, Metrics: registry}), log)
	if err != nil {
		b.Close()
		return "", nil, err
	}
	if token.locked {
		log.Warn(lockedDashboard)
	}
	return b.link(at), func() { stopServing(); b.Close() }, nil
}

func dashboardCommand() *cobra.Command {
	var o oncallFlags
	var address, token string
	cmd := o.newCommand("dashboard [flags]", "Serve a group's dashboard",
		`Serve a group's dashboard, and print its link. It has the verdict, charts of the last
10 minutes, members, stuck keys and dead letters, and can replay, skip and pause.
/metrics has the verdict for Prometheus. Everything but that and /healthz needs the token.
A random one is shown only on a terminal; anywhere else, set --admin-token.`, "dashboard GROUP",
		func(cmd *cobra.Command, _ []string) error {
			return o.withMonitor(cmd, func(ctx context.Context, m *status.Monitor) error {
				if _, err := inTime(ctx, m.Look); err != nil {
					return err
				}
				m.Close()
				log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
				link, stop, err := serveBoard(m.Target, cmp.Or(address, defaultListen), newDashboardToken(token, cmd.OutOrStdout()), log)
				if err != nil {
					return err
				}
				defer stop()
				say(cmd.OutOrStdout(), link)
				<-ctx.Done()
				return nil
			})
		})
	define(cmd.Flags(), &address, parseAddress, "listen", "address", defaultListen, "HOST:PORT, or a port on loopback")
	addTokenFlag(cmd.Flags(), &token)
	return cmd
}
