package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/seek"
	"github.com/weir/weir/internal/ops/status"
)

type seekFlags struct {
	oncallFlags
	goal       *seek.Goal
	partitions []int32
}

func seekCommand() *cobra.Command {
	var s seekFlags
	cmd := s.newCommand("seek --to earliest|latest|TIME|OFFSET [flags]", "Move a group's position on Kafka, RocketMQ or Pulsar",
		`Move a group's position on a log, on all its partitions or some, and clear the
progress that is saved beyond it. It shows how many messages will be repeated or
skipped, and prints the command that undoes it.

The members must be stopped, or drained with weir drain.`, "seek GROUP --to 2h",
		func(cmd *cobra.Command, _ []string) error {
			if s.goal == nil {
				return errors.New("--to is missing; give earliest, latest, a time or an offset")
			}
			return s.withMonitor(cmd, func(ctx context.Context, m *status.Monitor) error { return s.run(ctx, cmd, m) })
		})
	flags := cmd.Flags()
	define(flags, &s.goal, parseGoal, "to", "where", "", "earliest, latest, a time such as '2026-03-01 14:00' or 2h (ago), an offset, or PARTITION=OFFSET,...")
	flags.Int32SliceVar(&s.partitions, "partition", nil, "move only these `partitions`, with commas")
	onlyTyped(flags, "to", "partition")
	s.addJSON(flags)
	s.addYes(flags)
	return cmd
}

var offsetPairs = regexp.MustCompile(`^\d{1,9}=\d{1,18}(,\d{1,9}=\d{1,18})*$`)

