package main

import (
	"context"
	"errors"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/weir/weir/internal/base/child"
	"github.com/weir/weir/internal/verify/drill"
)

func runCommand() *cobra.Command {
	var r runFlags
	cmd := &cobra.Command{
		Use:   "run [flags] (--http URL | -- COMMAND [ARG...])",
		Short: "Consume a topic or queue, and pass each message to a handler",
		Long: `Consume a topic or queue, and pass each message to an HTTP service or a command.

  outcome     HTTP        exit    what happens
  done        2xx         0       the message is finished
  permanent   422         65      it becomes a dead letter at once
  too early   425         69      it steps aside for later messages of its key
  postponed   429, 503    75      it is retried later, at no cost
  failed      any other   other   it is retried, and in the end a dead letter

--on-status and --on-exit change that table.

Each flag is also a variable, such as WEIR_DRAIN_TIMEOUT, and a key of the
config file, which may have several subscriptions.
SIGTERM lets running handlers finish, and then exits with 0.`,
		Example: `  weir run --broker kafka://localhost:9092 --topic orders --group billing --http http://localhost:8080/orders
  weir run --broker amqp://guest:guest@localhost:5672/ --queue orders --key json:order_id -- ./handle.py
  weir run -c weir.yaml`,
		DisableFlagsInUseLine: true,
		Annotations:           takesAll,
		RunE:                  r.withSubscriptions(r.run),
	}
	r.addFlags(cmd.Flags())
	return cmd
}

func (r *runFlags) withSubscriptions(run func(*cobra.Command, []*runFlags) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		err := checkArgs(cmd, args)
		if err != nil {
			return err
		}
		all, err := r.subscriptions(cmd, args)
		if err != nil {
			return err
		}
		return run(cmd, all)
	}
}

func checkArgs(cmd *cobra.Command, args []string) error {
	if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
		return errors.New("there is an argument that belongs to no flag; quote a value that has spaces, and put the handler's command after --")
	}
	return nil
}

// run takes from r what holds for the whole process. When one subscription fails, the others drain.
func (r *runFlags) run(cmd *cobra.Command, all []*runFlags) (err error) {
	log := r.logger(cmd.ErrOrStderr())
	members := make([]*runner, len(all))
	for i, one := range all {
		m := &runner{runFlags: one, log: log}
		if members[i] = m; one.subscription != "" {
			m.log = log.With("subscription", one.subscription)
		}
		defer m.close()
		err = errors.Join(err, m.explain(m.prepare(cmd, r.admin != "")))
	}
	if err == nil {
		err = checkApart(all)
	}
	if err != nil {
		return err
	}
	stop, err := serveMembers(r.admin, newDashboardToken(r.adminToken, cmd.ErrOrStderr()), members, log)
	if err != nil {
		return err
	}
	defer stop()

	child.ReapOrphans()
	if r.spin {
		defer drill.Spin()()
	}
	defer context.AfterFunc(cmd.Context(), func() { log.Info("stopping; a second signal skips the drain") })()
	running, ctx := errgroup.WithContext(cmd.Context())
	for _, m := range members {
		running.Go(func() error { return m.explain(m.run(ctx)) })
	}
	return failed(running.Wait())
}
