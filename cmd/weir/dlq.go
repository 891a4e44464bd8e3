package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/status"
)

// listTimeLimit is how long weir dlq list reads without --all.
const listTimeLimit = 5 * time.Second

func dlqCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "dlq",
		Short: "List, show, replay, export and purge dead letters",
		// Any arguments and flags are taken, so that a missing or mistyped subcommand gets this error.
		Args:               cobra.ArbitraryArgs,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE:               func(*cobra.Command, []string) error { return errors.New("give list, show, replay, export or purge") },
	}
	cmd.AddCommand(dlqListCommand(), dlqShowCommand(), dlqReplayCommand(), dlqExportCommand(), dlqPurgeCommand())
	return cmd
}

// dlqFlags are the flags that the subcommands of weir dlq share.
type dlqFlags struct {
	monitorFlags
	filter      dlq.Filter
	asJSON, yes bool

	// These are set by withClient.
	bar     *progressBar
	monitor *status.Monitor

	// onNoGroup, if set, is called in place of the subcommand when the broker does not know the group.
	onNoGroup func(cmd *cobra.Command, monitor *status.Monitor, cause error) error
}

// addFlags defines the flags that name the group, and those that filter its dead letters.
func (d *dlqFlags) addFlags(flags *pflag.FlagSet) {
	d.monitorFlags.addFlags(flags)
	d.registry.AddFlags(flags)
	f := &d.filter
	parseTime := func(text string) (time.Time, error) { return config.ParseTime(text, time.Now()) }
	parseReason := config.OneOf("exhausted", "permanent", "invalid", "crash", "too-early", "skipped", "expired", "rejected", "maxlen", "delivery_limit", "unknown")
	config.Define(flags, &f.Key, parseKey, "key", "key", "", "only the dead letters of this key, as weir shows it")
	addKeyPartFlag(flags, &f.KeyPart, "only those whose key has")
	config.Define(flags, &f.Version, nonEmpty("to pick all"), "app-version", "text", "", "only those that failed on members with this --app-version, or '(none)'")
	flags.BoolVar(&f.Replayed, "replayed", false, "only those that were replayed, and have failed again")
	config.Define(flags, &f.Reason, parseReason, "reason", "reason", "", "only those with this reason: exhausted, permanent, invalid, crash, too-early or skipped, or one of RabbitMQ's own, such as expired")
	config.Define(flags, &f.Error, nonEmpty("to pick all"), "error", "text", "", "only those whose error has this text")
	config.Define(flags, &f.Since, parseTime, "since", "time", "", "only those that failed since then, such as '2026-03-01 14:00' or 2h (ago)")
	config.Define(flags, &f.Until, parseTime, "until", "time", "", "only those that had failed by then")
	config.CommandLineOnly(flags, "key", "app-version", "replayed", "reason", "error", "since", "until")
}

var letterID = regexp.MustCompile(`^[0-9a-fA-F]{6,12}$`)

// withClient returns a subcommand's RunE, which takes the arguments as ids for the filter, opens the dead letters, and calls run.
func (d *dlqFlags) withClient(run func(*cobra.Command, *dlq.Client) error) func(*cobra.Command, []string) error {
	open := d.withMonitor(func(cmd *cobra.Command, monitor *status.Monitor) error {
		topics, err := withTimeout(cmd.Context(), monitor.DeadLetterSources)
		if errors.Is(err, status.ErrNoGroup) && d.onNoGroup != nil {
			return d.onNoGroup(cmd, monitor, err)
		}
		if err != nil {
			return err
		}
		client, err := dlq.Open(monitor.Broker, monitor.Group, topics)
		if err != nil {
			return err
		}
		d.monitor = monitor
		client.Decoder = monitor.Decoder
		client.Progress = func(stage string, done, total int64) { d.bar.show(int(done), int(total), stage) }
		client.Waiting = func(notice string) { d.bar.printAbove(notice + ". Ctrl-C gives up.") }
		defer d.bar.clear()
		return run(cmd, client)
	})
	return func(cmd *cobra.Command, ids []string) error {
		for _, id := range ids {
			if !letterID.MatchString(id) {
				return fmt.Errorf("%.60q is not a dead letter's id, as weir dlq list shows it; a key goes after --key", id)
			}
		}
		if !d.filter.Until.IsZero() && d.filter.Until.Before(d.filter.Since) {
			return errors.New("--until is before --since; a duration counts back from now")
		}
		d.filter.IDs = ids
		d.bar = newProgressBar(cmd.ErrOrStderr())
		d.bar.printed = time.Now() // So a command that takes less than a second prints no progress to a log.
		return open(cmd, ids)
	}
}

