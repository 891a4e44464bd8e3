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

func membersCommand() *cobra.Command {
	var g groupTarget
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "members [flags]",
		Short: "List a group's members, and who came and went in the last 10 minutes",
		Long: `List a group's members, and who came and went in the last 10 minutes.

The verdict is about the process: alive, suspect (it has missed three heartbeats),
dead (and the broker has lost it too) or left. The status is about its work.`,
		Example:               `  weir members --broker kafka://localhost:9092 --group billing`,
		DisableFlagsInUseLine: true,
		Args:                  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return g.withControl(cmd.Context(), groupTimeout, func(ctx context.Context, control broker.Control) error {
				w, err := member.Watch(ctx, control, g.group, broker.HeartbeatHistory)
				if err != nil {
					return err
				}
				defer w.Close()
				pause.For(ctx, status.Listen)
				peers, err := w.Peers(ctx)
				switch {
				case err != nil:
					return err
				case asJSON:
					return plain.JSON(cmd.OutOrStdout(), map[string][]member.Peer{"members": peers})
				case len(peers) == 0:
					say(cmd.ErrOrStderr(), fmt.Sprintf("no member of group %q has been heard in the last 10 minutes", g.group))
					return nil
				}
				return printMembers(cmd.OutOrStdout(), peers)
			})
		},
	}
	g.addFlags(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printMembers(out io.Writer, peers []member.Peer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	say(table, "ID\tVERDICT\tSTATUS\tHOST\tVERSION\tWEIGHT\tLOAD\tCLAIMS\tMSG/S\tSTARTED\tLAST SEEN")
	for _, p := range peers {
		work, seen := "-\t-\t-\t-", p.LastSeen.Format(time.TimeOnly)
		if p.Verdict == member.Alive && p.Weight > 0 {
			work = fmt.Sprintf("%g\t%.2f\t%d\t%.0f", p.Weight, p.Load, p.Claims, p.Rate)
		} else if p.Verdict == member.Alive {
			work = fmt.Sprintf("-\t%.2f\t-\t-", p.Load)
		}
		if p.Verdict == member.Dead || p.Verdict == member.Left {
			p.Status = ""
		} else if p.RolledBack && p.Status != fleet.RolledBack {
			p.Status += " (canary rolled back)"
		}
		if p.Skew != 0 {
			seen += fmt.Sprintf(" (clock off by %v)", p.Skew)
		}
		say(table, strings.Join([]string{
			p.ID, string(p.Verdict), plain.Cell(string(p.Status)), plain.Cell(p.Host), plain.Cell(p.Version), work, p.Started.Format(time.DateTime), seen,
		}, "\t"))
	}
	return table.Flush()
}
