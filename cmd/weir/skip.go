package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/status"
)

// skipPatience covers the time that a message has to fail before its member calls it stuck.
const skipPatience = 7 * time.Second

type skipFlags struct {
	oncallFlags
	key       *string
	id        string
	partition int32
	offset    int64
}

func skipCommand() *cobra.Command {
	var s skipFlags
	cmd := s.newCommand("skip [flags]", "Turn one stuck message into a dead letter now",
		`Turn one of the stuck messages that weir status shows into a dead letter now.
Its key goes on without it, and weir dlq replay can send it back. If its handler
is running, that is cancelled. The flags pick one where several are stuck.`, "skip GROUP --key cart-81",
		func(cmd *cobra.Command, _ []string) error {
			return s.withMonitor(cmd, func(ctx context.Context, m *status.Monitor) error { return s.run(ctx, cmd, m) })
		})
	flags := cmd.Flags()
	define(flags, &s.key, parseKey, "key", "key", "", "of the message")
	flags.Int32Var(&s.partition, "partition", -1, "of the message")
	flags.Int64Var(&s.offset, "offset", -1, "of the message")
	define(flags, &s.id, parseText, "id", "id", "", "of the message, as status --json shows it")
	flags.Lookup("partition").DefValue, flags.Lookup("offset").DefValue = "0", "0"
	onlyTyped(flags, "key", "partition", "offset", "id")
	s.addYes(flags)
	return cmd
}

func parseKey(text string) (*string, error) { return &text, nil }

func (s *skipFlags) picks(m status.Message) bool {
	start, isCut := strings.CutSuffix(m.Key, "...")
	return (s.key == nil || *s.key == m.Key || isCut && strings.HasPrefix(*s.key, start)) && (s.id == "" || s.id == m.ID) &&
		(s.partition < 0 || s.partition == m.Partition) && (s.offset < 0 || s.offset == m.Offset)
}

func (s *skipFlags) run(ctx context.Context, cmd *cobra.Command, m *status.Monitor) error {
	var now status.Status
	var picked []status.Message
	for end := time.Now().Add(skipPatience); ; pause.For(ctx, time.Second/2) {
		var err error
		if now, err = inTime(ctx, m.Look); err != nil {
			return err
		}
		if !slices.ContainsFunc(now.Members, func(m status.Member) bool { return m.Concurrency > 0 }) {
			return errors.New("no member of weir's is running, and only the one that has a message can skip it; check --group, start one, or on a log pass the message with weir seek")
		}
		picked = slices.DeleteFunc(slices.Clone(now.Stuck), func(m status.Message) bool { return !s.picks(m) })
		if len(picked) > 0 || now.Lag == 0 || time.Now().After(end) {
			break
		}
	}
	list := func(stuck []status.Message) (text string) {
		for i := range stuck {
			text += "\n" + plain.Text(placeOf(&stuck[i])+": "+now.Describe(&stuck[i]))
		}
		return text
	}
	switch {
	case len(now.Stuck) == 0:
		return errors.New("no message is stuck")
	case len(picked) == 0:
		return errors.New("no stuck message matches; these are stuck:" + list(now.Stuck))
	case len(picked) > 1:
		return errors.New("several messages are stuck; pick one with --key, --partition, --offset or --id:" + list(picked))
	}
	one := picked[0]
	say(cmd.OutOrStdout(), strings.TrimSpace(list(picked)))
	say(cmd.OutOrStdout(), fmt.Sprintf("It will become a dead letter, and %s of its key will go on without it.", plain.Count(one.Behind, "later message")))
	if !s.agreed(cmd, "Skip it?") {
		return nil
	}
	_, err := inTime(ctx, func(ctx context.Context) (struct{}, error) { return struct{}{}, m.Skip(ctx, one.Member, one.Serial) })
	if err == nil {
		say(cmd.OutOrStdout(), "Skipped. weir dlq list --reason skipped shows it.")
	}
	return err
}

func placeOf(m *status.Message) string {
	if m.Offset < 0 {
		return "id " + plain.Name(m.ID)
	}
	return fmt.Sprint("offset ", m.Offset)
}
