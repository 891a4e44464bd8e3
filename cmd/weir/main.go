// Command weir consumes a message broker and pushes to a handler in any language.
//
// This package has only flags and printing, with one file for each command. The work is done in internal/daemon and
// internal/ops. The flags of "weir run" are in internal/config/runflags.go, and that package says how to add a flag.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/weir/weir/internal/config"
)

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	logging.Disable() // The Redis client would repeat weir's log lines in a format of its own.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, give signals their usual effect, so that a second one ends the process without a drain.
	context.AfterFunc(ctx, stop)
	os.Exit(execute(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

// A failure is an error in the work itself, and gives the exit code 1. Any other error is wrong usage, and gives 2.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// failed marks an error as a failure. It returns nil for nil.
func failed(err error) error {
	if err == nil {
		return nil
	}
	return failure{err}
}

// An exitCode is an error that makes weir exit silently with the code of the program that it ran.
type exitCode int

func (c exitCode) Error() string { return fmt.Sprint("exit code ", int(c)) }

// execute runs one command line, prints its error, and returns the exit code.
func execute(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	addCompletion(root)

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	printError(stderr, err)
	if _, ok := errors.AsType[failure](err); ok {
		return exitFailure
	}
	printLine(stderr, fmt.Sprintf("See '%s --help'.", cmd.CommandPath()))
	return exitUsage
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "weir",
		Short: "Consume a topic or queue in parallel and in key order, losing nothing",
		Long: "weir consumes a topic or queue and passes each message to your handler.\n" +
			"It does the parallelism, key order, retries, dead letters, commits and failover.",
		Version:           version(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: applySources,
	}
	addGroup(root, "Getting started:", demoCommand(), publishCommand(), peekCommand(), runCommand(), setupCommand(), drillCommand())
	addGroup(root, "On call:", statusCommand(), keysCommand(), dlqCommand(), skipCommand(), seekCommand(), doctorCommand(), reportCommand(), dashboardCommand())
	addGroup(root, "A fleet:", pauseCommand(), drainCommand(), resumeCommand(), membersCommand(), setCommand(), canaryCommand())
	addGroup(root, "Leaders and tables:", leadCommand(), relayCommand(), schemaCommand())
	root.AddCommand(versionCommand(), guardCommand(), drillMemberCommand(), drillCandidateCommand())
	root.SetVersionTemplate("weir {{.Version}}\n")
	root.SetGlobalNormalizationFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		return pflag.NormalizedName(config.FlagName(name))
	})
	root.SetFlagErrorFunc(explainFlagError)
	return root
}

// addGroup adds commands that the help lists together, under a title.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}
