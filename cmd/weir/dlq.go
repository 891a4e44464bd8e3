package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/status"
)

// listPatience is how long a list reads, unless it is to read all.
const listPatience = 5 * time.Second

type dlqFlags struct {
	oncallFlags
	filter dlq.Filter
	bar    *progressBar
}

func dlqCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "dlq", Short: "List, show, replay, export and purge dead letters", Args: cobra.ArbitraryArgs,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE:               func(*cobra.Command, []string) error { return errors.New("give list, show, replay, export or purge") },
	}
	cmd.AddCommand(listCommand(), showCommand(), replayCommand(), exportCommand(), purgeCommand())
	return cmd
}

var letterID = regexp.MustCompile(`^[0-9a-fA-F]{6,12}$`)

// newCommand takes ids for arguments.
func (d *dlqFlags) newCommand(use, short, long, example string, run func(context.Context, *cobra.Command, *dlq.Client) error) *cobra.Command {
	cmd := d.oncallFlags.newCommand(use, short, long, "dlq "+example, func(cmd *cobra.Command, ids []string) error {
		if i := slices.IndexFunc(ids, func(id string) bool { return !letterID.MatchString(id) }); i >= 0 {
			return fmt.Errorf("%.60q is not a dead letter's id, as weir dlq list shows it; a key goes after --key", ids[i])
		}
		if f := &d.filter; !f.Until.IsZero() && f.Until.Before(f.Since) {
			return errors.New("--until is before --since; a duration counts back from now")
		}
		d.filter.IDs, d.bar = ids, newProgressBar(cmd.ErrOrStderr())
		d.bar.printed = time.Now()
		return d.withMonitor(cmd, func(ctx context.Context, m *status.Monitor) error {
			topics, err := inTime(ctx, m.Discover)
			if err != nil {
				return err
			}
			box, err := dlq.Open(m.Broker, m.Group, topics)
			if err != nil {
				return err
			}
			box.Progress = func(stage string, done, total int64) { d.bar.show(int(done), int(total), stage) }
			defer d.bar.clear()
			return run(ctx, cmd, box)
		})
	})
	cmd.Args = cobra.ArbitraryArgs
	return cmd
}

func (d *dlqFlags) addFilter(cmd *cobra.Command) {
	flags, f := cmd.Flags(), &d.filter
	when := func(text string) (time.Time, error) { return parseTime(text, time.Now()) }
	// An empty variable in a script must not widen a purge to all.
	filled := func(text string) (string, error) {
		if text == "" {
			return "", errors.New("is empty; leave the flag out to pick all")
		}
		return text, nil
	}
	define(flags, &f.Key, parseKey, "key", "key", "", "only those of this key")
	reasons := oneOf("exhausted", "permanent", "invalid", "crash", "too-early", "skipped", "expired", "rejected", "maxlen", "delivery_limit", "unknown")
	define(flags, &f.Reason, reasons, "reason", "reason", "", "only exhausted, permanent, invalid, crash, too-early or skipped; or RabbitMQ's own, such as expired")
	define(flags, &f.Error, filled, "error", "text", "", "only those whose error has this text")
	define(flags, &f.Since, when, "since", "time", "", "only those that failed since then, such as '2026-03-01 14:00' or 2h (ago)")
	define(flags, &f.Until, when, "until", "time", "", "only those that had failed by then")
	onlyTyped(flags, "key", "reason", "error", "since", "until")
}

func listCommand() *cobra.Command {
	var d dlqFlags
	var all bool
	opts := dlq.ListOptions{Latest: 20}
	cmd := d.newCommand("list [flags]", "Group the dead letters by error, and list the latest",
		`Group the dead letters by error, and list the latest. Those that have been replayed
or purged are left out. After 5 s it shows what it has read so far, and says so.`, "list GROUP --since 2h",
		func(ctx context.Context, cmd *cobra.Command, box *dlq.Client) error {
			if !all {
				opts.TimeLimit = listPatience
			}
			listing, err := box.List(ctx, d.filter, opts)
			if d.bar.clear(); err != nil {
				return err
			}
			if d.asJSON {
				return plain.JSON(cmd.OutOrStdout(), listing)
			}
			printListing(cmd.OutOrStdout(), box, &listing)
			return nil
		})
	cmd.Aliases = []string{"ls"}
	d.addFilter(cmd)
	define(cmd.Flags(), &opts.Latest, parseCount, "limit", "N", "20", "letters to list, below the errors")
	cmd.Flags().BoolVar(&all, "all", false, "read them all, however long that takes")
	d.addJSON(cmd.Flags())
	return cmd
}

