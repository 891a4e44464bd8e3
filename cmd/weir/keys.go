package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/plain"
	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/ops/correction"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/ops/status"
)

func keysCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keys",
		Short: "List, show, retry, correct and dead-letter the keys that wait",
		// Any arguments and flags are taken, so that a missing or mistyped subcommand gets this error.
		Args:               cobra.ArbitraryArgs,
		FParseErrWhitelist: cobra.FParseErrWhitelist{UnknownFlags: true},
		RunE:               func(*cobra.Command, []string) error { return errors.New("give list, show, retry or dead-letter") },
	}
	cmd.AddCommand(keysListCommand(), keysShowCommand(), keysRetryCommand(), keysDeadLetterCommand())
	return cmd
}

// keysFlags are the flags that the subcommands of weir keys share.
type keysFlags struct {
	monitorFlags
	filter keys.Filter
	asJSON bool
}

func (k *keysFlags) addFlags(flags *pflag.FlagSet) {
	k.monitorFlags.addFlags(flags)
	k.registry.AddFlags(flags)
	addJSONFlag(flags, &k.asJSON)
}

// addFilterFlags defines the flags that pick many keys.
func (k *keysFlags) addFilterFlags(flags *pflag.FlagSet) {
	config.Define(flags, &k.filter.Error, nonEmpty("to pick by something else"), "error", "text", "", "only the keys whose last error has this text")
	config.Define(flags, &k.filter.Tenant, nonEmpty("to pick by something else"), "tenant", "name", "", "only the keys of this tenant, if the members have --tenant")
	config.CommandLineOnly(flags, "error", "tenant")
}

func (k *keysFlags) addRefFlag(flags *pflag.FlagSet) {
	config.Define(flags, &k.filter.Ref, nonEmpty("to pick by the key"), "ref", "ref", "", "only while the key waits for the message with this ref, as weir keys show prints it")
	config.CommandLineOnly(flags, "ref")
}

// takeKey is a subcommand's Args, which takes the key for the filter if one is given.
func (k *keysFlags) takeKey(_ *cobra.Command, args []string) (err error) {
	switch {
	case len(args) == 0:
		return nil
	case len(args) > 1:
		return errors.New("give one key, in quotes if it has spaces")
	case args[0] == "":
		return errors.New("the key is empty; the messages that have no key are called '(none)'")
	}
	k.filter.Key, err = parseKey(args[0])
	return err
}

func (k *keysFlags) namesOne() bool { return k.filter.Key != nil || k.filter.Ref != "" }

// withClient returns a subcommand's RunE, which finds the group's topics and calls run.
func (k *keysFlags) withClient(run func(*cobra.Command, *keys.Client) error) func(*cobra.Command, []string) error {
	return k.withMonitor(func(cmd *cobra.Command, monitor *status.Monitor) error {
		client, err := withTimeout(cmd.Context(), func(ctx context.Context) (*keys.Client, error) { return keys.Open(ctx, monitor) })
		if err != nil {
			return err
		}
		noteWidenedTopic(cmd, monitor)
		return run(cmd, client)
	})
}

func keysListCommand() *cobra.Command {
	var k keysFlags
	limit := 20
	cmd := &cobra.Command{
		Use:     "list [flags]",
		Aliases: []string{"ls"},
		Short:   "Group the keys that wait by error, and list those that have waited longest",
		Long: `Group the keys that wait by error, and list those that have waited longest. Parked
keys are read from the broker, so no member need be running. A key that waits only in
a member's memory is listed once weir status calls it stuck.`,
		Example: "  weir keys list" + exampleGroup + " --error 'HTTP 422'",
		Args:    cobra.NoArgs,
		RunE: k.withClient(func(cmd *cobra.Command, client *keys.Client) error {
			listing, err := client.List(cmd.Context(), k.filter, limit)
			if err != nil {
				return err
			}
			if k.asJSON {
				return errors.Join(plain.JSON(cmd.OutOrStdout(), listing), listing.Err())
			}
			printKeys(cmd.OutOrStdout(), &listing)
			return listing.Err()
		}),
	}
	flags := cmd.Flags()
	k.addFlags(flags)
	k.addFilterFlags(flags)
	addKeyPartFlag(flags, &k.filter.KeyPart, "only the keys that have")
	config.Define(flags, &limit, config.ParseCount, "limit", "N", strconv.Itoa(limit), "how many keys to list, below the errors")
	return cmd
}

func keysShowCommand() *cobra.Command {
	var k keysFlags
	limit := 3
	cmd := &cobra.Command{
		Use:     "show KEY [flags]",
		Short:   "Show why one key waits, and its first messages",
		Long:    "Show why one key waits, and its first messages with their bodies. Give the key as\nweir keys list shows it.",
		Example: "  weir keys show" + exampleGroup + " cart-81",
		Args:    k.takeKey,
		PreRunE: func(*cobra.Command, []string) error {
			if !k.namesOne() {
				return errors.New("give one key, as weir keys list shows it")
			}
			return nil
		},
		RunE: k.withClient(func(cmd *cobra.Command, client *keys.Client) error {
			detail, err := client.Show(cmd.Context(), k.filter, limit)
			if err != nil {
				return err
			}
			if k.asJSON {
				return plain.JSON(cmd.OutOrStdout(), detail)
			}
			printKey(cmd.OutOrStdout(), &detail)
			return nil
		}),
	}
	flags := cmd.Flags()
	k.addFlags(flags)
	k.addRefFlag(flags)
	config.Define(flags, &limit, config.ParseCount, "limit", "N", strconv.Itoa(limit), "how many of its messages to show")
	return cmd
}

