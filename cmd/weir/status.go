package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/status"
)

const (
	watchInterval = 2 * time.Second
	clearScreen   = "\x1b[H\x1b[2J"
)

type statusFlags struct {
	monitorFlags
	outbox        config.Outbox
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
it answers.

With --outbox it shows that outbox's backlog, age and held keys, even with no relay.`,
		Example: "  weir status" + exampleGroup + " --watch\n  weir status --outbox postgres://localhost/shop",
		Args:    cobra.NoArgs,
		RunE:    s.run,
	}
	flags := cmd.Flags()
	s.addFlags(flags)
	s.outbox.AddURLFlag(flags, "also show the outbox of this database, or with no group only that")
	addJSONFlag(flags, &s.asJSON)
	flags.BoolVarP(&s.watch, "watch", "w", false, "print the status again every 2 s; with --json, on one line each time")
	return cmd
}

// A lookFunc reads a status. isFirst says that it has no earlier one to compare with.
type lookFunc func(ctx context.Context, isFirst bool) (report, error)

// A report is the status of a group or an outbox.
type report interface{ Text() string }

func (s *statusFlags) run(cmd *cobra.Command, args []string) error {
	if s.outbox.URL == "" {
		return s.showGroup(cmd, args, nil)
	}
	db, err := s.outbox.OpenDB()
	if err != nil {
		return err
	}
	defer func() { _ = db.Pool.Close() }()
	lookAtOutbox := func(ctx context.Context) (status.OutboxStatus, error) {
		return status.LookAtOutbox(ctx, db, brokerurl.Describe(s.outbox.URL))
	}
	if s.group != "" || len(s.broker.Topics) > 0 || s.broker.TopicPattern != "" {
		return s.showGroup(cmd, args, lookAtOutbox)
	}
	return failed(s.show(cmd, func(ctx context.Context, _ bool) (report, error) {
		now, err := withTimeout(ctx, lookAtOutbox)
		if err != nil {
			return nil, fmt.Errorf("cannot read %w\ncheck --outbox; a relay makes the tables at its start, and weir schema prints them", err)
		}
		return &now, nil
	}))
}

// showGroup shows the group's status, with that of the outbox if lookAtOutbox is not nil.
func (s *statusFlags) showGroup(cmd *cobra.Command, args []string, lookAtOutbox func(context.Context) (status.OutboxStatus, error)) error {
	return s.withMonitor(func(cmd *cobra.Command, monitor *status.Monitor) error {
		return s.show(cmd, func(ctx context.Context, isFirst bool) (report, error) {
			look := monitor.Look
			if isFirst && s.watch {
				look = monitor.LookTwice
			} else if isFirst {
				look = monitor.LookUntilDecided
			}
			now, err := withTimeout(ctx, look)
			if err == nil && lookAtOutbox != nil {
				now.AddOutbox(withTimeout(ctx, lookAtOutbox))
			}
			return &now, err
		})
	})(cmd, args)
}

// show prints a status once, or with --watch until the command is interrupted.
func (s *statusFlags) show(cmd *cobra.Command, look lookFunc) error {
	ctx := cmd.Context()
	now, err := look(ctx, true)
	if err != nil {
		return err
	}
	if err := s.print(cmd.OutOrStdout(), now); err != nil {
		return err
	}

	for s.watch && pause.For(ctx, watchInterval) {
		now, err := look(ctx, false)
		if err != nil && ctx.Err() != nil {
			continue // the command has been interrupted
		}
		if err != nil {
			now = status.NewFailedLook(err)
		}
		if err := s.print(cmd.OutOrStdout(), now); err != nil {
			return err
		}
	}
	return nil
}

func (s *statusFlags) print(out io.Writer, now report) error {
	if s.asJSON {
		return plain.JSON(out, now)
	}
	text := now.Text()
	if s.watch {
		text += "\nAs of " + time.Now().Format(time.TimeOnly) + "\n\n"
		if isTerminal(out) {
			text = clearScreen + text
		}
	}
	_, err := io.WriteString(out, text)
	return err
}
