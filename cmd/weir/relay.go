package main

import (
	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/daemon"
)

func relayCommand() *cobra.Command {
	var cfg config.Relay
	cmd := &cobra.Command{
		Use:   "relay --outbox URL --broker URL [flags]",
		Short: "Publish the events that handlers insert into the table weir_outbox",
		Long: `Publish the rows of the table weir_outbox, in order for each key, and delete each
once the broker has confirmed it. A handler inserts topic, msg_key, body and, if it
likes, headers, in the transaction that has its other writes.

Run several: one works, and another takes over within 10 s. An event that the
broker refuses holds only its key, and weir status --outbox URL lists such keys.
On SIGTERM, weir publishes what is there for up to 2 s, and then exits with 0.`,
		Example: "  weir relay --outbox postgres://localhost/shop --broker kafka://localhost:9092",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return runRelay(cmd, &cfg) },
	}
	cfg.AddFlags(cmd.Flags())
	return cmd
}

func runRelay(cmd *cobra.Command, cfg *config.Relay) error {
	if err := cfg.Check(); err != nil {
		return err
	}
	process, err := daemon.OpenRelay(cfg, cfg.Log.Logger(cmd.ErrOrStderr()))
	if err != nil {
		return err
	}
	defer process.Close()
	return failed(process.Run(cmd.Context()))
}
