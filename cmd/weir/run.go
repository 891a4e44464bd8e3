package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/daemon"
)

// runCommand is "weir run". Its flags are in internal/config/runflags.go.
func runCommand() *cobra.Command {
	var cfg config.Run
	cmd := &cobra.Command{
		Use:   "run [flags] (--http URL | -- COMMAND [ARG...])",
		Short: "Consume a topic or queue, and pass each message to a handler",
		Long: `Consume a topic or queue, and pass each message to an HTTP service or a command.

  outcome     HTTP        exit    what happens
  done        2xx         0       the message is finished
  permanent   422         65      it becomes a dead letter at once
  too early   425         69      it waits, and later messages of its key go first
  postponed   429, 503    75      it is retried later, without using up an attempt
  failed      any other   other   it is retried, and after --attempts becomes a dead letter

--on-status and --on-exit change that table.

With --workers N the command is not run for each message. weir keeps N of it
running, writes each message to one's standard input as a line of JSON, and
reads a line such as {"seq":7,"outcome":"done"} from its file descriptor 3.
On SIGHUP, weir replaces the workers one by one.

Each flag is also a variable, such as WEIR_DRAIN_TIMEOUT, and a key of the
config file, which may have several subscriptions, and routes that choose
among several handlers.
On SIGTERM, weir lets running handlers finish, and then exits with 0.`,
		Example: `  weir run --broker kafka://localhost:9092 --topic orders --group billing --http http://localhost:8080/orders
  weir run --broker amqp://guest:guest@localhost:5672/ --queue orders --key json:order_id -- ./handle.py
  weir run --broker kafka://localhost:9092 --topic orders --group billing --workers 4 -- python3 worker.py
  weir run -c weir.yaml`,
		RunE: func(cmd *cobra.Command, _ []string) error { return runDaemon(cmd, &cfg) },
	}
	addRunFlags(cmd, &cfg)
	return cmd
}

// addRunFlags gives a command the flags and the arguments of "weir run". cfg is complete by the time its RunE is called.
func addRunFlags(cmd *cobra.Command, cfg *config.Run) {
	cfg.AddFlags(cmd.Flags())
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
			return errors.New("there is an argument that belongs to no flag; quote a value that has spaces, and put the handler's command after --")
		}
		return nil
	}
	// This takes the place of the root's applySources, which picks only one subscription.
	cmd.PersistentPreRunE = func(cmd *cobra.Command, handlerCommand []string) error {
		sources, err := loadSources(cmd)
		if err != nil {
			return err
		}
		return cfg.Apply(sources, handlerCommand)
	}
}

func runDaemon(cmd *cobra.Command, cfg *config.Run) error {
	d, err := daemon.Open(cmd.Context(), cfg, daemon.Options{
		Stdout: cmd.OutOrStdout(),
		Stderr: cmd.ErrOrStderr(),
		Token:  daemon.NewToken(cfg.Tokens, isTerminal(cmd.ErrOrStderr())),
	})
	if err != nil {
		return err
	}
	defer d.Close()
	ctx, stop := d.FollowHangups(cmd.Context())
	defer stop()
	return failed(d.Run(ctx))
}
