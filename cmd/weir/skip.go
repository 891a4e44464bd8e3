package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/skip"
	"github.com/weir/weir/internal/ops/status"
)

type skipFlags struct {
	monitorFlags
	selector skip.Selector
	invalid  bool
	yes      bool
}

func skipCommand() *cobra.Command {
	var s skipFlags
	cmd := &cobra.Command{
		Use:   "skip [flags]",
		Short: "Turn one stuck message into a dead letter now",
		Long: `Turn one of the stuck messages that weir status shows into a dead letter now.
Its key goes on without it, and weir dlq replay can send it back. If its handler
is running, that is cancelled. If several are stuck, pick one with the flags.

With --invalid, end a hold on messages that cannot be decoded or filtered.`,
		Example: "  weir skip" + exampleGroup + " --key cart-81",
		Args:    cobra.NoArgs,
		RunE:    s.withMonitor(s.run),
	}
	flags := cmd.Flags()
	s.addFlags(flags)
	config.Define(flags, &s.selector.Key, parseKey, "key", "key", "", "the message's key, as weir status shows it")
	flags.Int32Var(&s.selector.Partition, "partition", skip.Any, "the message's partition")
	flags.Int64Var(&s.selector.Offset, "offset", skip.Any, "the message's offset")
	config.Define(flags, &s.selector.ID, parseID, "id", "id", "", "the message's id, as weir status --json shows it")
	// The help shows no default that is "0", and -1 would only puzzle.
	flags.Lookup("partition").DefValue = "0"
	flags.Lookup("offset").DefValue = "0"
	flags.BoolVar(&s.invalid, "invalid", false, "all messages that are held since they cannot be decoded or filtered")
	config.CommandLineOnly(flags, "key", "partition", "offset", "id", "invalid")
	for _, selector := range []string{"key", "partition", "offset", "id"} {
		cmd.MarkFlagsMutuallyExclusive("invalid", selector)
	}
	addYesFlag(flags, &s.yes)
	return cmd
}

// parseKey returns a pointer, so that an empty key differs from no --key at all.
func parseKey(text string) (*string, error) {
	_, err := spell.Parse(text)
	return &text, err
}

func parseID(text string) (string, error) {
	if _, err := spell.Parse(text); err != nil {
		return "", err
	}
	return config.ParseText(text)
}

func (s *skipFlags) run(cmd *cobra.Command, monitor *status.Monitor) error {
	if s.invalid {
		return s.endHolds(cmd, monitor)
	}
	look := func(ctx context.Context) (status.Status, error) { return withTimeout(ctx, monitor.Look) }
	s.selector.Topics = monitor.Topics
	message, description, err := skip.Find(cmd.Context(), look, s.selector)
	if err != nil {
		return err
	}
	noteWidenedTopic(cmd, monitor)
	out := cmd.OutOrStdout()
	printLine(out, description)
	printLine(out, skip.Consequence(&message))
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

// endHolds is skip --invalid.
func (s *skipFlags) endHolds(cmd *cobra.Command, monitor *status.Monitor) error {
	holds, err := withTimeout(cmd.Context(), func(ctx context.Context) ([]skip.Hold, error) { return skip.FindHolds(ctx, monitor) })
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	for _, h := range holds {
		printLine(out, plain.Text(fmt.Sprintf("Member %s holds the messages of %s: %s", h.Member, h.Topic, h.Error)))
	}
	printLine(out, "They and all later ones that fail will become dead letters, until such failures are rare again. If the registry or the filter is wrong, that may be the whole topic.")
	if !s.yes && !confirm(cmd, "Skip them?") {
		return nil
	}

	for _, h := range holds {
		ctx, cancel := context.WithTimeout(cmd.Context(), brokerTimeout)
		err := h.End(ctx, monitor)
		cancel()
		if err != nil {
			return err
		}
	}
	printLine(out, "The members have the command. weir dlq list --reason invalid shows the messages.")
	return nil
}
