package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/status"
)

type membersFlags struct {
	controlFlags
	asJSON bool
}

func membersCommand() *cobra.Command {
	var m membersFlags
	cmd := &cobra.Command{
		Use:   "members [flags]",
		Short: "List a group's members, and who came and went in the last 10 minutes",
		Long: `List a group's members, and who came and went in the last 10 minutes.

The verdict is about the process: alive, suspect (it has missed three heartbeats),
dead (and the broker has lost it too) or left. The status is about its work.`,
		Example: "  weir members" + exampleGroup,
		Args:    cobra.NoArgs,
		RunE:    m.run,
	}
	m.addFlags(cmd.Flags())
	addJSONFlag(cmd.Flags(), &m.asJSON)
	return cmd
}

func (m *membersFlags) run(cmd *cobra.Command, _ []string) error {
	return m.withControl(cmd.Context(), brokerTimeout, func(ctx context.Context, _ broker.Broker, control broker.Control) error {
		watcher, err := member.Watch(ctx, control, m.group, broker.HeartbeatHistory)
		if err != nil {
			return err
		}
		defer watcher.Close()
		pause.For(ctx, status.Listen)
		peers, err := watcher.Peers(ctx)
		switch {
		case err != nil:
			return err
		case m.asJSON:
			return plain.JSON(cmd.OutOrStdout(), map[string][]member.Peer{"members": peers})
		case len(peers) == 0:
			printLine(cmd.ErrOrStderr(), fmt.Sprintf("no member of group %q has been heard in the last 10 minutes", m.group))
			return nil
		}
		return printMembers(cmd.OutOrStdout(), peers)
	})
}

func printMembers(out io.Writer, peers []member.Peer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	printLine(table, "ID\tVERDICT\tSTATUS\tHOST\tVERSION\tWEIGHT\tLOAD\tCLAIMS\tMSG/S\tSTARTED\tLAST SEEN")
	for _, p := range peers {
		lastSeen := p.LastSeen.Format(time.TimeOnly)
		if p.Skew != 0 {
			lastSeen += fmt.Sprintf(" (clock off by %v)", p.Skew)
		}
		printLine(table, strings.Join([]string{
			p.ID, string(p.Verdict), plain.Cell(statusCell(&p)), plain.Cell(p.Host), plain.Cell(p.Version), workCells(&p), p.Started.Format(time.DateTime), lastSeen,
		}, "\t"))
	}
	return table.Flush()
}

func statusCell(p *member.Peer) string {
	switch {
	case p.Verdict == member.Dead || p.Verdict == member.Left:
		return ""
	case p.RolledBack && p.Status != fleet.RolledBack:
		return string(status.ShownStatus(p)) + " (canary rolled back)"
	}
	return string(status.ShownStatus(p))
}

// workCells returns the columns from WEIGHT to MSG/S. Another program's heartbeats have no weight, and of these only the load.
func workCells(p *member.Peer) string {
	switch {
	case p.Verdict != member.Alive:
		return "-\t-\t-\t-"
	case p.Weight > 0:
		return fmt.Sprintf("%g\t%.2f\t%d\t%.0f", p.Weight, p.Load, p.Claims, p.Rate)
	}
	return fmt.Sprintf("-\t%.2f\t-\t-", p.Load)
}