func showCommand() *cobra.Command {
	var d dlqFlags
	cmd := d.newCommand("show ID [flags]", "Show one dead letter, with its body", "Show one dead letter, with its body. weir dlq list has the ids.", "show GROUP 3fa85f6457b1",
		func(ctx context.Context, cmd *cobra.Command, box *dlq.Client) error {
			letter, err := box.Show(ctx, d.filter.IDs[0])
			if d.bar.clear(); err != nil {
				return err
			}
			if d.asJSON {
				return plain.JSON(cmd.OutOrStdout(), letter)
			}
			printLetter(cmd.OutOrStdout(), &letter)
			return nil
		})
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) != 1 {
			return errors.New("give one dead letter's id, as weir dlq list shows it")
		}
		return nil
	}
	d.addJSON(cmd.Flags())
	return cmd
}

func exportCommand() *cobra.Command {
	var d dlqFlags
	var format string
	cmd := d.newCommand("export [ID...] [flags] > FILE", "Write dead letters to standard output",
		`Write dead letters to standard output, and leave them where they are. JSON has one on
each line, whole. CSV is for a spreadsheet: no cell is a formula, and it has no headers.`, "export GROUP --reason permanent > letters.jsonl",
		func(ctx context.Context, cmd *cobra.Command, box *dlq.Client) error {
			out, export := bufio.NewWriter(cmd.OutOrStdout()), box.ExportJSON
			if format == "csv" {
				export = box.ExportCSV
			}
			n, err := export(ctx, d.filter, out)
			if d.bar.clear(); errors.Join(err, out.Flush()) != nil {
				return errors.Join(err, out.Flush())
			}
			say(cmd.ErrOrStderr(), "exported "+plain.Count(n, "dead letter"))
			return nil
		})
	d.addFilter(cmd)
	defineChoice(cmd.Flags(), &format, "format", "format", "json or csv", "json", "jsonl", "csv")
	d.addJSON(cmd.Flags())
	cmd.Flags().Lookup("json").Hidden = true
	return cmd
}

func replayCommand() *cobra.Command {
	return changeCommand("replay", "replayed", "Send dead letters back to their group",
		`Send dead letters back to the group that failed, and to no other, each key's in their
order. One that has been replayed is a dead letter no more, so after an interruption
the same command goes on with the rest.`, (*dlq.Client).Replay)
}

func purgeCommand() *cobra.Command {
	return changeCommand("purge", "purged", "Drop dead letters for good", "Drop dead letters for good. weir dlq export can save them first.", (*dlq.Client).Purge)
}

func changeCommand(verb, past, short, long string, change func(*dlq.Client, context.Context, dlq.Filter, func(dlq.Listing)) (dlq.Result, error)) *cobra.Command {
	var d dlqFlags
	cmd := d.newCommand(verb+" [ID...] [flags]", short, long, verb+" GROUP --error 'HTTP 500'", func(ctx context.Context, cmd *cobra.Command, box *dlq.Client) error {
		var r dlq.Result
		out := cmd.OutOrStdout()
		if d.asJSON {
			defer func() { _ = plain.JSON(cmd.OutOrStdout(), r) }() // there is nobody to tell
			out = cmd.ErrOrStderr()
		}
		preview := func(l dlq.Listing) {
			d.bar.clear()
			printListing(out, box, &l)
		}
		var err error
		if !d.yes {
			if r.Listing, err = box.List(ctx, d.filter, dlq.ListOptions{}); err != nil {
				return err
			}
			if preview(r.Listing); r.Count == 0 {
				return d.checkIDs(&r)
			} else if !d.agreed(cmd, fmt.Sprintf("%s %s?", strings.ToUpper(verb[:1])+verb[1:], plain.Count(r.Count, "dead letter"))) {
				return nil
			}
			// What has failed since the preview was not agreed to.
			d.filter.Until, preview = slices.MaxFunc(r.Errors, func(a, b dlq.ErrorGroup) int { return a.Last.Compare(b.Last) }).Last, func(dlq.Listing) {}
		}
		r, err = change(box, ctx, d.filter, preview)
		d.bar.clear()
		return cmp.Or(reportChange(out, past, &r, err), d.checkIDs(&r))
	})
	d.addFilter(cmd)
	d.addJSON(cmd.Flags())
	d.addYes(cmd.Flags())
	return cmd
}

func (d *dlqFlags) checkIDs(r *dlq.Result) error {
	if missing := int64(len(d.filter.IDs)) - r.Count; missing > 0 {
		return fmt.Errorf("%s matched no dead letter; it may have been replayed or purged", plain.Count(missing, "id"))
	}
	return nil
}

func reportChange(out io.Writer, past string, r *dlq.Result, err error) error {
	if err == nil || r.Done > 0 {
		say(out, past+" "+plain.Count(r.Done, "dead letter"))
	}
	if r.Duplicates > 0 {
		say(out, fmt.Sprintf("%d of them were a second letter of one message, which was sent once", r.Duplicates))
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if err != nil && r.Done > 0 && r.Done < r.Count {
		return fmt.Errorf("%w\n%d are left; the same command goes on with those", err, r.Count-r.Done)
	}
	return err
}
