package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/base/spell"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/peek"
)

const (
	defaultPeekLimit = 10

	// maxPeekedText is how many characters of a body or header the text shows.
	maxPeekedText = 2000
)

type peekFlags struct {
	run    config.Run
	limit  int
	asJSON bool
}

func peekCommand() *cobra.Command {
	var p peekFlags
	cmd := &cobra.Command{
		Use:   "peek [flags]",
		Short: "Show a topic's recent messages, and what weir run would do with each",
		Long: `Show the last messages of a topic, decoded, with the key that each would get, whether the
filter keeps it, and its route. It calls no handler, moves no position and creates nothing.

On ActiveMQ it shows the first messages that wait. On RabbitMQ it is refused, because a queue
cannot be read there without taking from it.

It takes all the flags and the config file of weir run, and needs no group or handler.`,
		Example: `  weir peek --broker kafka://localhost:9092 --topic orders --key json:order_id --filter 'body.amount > 100'
  weir peek -c weir.yaml --limit 100 --json`,
		RunE: p.peek,
	}
	addRunFlags(cmd, &p.run)
	cmd.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		sources, err := loadSources(cmd)
		if err != nil {
			return err
		}
		return p.run.ApplyOne(sources)
	}
	flags := cmd.Flags()
	flags.VisitAll(func(f *pflag.Flag) { f.Hidden = !slices.Contains(config.PeekFlags, f.Name) })
	config.Define(flags, &p.limit, config.ParseCount, "limit", "N", strconv.Itoa(defaultPeekLimit), "how many messages to show of each topic, or of a pattern")
	addJSONFlag(flags, &p.asJSON)
	config.CommandLineOnly(flags, "limit")
	return cmd
}

func (p *peekFlags) peek(cmd *cobra.Command, _ []string) error {
	if p.limit > ops.MaxPeek {
		return fmt.Errorf("--limit is at most %d", ops.MaxPeek)
	}
	sub := p.run.Subscriptions[0]
	defer sub.Close()
	if err := sub.OpenSource(); err != nil {
		return err
	}
	target := peek.Target{Config: &sub.Consumer}
	if routes := sub.Routes(); routes != nil {
		target.Route = routes.NameOf
	}
	if err := target.Check(); err != nil {
		return err
	}

	msgs, err := withTimeout(cmd.Context(), func(ctx context.Context) ([]peek.Message, error) {
		return target.Read(ctx, cmp.Or(p.limit, defaultPeekLimit))
	})
	if err != nil {
		return failed(err)
	}
	if p.asJSON {
		return failed(plain.JSON(cmd.OutOrStdout(), map[string][]peek.Message{"messages": msgs}))
	}
	printPeeked(cmd.OutOrStdout(), msgs)
	return nil
}

// printPeeked prints a paragraph for each message, and then how many have each verdict.
func printPeeked(out io.Writer, msgs []peek.Message) {
	counts := map[peek.Verdict]int{}
	for _, m := range msgs {
		counts[m.Verdict]++
		heading := plain.Text(m.Topic)
		if m.Offset >= 0 {
			heading += fmt.Sprintf(", partition %d, offset %d", m.Partition, m.Offset)
		}
		if m.Time != nil {
			heading += ", " + localTime(*m.Time)
		}
		rows := [][]string{{"  Key", spell.Shorten(m.ShownKey, maxPeekedText)}, {"  Verdict", verdictText(&m)}}
		for _, row := range fieldRows(nil, m.Headers) {
			rows = append(rows, []string{"  " + row[0], plain.Cut(row[1], maxPeekedText)})
		}
		rows = append(rows, []string{"  Body", plain.Cut(printable(m.Body, m.BodyBase64), maxPeekedText)})
		printLine(out, heading+"\n"+plain.Table(nil, rows))
	}
	printLine(out, fmt.Sprintf("%s: %d would be handled, %d filtered and %d failed",
		plain.Count(len(msgs), "message"), counts[peek.Handled], counts[peek.Filtered], counts[peek.Failed]))
	for _, m := range msgs {
		if m.Warning != "" {
			printLine(out, "Warning: "+m.Warning)
			break
		}
	}
}

func verdictText(m *peek.Message) string {
	switch {
	case m.Error != "":
		return string(m.Verdict) + ": " + m.Error
	case m.Route != "":
		return string(m.Verdict) + " by route " + m.Route
	}
	return string(m.Verdict)
}
