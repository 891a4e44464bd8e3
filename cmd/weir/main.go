// Command weir consumes a message broker and pushes to a handler in any language.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/base/brokerurl"
	"github.com/weir/weir/internal/base/plain"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	logging.Disable() // the Redis client would repeat weir's lines in a form of its own
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal then ends the process without a drain.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// A failure is an error of the work itself. Any other is wrong usage.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

func failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

// An exitCode is that of another program, which has said all that there is to say.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:   "weir",
		Short: "Consume Kafka, RabbitMQ, RocketMQ, Pulsar or ActiveMQ in parallel and in key order, losing nothing",
		Long: "weir consumes a topic or queue and passes each message to your handler.\n" +
			"It does the parallelism, key order, retries, dead letters, commits and failover.",
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applySettings(cmd) },
	}
	addGroup(root, "Getting started:", demoCommand(), publishCommand(), runCommand(), setupCommand(), drillCommand())
	addGroup(root, "On call:", statusCommand(), dlqCommand(), skipCommand(), seekCommand(), doctorCommand(), reportCommand(), dashboardCommand())
	addGroup(root, "A fleet:", append(modeCommands(), membersCommand(), setCommand(), canaryCommand())...)
	addGroup(root, "Leaders and tables:", leadCommand(), schemaCommand())
	root.AddCommand(versionCommand(), guardCommand(), candidateCommand())
	root.SetVersionTemplate("weir {{.Version}}\n")
	root.SetGlobalNormalizationFunc(normalizeFlag)
	root.SetFlagErrorFunc(explainFlagError)
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		// Its help would go to standard output, and so into the file for the script.
		completion.RunE = func(*cobra.Command, []string) error { return errors.New("name a shell: bash, zsh, fish or powershell") }
	}

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	for line := range strings.Lines(strings.TrimSpace(err.Error()) + "\n") {
		if strings.TrimSpace(line) != "" {
			say(stderr, "weir: "+plain.Text(brokerurl.Redact(strings.TrimSpace(line))))
		}
	}
	if _, ok := errors.AsType[failure](err); ok {
		return exitFailure
	}
	say(stderr, fmt.Sprintf("See '%s --help'.", cmd.CommandPath()))
	return exitUsage
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
		completeChoices(cmd)
	}
}

// say prints a line for a person. If that fails, there is nobody left to tell.
func say(w io.Writer, line string) { _, _ = fmt.Fprintln(w, line) }
