package main

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/weir/weir/internal/config"
	"github.com/weir/weir/internal/daemon"
)

type relayFlags struct {
	outbox config.Outbox
	broker config.Broker
	admin  string
	log    config.Log
}

func relayCommand() *cobra.Command {
	var r relayFlags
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
		RunE:    r.run,
	}
	flags := cmd.Flags()
	r.outbox.AddURLFlag(flags, "the database that has the table weir_outbox")
	r.broker.AddFlags(flags)
	r.outbox.AddBrokerFlag(flags)
	config.Define(flags, &r.admin, config.ParseAddress, "admin", "address", "", "serve /metrics, /healthz and /readyz on HOST:PORT")
	r.log.AddFlags(flags)
	return cmd
}

func (r *relayFlags) run(cmd *cobra.Command, _ []string) error {
	if r.outbox.URL == "" {
		return errors.New("--outbox is missing; give the database's URL, such as postgres://localhost/shop")
	}
	process, err := daemon.OpenRelay(&r.outbox, r.broker, r.admin, r.log.Logger(cmd.ErrOrStderr()))
	if err != nil {
		return err
	}
	defer process.Close()
	return failed(process.Run(cmd.Context()))
}