func keysRetryCommand() *cobra.Command {
	var c keysChange
	cmd := c.attach(&cobra.Command{
		Use:   "retry KEY|--error TEXT|--tenant NAME [flags]",
		Short: "Run the first message of keys that wait, now",
		Long: `Run the first message of one key now, or that of each key with an error or a tenant.
If it succeeds, the key's other messages follow in order. For one key, --body gives
the message a corrected body. It keeps its id, and gains the header weir-edited.`,
		Example: "  weir keys retry" + exampleGroup + " cart-81 --body paid.json\n  weir keys retry" + exampleGroup + " --error 'HTTP 503'",
	})
	c.action = fleet.RetryFirst
	addBodyFlag(cmd.Flags(), &c.bodyFile)
	return cmd
}

func keysDeadLetterCommand() *cobra.Command {
	var c keysChange
	cmd := c.attach(&cobra.Command{
		Use:   "dead-letter KEY|--error TEXT|--tenant NAME [flags]",
		Short: "Make a dead letter of the first message of keys that wait",
		Long: `Make a dead letter of the first message of one key, or of each key with an error or a
tenant. The key then goes on without it, and weir dlq replay can send it back.`,
		Example: "  weir keys dead-letter" + exampleGroup + " cart-81 --all",
	})
	c.action = fleet.DeadLetterFirst
	cmd.Flags().BoolVar(&c.all, "all", false, "make dead letters of all the messages that wait, and not only of the first")
	config.CommandLineOnly(cmd.Flags(), "all")
	return cmd
}

// A keysChange is a retry or a dead letter. Both show what they would do, ask, act, and report.
type keysChange struct {
	keysFlags
	action   fleet.RepairAction
	bodyFile string
	all, yes bool

	request keys.Request // set by prepare
}

// attach gives cmd its flags and its functions.
func (c *keysChange) attach(cmd *cobra.Command) *cobra.Command {
	cmd.Args = c.takeKey
	cmd.PreRunE = c.prepare
	cmd.RunE = c.withClient(c.run)
	flags := cmd.Flags()
	c.addFlags(flags)
	c.addFilterFlags(flags)
	c.addRefFlag(flags)
	addYesFlag(flags, &c.yes)
	return cmd
}

// prepare makes the request, and refuses a wrong one before the broker is asked anything.
func (c *keysChange) prepare(cmd *cobra.Command, _ []string) (err error) {
	if !c.namesOne() && c.filter.Error == "" && c.filter.Tenant == "" {
		return errors.New("give a key, as weir keys list shows it, or pick many with --error or --tenant")
	}
	c.request = keys.Request{Action: c.action, Filter: c.filter}
	if c.all {
		c.request.Action = fleet.DeadLetterAll
	}
	if c.request.Body, err = readBody(cmd, c.bodyFile); err != nil {
		return err
	}
	if err := c.request.Check(); err != nil {
		return fmt.Errorf("--body %s: %w", c.bodyFile, err)
	}
	return nil
}

// keysResult is the JSON of a change. Done is null unless a command was sent.
type keysResult struct {
	*keys.Preview
	Done *keys.Result `json:"done"`
}

func (c *keysChange) run(cmd *cobra.Command, client *keys.Client) error {
	var result keysResult
	out := cmd.OutOrStdout()
	if c.asJSON {
		defer printJSON(cmd.OutOrStdout(), &result)
		out = cmd.ErrOrStderr()
	}
	preview, err := client.Preview(cmd.Context(), c.request)
	if err != nil {
		return err
	}
	result.Preview = preview
	printRepairPreview(out, preview, c.request.Body)
	if preview.Plan == nil || !c.yes && !confirm(cmd, preview.Question) {
		return nil
	}

	done, err := withTimeout(cmd.Context(), func(ctx context.Context) (keys.Result, error) { return client.Apply(ctx, preview.Plan) })
	result.Done = &done
	printSentences(out, done.Summary)
	return err
}

// addKeyPartFlag defines --key-part. picks begins its help.
func addKeyPartFlag(flags *pflag.FlagSet, part *string, picks string) {
	config.Define(flags, part, nonEmpty("to pick all"), "key-part", "text", "", picks+" this text, or in a binary key these hexadecimal digits")
	config.CommandLineOnly(flags, "key-part")
}

func addBodyFlag(flags *pflag.FlagSet, file *string) {
	config.Define(flags, file, nonEmpty("to keep the body"), "body", "file", "", "a file with the message's corrected body, or - for standard input; JSON is encoded with the message's schema, if it has one")
	config.CommandLineOnly(flags, "body")
}

// readBody reads the file that --body names. It returns nil without one.
func readBody(cmd *cobra.Command, name string) ([]byte, error) {
	if name == "" {
		return nil, nil
	}
	in := cmd.InOrStdin()
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return nil, fmt.Errorf("--body takes a file, or - for standard input: %w", err)
		}
		defer func() { _ = file.Close() }()
		in = file
	}
	body, err := correction.Read(in)
	if err != nil {
		return nil, fmt.Errorf("--body %s: %w", name, err)
	}
	return body, nil
}
