package main

import (
	"context"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/status"
)

const (
	watchInterval = 2 * time.Second
	clearScreen   = "\x1b[H\x1b[2J"
)

func statusCommand() *cobra.Command {
	var o oncallFlags
	var watch bool
	cmd := o.newCommand("status [flags]", "Say how a group is doing, why, and what would help",
		`Say how a group is doing, why, and what would help. The verdict is one of healthy,
falling behind, stuck, outage, paused, no members and unknown. It also works on
a group that has no live member, or that weir does not run. Where messages wait
and nothing is seen to move, it watches for up to 12 s before it answers.`, "status GROUP --watch",
		func(cmd *cobra.Command, _ []string) error {
			return o.withMonitor(cmd, func(ctx context.Context, m *status.Monitor) error {
				firstLook := m.LookUntilDecided
				if watch {
					firstLook = m.LookTwice
				}
				s, err := inTime(ctx, firstLook)
				if err != nil {
					return err
				}
				for err = o.printStatus(cmd.OutOrStdout(), &s, watch); watch && err == nil && pause.For(ctx, watchInterval); {
					if s, lookErr := inTime(ctx, m.Look); lookErr == nil {
						err = o.printStatus(cmd.OutOrStdout(), &s, watch)
					} else if ctx.Err() == nil {
						say(cmd.ErrOrStderr(), time.Now().Format(time.TimeOnly)+" cannot look: "+plain.Text(brokerurl.Redact(lookErr.Error())))
					}
				}
				return err
			})
		})
	o.addJSON(cmd.Flags())
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "look again every 2 s; with --json, a line for each look")
	return cmd
}

func (o *oncallFlags) printStatus(out io.Writer, s *status.Status, watching bool) error {
	if o.asJSON {
		return plain.JSON(out, s)
	}
	text := s.Text()
	if watching {
		if text += "\nAs of " + s.At.Format(time.TimeOnly) + "\n\n"; isTerminal(out) {
			text = clearScreen + text
		}
	}
	_, err := io.WriteString(out, text)
	return err
}
