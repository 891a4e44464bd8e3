package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/skip"
	"github.com/weir/weir/internal/ops/status"
)

type skipFlags struct {
	monitorFlags
	selector skip.Selector
	yes      bool
}

func skipCommand() *cobra.Command {
	var s skipFlags
	cmd := &cobra.Command{
		Use:   "skip [flags]",
		Short: "Turn one stuck message into a dead letter now",
		Long: `Turn one of the stuck messages that weir status shows into a dead letter now.
Its key goes on without it, and weir dlq replay can send it back. If its handler
is running, that is cancelled. If several are stuck, pick one with the flags.`,
		Example: "  weir skip" + exampleGroup + " --key cart-81",
		Args:    cobra.NoArgs,
		RunE:    s.withMonitor(s.run),
	}
	flags := cmd.Flags()
	s.addFlags(flags)
	config.Define(flags, &s.selector.Key, parseKey, "key", "key", "", "the message's key")
	flags.Int32Var(&s.selector.Partition, "partition", skip.Any, "the message's partition")
	flags.Int64Var(&s.selector.Offset, "offset", skip.Any, "the message's offset")
	config.Define(flags, &s.selector.ID, config.ParseText, "id", "id", "", "the message's id, as weir status --json shows it")
	// The help shows no default that is "0", and -1 would only puzzle.
	flags.Lookup("partition").DefValue = "0"
	flags.Lookup("offset").DefValue = "0"
	config.CommandLineOnly(flags, "key", "partition", "offset", "id")
	addYesFlag(flags, &s.yes)
	return cmd
}

// parseKey returns a pointer, so that an empty key differs from no --key at all.
func parseKey(text string) (*string, error) { return &text, nil }

func (s *skipFlags) run(cmd *cobra.Command, monitor *status.Monitor) error {
	look := func(ctx context.Context) (status.Status, error) { return withTimeout(ctx, monitor.Look) }
	message, description, err := skip.Find(cmd.Context(), look, s.selector)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	printLine(out, description)
	printLine(out, fmt.Sprintf("It will become a dead letter, and %s of its key will go on without it.", plain.Count(message.Behind, "later message")))
	if !s.yes && !confirm(cmd, "Skip it?") {
		return nil
	}

	ctx, cancel := context.WithTimeout(cmd.Context(), brokerTimeout)
	defer cancel()
	if err := monitor.Skip(ctx, message.Member, message.Serial); err != nil {
		return err
	}
	printLine(out, "Skipped. weir dlq list --reason skipped shows it.")
	return nil
}