func dlqListCommand() *cobra.Command {
	var d dlqFlags
	var all bool
	opts := dlq.ListOptions{Latest: 20}
	d.onNoGroup = d.listUnknownGroup
	cmd := &cobra.Command{
		Use:     "list [flags]",
		Aliases: []string{"ls"},
		Short:   "Group the dead letters by error, and list the latest",
		Long: `Group the dead letters by error, and list the latest. Those that have been replayed
or purged are left out. After 5 s it shows what it has read so far, and says so.`,
		Example: "  weir dlq list" + exampleGroup + " --since 2h",
		RunE: d.withClient(func(cmd *cobra.Command, client *dlq.Client) error {
			if !all {
				opts.TimeLimit = listTimeLimit
			}
			listing, err := client.List(cmd.Context(), d.filter, opts)
			d.bar.clear()
			if err != nil {
				return err
			}
			if listing.Missing != nil {
				return d.printNoLetters(cmd, listing.Missing, listing.Missing.Error())
			}
			if d.asJSON {
				return plain.JSON(cmd.OutOrStdout(), listing)
			}
			printListing(cmd.OutOrStdout(), client, &listing)
			return nil
		}),
	}
	flags := cmd.Flags()
	d.addFlags(flags)
	config.Define(flags, &opts.Latest, config.ParseCount, "limit", "N", strconv.Itoa(opts.Latest), "how many of the latest dead letters to list, below the errors")
	config.Define(flags, &opts.After, nonEmpty("to list the latest"), "after", "place", "", "list the dead letters that follow an earlier list, whose last line has the place")
	config.CommandLineOnly(flags, "after")
	flags.BoolVar(&all, "all", false, "read all dead letters, however long that takes")
	addJSONFlag(flags, &d.asJSON)
	return cmd
}

// listUnknownGroup lists the dead letters of a group of which no member has run. A name that is close to
// another group's is more likely mistyped, so that fails with cause.
func (d *dlqFlags) listUnknownGroup(cmd *cobra.Command, monitor *status.Monitor, cause error) error {
	groups := listGroups(cmd.Context(), monitor.Target)
	if groupMeant(monitor.Group, groups) != "" {
		return cause
	}
	return d.printNoLetters(cmd, nil, fmt.Sprintf("the broker knows no group %q; if a member has run, check the name, or add --topic", monitor.Group))
}

// printNoLetters prints an empty list, and on standard error why there can be no dead letter.
func (d *dlqFlags) printNoLetters(cmd *cobra.Command, missing dlq.MissingError, why string) error {
	defer printLine(cmd.ErrOrStderr(), plain.Text(why))
	if d.asJSON {
		return plain.JSON(cmd.OutOrStdout(), dlq.Empty(missing))
	}
	printLine(cmd.OutOrStdout(), "0 dead letters")
	return nil
}

func dlqShowCommand() *cobra.Command {
	var d dlqFlags
	cmd := &cobra.Command{
		Use:     "show ID [flags]",
		Short:   "Show one dead letter, with its body",
		Long:    "Show one dead letter, with its body. weir dlq list has the ids.",
		Example: "  weir dlq show" + exampleGroup + " 3fa85f6457b1",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("give one dead letter's id, as weir dlq list shows it")
			}
			return nil
		},
		RunE: d.withClient(func(cmd *cobra.Command, client *dlq.Client) error {
			letter, err := client.Show(cmd.Context(), d.filter.IDs[0])
			d.bar.clear()
			if err != nil {
				return err
			}
			if d.asJSON {
				return plain.JSON(cmd.OutOrStdout(), letter)
			}
			printLetter(cmd.OutOrStdout(), &letter)
			return nil
		}),
	}
	d.monitorFlags.addFlags(cmd.Flags())
	d.registry.AddFlags(cmd.Flags())
	addJSONFlag(cmd.Flags(), &d.asJSON)
	return cmd
}

