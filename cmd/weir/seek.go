package main

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/seek"
	"github.com/weir/weir/internal/ops/status"
)

type seekFlags struct {
	monitorFlags
	goal        *seek.Goal
	partitions  []int32
	asJSON, yes bool
}

func seekCommand() *cobra.Command {
	var s seekFlags
	cmd := &cobra.Command{
		Use:   "seek --to earliest|latest|TIME|OFFSET [flags]",
		Short: "Move a group's position on Kafka, RocketMQ or Pulsar",
		Long: `Move a group's position on a log, on all its partitions or some, and clear the
progress that is saved beyond it. It shows how many messages will be repeated or
skipped, and prints the command that undoes it. Parked messages count as unfinished:
those before the new position are skipped, and the others are read again.

The members must be stopped, or drained with weir drain.`,
		Example: "  weir seek" + exampleGroup + " --to 2h",
		Args:    cobra.NoArgs,
		PreRunE: func(*cobra.Command, []string) error {
			if s.goal == nil {
				return errors.New("--to is missing; give earliest, latest, a time or an offset")
			}
			return nil
		},
		RunE: s.withMonitor(s.run),
	}
	flags := cmd.Flags()
	s.addFlags(flags)
	config.Define(flags, &s.goal, parseGoal, "to", "where", "", "earliest, latest, a time such as '2026-03-01 14:00' or 2h (ago), an offset, or PARTITION=OFFSET,...")
	flags.Int32SliceVar(&s.partitions, "partition", nil, "move only these `partitions`, with commas between them")
	config.CommandLineOnly(flags, "to", "partition")
	addJSONFlag(flags, &s.asJSON)
	addYesFlag(flags, &s.yes)
	return cmd
}

var offsetPairs = regexp.MustCompile(`^\d{1,9}=\d{1,18}(,\d{1,9}=\d{1,18})*$`)

// parseGoal reads the value of --to.
func parseGoal(text string) (*seek.Goal, error) {
	if offset, err := strconv.ParseUint(config.StripSeparators(text), 10, 63); err == nil {
		return &seek.Goal{Offsets: map[int32]int64{seek.AllPartitions: int64(offset)}}, nil
	}
	if pairs := strings.ReplaceAll(text, " ", ""); offsetPairs.MatchString(pairs) {
		offsets := map[int32]int64{}
		for pair := range strings.SplitSeq(pairs, ",") {
			var partition int32
			var offset int64
			if _, err := fmt.Sscanf(pair, "%d=%d", &partition, &offset); err != nil {
				return nil, err
			}
			offsets[partition] = offset
		}
		return &seek.Goal{Offsets: offsets}, nil
	}
	switch strings.ToLower(text) {
	case "earliest":
		return &seek.Goal{Start: broker.Start{From: broker.FromEarliest}}, nil
	case "latest":
		return &seek.Goal{Start: broker.Start{From: broker.FromLatest}}, nil
	}
	t, err := config.ParseTime(text, time.Now())
	if err != nil {
		return nil, fmt.Errorf("%w; or use earliest, latest, an offset, or PARTITION=OFFSET,...", err) //nolint:staticcheck // the dots are syntax
	}
	if t.After(time.Now().Add(time.Minute)) {
		return nil, fmt.Errorf("%s is in the future; check its zone, or use latest", withZone(t))
	}
	return &seek.Goal{Start: broker.Start{From: broker.FromTime, Time: t}}, nil
}

// seekResult is the JSON of weir seek.
type seekResult struct {
	Moves    []seek.Move `json:"partitions"`
	Repeated int64       `json:"repeated"`
	Skipped  int64       `json:"skipped"`
	Parked   seek.Parked `json:"parked"`
	Warnings []string    `json:"warnings,omitempty"`
	Undo     []string    `json:"undo"`
	Done     bool        `json:"done"`
}

func (s *seekFlags) run(cmd *cobra.Command, monitor *status.Monitor) error {
	seeker, ok := monitor.Broker.(ops.Seeker)
	if !ok {
		return errors.New("a queue forgets a message once it is done, so it has no position to move; weir dlq replay sends dead letters back")
	}
	topics, err := withTimeout(cmd.Context(), monitor.MatchingTopics)
	if err != nil {
		return err
	}
	if len(topics) == 0 && s.broker.TopicPattern != "" {
		return broker.ErrNoMatch
	}
	request := seek.Request{Group: s.group, Topics: topics, Partitions: s.partitions, Goal: *s.goal}
	preview, err := seek.NewPreview(cmd.Context(), seeker, request)
	if err != nil {
		return err
	}
	result := seekResult{
		Moves: preview.Moves, Repeated: preview.Repeated, Skipped: preview.Skipped,
		Parked: preview.Parked, Warnings: preview.Warnings, Undo: preview.UndoCommands(s.asShellWords()),
	}
	out := cmd.OutOrStdout()
	if s.asJSON {
		defer printJSON(cmd.OutOrStdout(), &result)
		out = cmd.ErrOrStderr()
	}

	s.printPreview(out, preview)
	if preview.Working > 0 {
		return fmt.Errorf("nothing was changed: the group has %s at work, whose commits would undo the seek\n"+
			"stop them, or if they are weir's, drain them first and resume afterwards: weir drain %s", plain.Count(preview.Working, "live member"), s.asShellWords())
	}
	if !s.yes && !confirm(cmd, "Move the group?") {
		return nil
	}
	if err := preview.CheckCurrent(cmd.Context(), seeker, request); err != nil {
		return err
	}
	err = preview.Apply(cmd.Context(), seeker, s.group)
	if err != nil && !errors.Is(err, seek.ErrParkedRemain) {
		return err
	}
	result.Done = err == nil

	printLine(out, "Moved. To undo it:\n  "+plain.Lines(strings.Join(result.Undo, "\n  ")))
	if preview.Forgotten > 0 {
		printLine(out, "That would repeat "+plain.Count(preview.Forgotten, "message")+" that had finished beyond those offsets.")
	}
	if lost := preview.Parked.Expired + preview.Parked.Replays + preview.Parked.Damaged; lost > 0 {
		printLine(out, "It may not bring back "+plain.Count(lost, "parked message")+" that had expired, been replayed or been damaged.")
	}
	if preview.Members > 0 && err == nil {
		printLine(out, "The members stay drained until: weir resume "+plain.Text(s.asShellWords()))
	}
	return err
}

func (s *seekFlags) printPreview(out io.Writer, p *seek.Preview) {
	if start := s.goal.Start; start.From == broker.FromTime {
		printLine(out, "To the first message at or after "+withZone(start.Time)+":\n")
	}
	var rows [][]string
	for _, m := range p.Moves {
		rows = append(rows, []string{m.Topic, fmt.Sprint(m.Partition), fmt.Sprint(m.From), fmt.Sprint(m.To), humanize.Comma(m.Repeated), humanize.Comma(m.Skipped)})
	}
	printLine(out, plain.Table([]string{"TOPIC", "PARTITION", "FROM", "TO", "REPEATED", "SKIPPED"}, rows))
	printLine(out, fmt.Sprintf("%s will be repeated, and %s skipped.", plain.Count(p.Repeated, "message"), humanize.Comma(p.Skipped)))
	printSentences(out, p.DescribeParked())
}