func parseGoal(text string) (*seek.Goal, error) {
	if offset, err := strconv.ParseUint(ungroup(text), 10, 63); err == nil {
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
	if from, ok := map[string]broker.Origin{"earliest": broker.FromEarliest, "latest": broker.FromLatest}[strings.ToLower(text)]; ok {
		return &seek.Goal{Start: broker.Start{From: from}}, nil
	}
	t, err := parseTime(text, time.Now())
	if err != nil {
		return nil, fmt.Errorf("%w; or use earliest, latest, an offset, or PARTITION=OFFSET,...", err) //nolint:staticcheck // the dots are syntax
	}
	if t.After(time.Now().Add(time.Minute)) {
		return nil, fmt.Errorf("%s is in the future; check its zone, or use latest", withZone(t))
	}
	return &seek.Goal{Start: broker.Start{From: broker.FromTime, Time: t}}, nil
}

func withZone(t time.Time) string {
	if name, _ := t.Zone(); name == "" || name == "UTC" {
		return t.Format("2006-01-02 15:04:05 UTC-07:00")
	}
	return t.Format("2006-01-02 15:04:05 MST (UTC-07:00)")
}

type seekResult struct {
	Moves    []seek.Move `json:"partitions"`
	Repeated int64       `json:"repeated"`
	Skipped  int64       `json:"skipped"`
	Undo     []string    `json:"undo"`
	Done     bool        `json:"done"`

	forgotten int64
}

// plan also returns how many members are in the way.
func (s *seekFlags) plan(ctx context.Context, b ops.Seeker) (r seekResult, members, busy int, err error) {
	ctx, cancel := context.WithTimeout(ctx, groupTimeout)
	defer cancel()
	survey, err := b.DescribeGroup(ctx, s.group, s.topics)
	switch {
	case err != nil:
	case len(survey.Unreadable) > 0:
		err = fmt.Errorf("no position was moved, because %s", survey.Unreadable[0])
	case len(s.topics) > 0 && len(survey.Missing) > 0:
		err = fmt.Errorf("topic %q does not exist", survey.Missing[0])
	case len(survey.Parts) == 0:
		err = fmt.Errorf("group %q: %w", s.group, status.ErrNoGroup)
	default:
		r.Moves, err = seek.Plan(ctx, b, survey.Parts, *s.goal, s.partitions)
	}
	back := map[string][]string{}
	for _, m := range r.Moves {
		r.Repeated, r.Skipped, r.forgotten = r.Repeated+m.Repeated, r.Skipped+m.Skipped, r.forgotten+m.Forgotten
		back[m.Topic] = append(back[m.Topic], fmt.Sprint(m.Partition, "=", m.From))
	}
	for _, topic := range slices.Sorted(maps.Keys(back)) {
		r.Undo = append(r.Undo, fmt.Sprintf("weir seek %s --topic %s --to %s --yes", s.typed(), plain.Word(topic), strings.Join(back[topic], ",")))
	}
	members = len(survey.Consumers)
	return r, members, len(slices.DeleteFunc(survey.Consumers, func(c ops.Consumer) bool { return c.Idle })), err
}

// typed names the group as a person would, but for a password.
func (s *seekFlags) typed() string {
	url := plain.Word(s.url)
	if brokerurl.Redact(s.url) != s.url {
		url = `"$WEIR_BROKER"`
	}
	if len(s.renames) > 0 {
		url += " --rename " + plain.Word(strings.Join(s.renames, ","))
	}
	return "--broker " + url + " --group " + plain.Word(s.group)
}

func (s *seekFlags) run(ctx context.Context, cmd *cobra.Command, m *status.Monitor) error {
	b, ok := m.Broker.(ops.Seeker)
	if !ok {
		return errors.New("a queue forgets a message once it is done, so it has no position to move; weir dlq replay sends dead letters back")
	}
	r, members, busy, err := s.plan(ctx, b)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if s.asJSON {
		defer func() { _ = plain.JSON(cmd.OutOrStdout(), r) }() // there is nobody to tell
		out = cmd.ErrOrStderr()
	}
	s.preview(out, &r)
	if busy > 0 {
		return fmt.Errorf("nothing was changed: the group has %s at work, whose commits would undo the seek\n"+
			"stop them, or if they are weir's, drain them first and resume afterwards: weir drain %s", plain.Count(busy, "live member"), s.typed())
	}
	if !s.agreed(cmd, "Move the group?") {
		return nil
	}
	if now, _, _, err := s.plan(ctx, b); err != nil {
		return err
	} else if !slices.EqualFunc(now.Moves, r.Moves, func(a, b seek.Move) bool { return a.From == b.From }) {
		return errors.New("nothing was changed: the group has moved since the preview; run this again")
	}
	if r.Done, err = inTime(ctx, func(ctx context.Context) (bool, error) {
		err := seek.Apply(ctx, b, s.group, r.Moves)
		return err == nil, err
	}); err != nil {
		return err
	}
	say(out, "Moved. To undo it:\n  "+plain.Lines(strings.Join(r.Undo, "\n  ")))
	if r.forgotten > 0 {
		say(out, "That would repeat "+plain.Count(r.forgotten, "message")+" that had finished beyond those offsets.")
	}
	if members > 0 {
		say(out, "The members stay drained until: weir resume "+plain.Text(s.typed()))
	}
	return nil
}

func (s *seekFlags) preview(out io.Writer, r *seekResult) {
	if start := s.goal.Start; start.From == broker.FromTime {
		say(out, "To the first message at or after "+withZone(start.Time)+":\n")
	}
	var rows [][]string
	for _, m := range r.Moves {
		rows = append(rows, []string{m.Topic, fmt.Sprint(m.Partition), fmt.Sprint(m.From), fmt.Sprint(m.To), humanize.Comma(m.Repeated), humanize.Comma(m.Skipped)})
	}
	say(out, plain.Table([]string{"TOPIC", "PARTITION", "FROM", "TO", "REPEATED", "SKIPPED"}, rows))
	say(out, fmt.Sprintf("%s will be repeated, and %s skipped.", plain.Count(r.Repeated, "message"), humanize.Comma(r.Skipped)))
}