func dlqExportCommand() *cobra.Command {
	var d dlqFlags
	var format string
	cmd := &cobra.Command{
		Use:   "export [ID...] [flags] > FILE",
		Short: "Write dead letters to standard output",
		Long: `Write dead letters to standard output, and leave them where they are. JSON has one
whole letter on each line. CSV is for a spreadsheet: no cell is a formula, and the
messages' headers are left out.`,
		Example: "  weir dlq export" + exampleGroup + " --reason permanent > letters.jsonl",
		RunE: d.withClient(func(cmd *cobra.Command, client *dlq.Client) error {
			export := client.ExportJSON
			if format == "csv" {
				export = client.ExportCSV
			}
			out := bufio.NewWriter(cmd.OutOrStdout())
			n, err := export(cmd.Context(), d.filter, out)
			d.bar.clear()
			if err := errors.Join(err, out.Flush()); err != nil {
				return err
			}
			printLine(cmd.ErrOrStderr(), "exported "+plain.Count(n, "dead letter"))
			return nil
		}),
	}
	flags := cmd.Flags()
	d.addFlags(flags)
	config.DefineChoice(flags, &format, "format", "format", "json or csv", "json", "jsonl", "csv")
	// --json is accepted, as by the other subcommands, but JSON is the default already.
	addJSONFlag(flags, &d.asJSON)
	flags.Lookup("json").Hidden = true
	return cmd
}

func dlqReplayCommand() *cobra.Command {
	replay := dlqChange{question: "Replay", done: "replayed", caution: dlq.ReplayCaution, apply: (*dlq.Client).Replay}
	cmd := replay.attach(&cobra.Command{
		Use:   "replay [ID...] [flags]",
		Short: "Send dead letters back to their group",
		Long: `Send dead letters back to the group that failed them, and to no other. Those of one key
go in their order. A replayed message is no longer a dead letter, so after an
interruption the same command goes on with the rest. For one dead letter, --body gives
the message a corrected body. It keeps its id, and gains the header weir-edited.`,
		Example: "  weir dlq replay" + exampleGroup + " --error 'HTTP 500'\n  weir dlq replay" + exampleGroup + " 3fa85f6457b1 --body paid.json",
		PreRunE: replay.takeBody,
	})
	addBodyFlag(cmd.Flags(), &replay.bodyFile)
	return cmd
}

// takeBody reads the file of --body, if there is one, and makes the replay that of a corrected message.
func (c *dlqChange) takeBody(cmd *cobra.Command, ids []string) (err error) {
	if c.bodyFile == "" {
		return nil
	}
	if len(ids) != 1 {
		return errors.New("--body needs the id of exactly one dead letter, even where a filter matches only one; weir dlq list shows the ids")
	}
	c.apply = func(client *dlq.Client, ctx context.Context, f dlq.Filter, preview func(dlq.Listing)) (dlq.Result, error) {
		return client.ReplayCorrected(ctx, f, c.body, preview)
	}
	c.body, err = readBody(cmd, c.bodyFile)
	return err
}

func dlqPurgeCommand() *cobra.Command {
	purge := dlqChange{question: "Purge", done: "purged", apply: (*dlq.Client).Purge}
	return purge.attach(&cobra.Command{
		Use:     "purge [ID...] [flags]",
		Short:   "Drop dead letters for good",
		Long:    "Drop dead letters for good. weir dlq export can save them first.",
		Example: "  weir dlq purge" + exampleGroup + " --error 'HTTP 500'",
	})
}

