package main

import (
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

type statusFlags struct {
	monitorFlags
	asJSON, watch bool
}

func statusCommand() *cobra.Command {
	var s statusFlags
	cmd := &cobra.Command{
		Use:   "status [flags]",
		Short: "Say how a group is doing, why, and what would help",
		Long: `Say how a group is doing, why, and what would help. The verdict is one of healthy,
degraded, falling behind, throttled, stuck, outage, paused, no members and unknown.
It also works on a group that has no live member, or that weir does not run. If
messages are waiting and none is being finished, it watches for up to 12 s before
it answers.`,
		Example: "  weir status" + exampleGroup + " --watch",
		Args:    cobra.NoArgs,
		RunE:    s.withMonitor(s.run),
	}
	flags := cmd.Flags()
	s.addFlags(flags)
	addJSONFlag(flags, &s.asJSON)
	flags.BoolVarP(&s.watch, "watch", "w", false, "print the status again every 2 s; with --json, on one line each time")
	return cmd
}

func (s *statusFlags) run(cmd *cobra.Command, monitor *status.Monitor) error {
	ctx := cmd.Context()
	firstLook := monitor.LookUntilDecided
	if s.watch {
		firstLook = monitor.LookTwice
	}
	now, err := withTimeout(ctx, firstLook)
	if err != nil {
		return err
	}
	if err := s.print(cmd.OutOrStdout(), &now); err != nil {
		return err
	}

	for s.watch && pause.For(ctx, watchInterval) {
		now, err := withTimeout(ctx, monitor.Look)
		if err != nil {
			if ctx.Err() == nil {
				printLine(cmd.ErrOrStderr(), time.Now().Format(time.TimeOnly)+" cannot look: "+plain.Text(brokerurl.Redact(err.Error())))
			}
			continue
		}
		if err := s.print(cmd.OutOrStdout(), &now); err != nil {
			return err
		}
	}
	return nil
}

func (s *statusFlags) print(out io.Writer, now *status.Status) error {
	if s.asJSON {
		return plain.JSON(out, now)
	}
	text := now.Text()
	if s.watch {
		text += "\nAs of " + now.At.Format(time.TimeOnly) + "\n\n"
		if isTerminal(out) {
			text = clearScreen + text
		}
	}
	_, err := io.WriteString(out, text)
	return err
}