// A dlqChange is a replay or a purge. Both show what they would do, ask, act, and report.
type dlqChange struct {
	dlqFlags
	question, done string // the verb, as it is printed before and after
	caution        string // a line for the preview, or ""
	apply          func(*dlq.Client, context.Context, dlq.Filter, func(dlq.Listing)) (dlq.Result, error)

	// These are for a replay with a corrected body.
	bodyFile string
	body     []byte
}

// attach gives cmd its flags and its RunE.
func (c *dlqChange) attach(cmd *cobra.Command) *cobra.Command {
	cmd.RunE = c.withClient(c.run)
	flags := cmd.Flags()
	c.addFlags(flags)
	addJSONFlag(flags, &c.asJSON)
	addYesFlag(flags, &c.yes)
	return cmd
}

func (c *dlqChange) run(cmd *cobra.Command, client *dlq.Client) (err error) {
	var result dlq.Result
	out := cmd.OutOrStdout()
	if c.asJSON {
		defer printJSON(cmd.OutOrStdout(), &result)
		out = cmd.ErrOrStderr()
	}
	var correction string
	if c.body != nil {
		if correction, err = c.prepareCorrection(cmd.Context(), client); err != nil {
			return err
		}
	}
	preview := func(l dlq.Listing) {
		c.bar.clear()
		printListing(out, client, &l)
		_, _ = io.WriteString(out, correction)
		if l.Count > 0 && c.caution != "" {
			printLine(out, c.caution)
		}
	}
	if !c.yes {
		if result.Listing, err = client.List(cmd.Context(), c.filter, dlq.ListOptions{}); err != nil {
			return err
		}
		if result.Missing != nil {
			return result.Missing
		}
		preview(result.Listing)
		if result.Count == 0 {
			return c.checkIDs(&result)
		}
		if !confirm(cmd, fmt.Sprintf("%s %s?", c.question, plain.Count(result.Count, "dead letter"))) {
			return nil
		}
		// The user has agreed to this listing, and not to the messages that have failed since.
		c.filter.Until = result.LastFailure
		preview = func(dlq.Listing) {}
	}
	result, err = c.apply(client, cmd.Context(), c.filter, preview)
	c.bar.clear()
	return cmp.Or(c.report(out, &result, err), c.checkIDs(&result))
}

// prepareCorrection encodes the corrected body if its letter has a schema. It returns the part of the preview that is
// about that body, or the reason why it is refused.
func (c *dlqChange) prepareCorrection(ctx context.Context, client *dlq.Client) (string, error) {
	letter, err := client.Show(ctx, c.filter.IDs[0])
	if err != nil {
		return "", err
	}
	peers, _ := withTimeout(ctx, c.monitor.Peers) // A replay needs no members, and the review warns if it has none.
	value, notes, err := client.PrepareCorrection(ctx, &letter, peers, c.body)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	printPreviewedBody(&text, "Body", printable(letter.Body, letter.BodyBase64))
	printCorrectedBody(&text, c.body)
	printLine(&text, "")
	printSentences(&text, notes)
	c.body = value
	return text.String(), nil
}

// checkIDs fails if fewer letters were found than ids were given.
func (c *dlqChange) checkIDs(r *dlq.Result) error {
	if missing := int64(len(c.filter.IDs)) - r.Letters(); missing > 0 {
		return fmt.Errorf("%s matched no dead letter; it may have been replayed or purged", plain.Count(missing, "id"))
	}
	return nil
}

// report prints what was done, and returns err with the number of letters that are left.
func (c *dlqChange) report(out io.Writer, r *dlq.Result, err error) error {
	if err == nil || r.Done > 0 {
		printLine(out, c.done+" "+plain.Count(r.Done, "dead letter"))
	}
	if r.Duplicates > 0 {
		printLine(out, fmt.Sprintf("%d of them were a second letter of one message, which was sent once", r.Duplicates))
	}
	if errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	if err != nil && r.Done > 0 && r.Done < r.Letters() {
		return fmt.Errorf("%w\n%d are left; the same command goes on with those", err, r.Letters()-r.Done)
	}
	return err
}
