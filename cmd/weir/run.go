package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/dedupe"
	"github.com/weir/weir/internal/drill"
	"github.com/weir/weir/internal/pause"
	"github.com/weir/weir/internal/status"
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

Each flag is also a variable, such as WEIR_DRAIN_TIMEOUT, and a key of the
config file. SIGTERM lets running handlers finish, and then exits with 0.`,
		Example: `  weir run --broker kafka://localhost:9092 --topic orders --group billing --http http://localhost:8080/orders
  weir run --broker amqp://guest:guest@localhost:5672/ --queue orders --key json:order_id -- ./handle.py
  weir run -c weir.yaml`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return errors.New("there is an argument that belongs to no flag; quote a value that has spaces, and put the handler's command after --")
			}
			if len(args) > 0 {
				r.command = args
			}
			return r.run(cmd)
		},
	}
	r.addFlags(cmd.Flags())
	return cmd
}

func (r *runFlags) run(cmd *cobra.Command) error {
	log := r.logger(cmd.ErrOrStderr())
	opts, bindErr := r.amqpOptions(cmd.Flag("key").Value.String())
	b, brokerErr := r.open(opts...)
	check, handlerErr := r.setHandlers(cmd)
	if err := errors.Join(bindErr, brokerErr, handlerErr, r.setHealth()); err != nil {
		return err
	}
	defer func() { _ = b.Close() }()

	for _, name := range []string{"key", "id"} {
		if b.Traits().Name != "rabbitmq" && strings.EqualFold(cmd.Flag(name).Value.String(), broker.RoutingKey) {
			return fmt.Errorf("--%s routing-key is for RabbitMQ; a message on %s has none", name, b.Traits().Name)
		}
	}

	metrics := admin.NewMetrics()
	r.cfg.Broker, r.cfg.Topics, r.cfg.Logger = b, r.topics, log
	if r.admin != "" {
		r.cfg.OnAttempt = metrics.Observe
	}
	var err error
	if r.cfg, err = r.cfg.Resolve(); err != nil {
		return inFlagTerms(err)
	}
	var stores stores
	defer stores.close()
	if err := errors.Join(r.addLease(&stores, log), r.addDedupe(&stores, log)); err != nil {
		return err
	}
	stopTracing, err := addTracing(cmd.Context(), r.otlp, &r.cfg, log)
	if err != nil {
		return fmt.Errorf("--otlp: %w", err)
	}
	defer stopTracing()
	consumer, err := weir.New(r.cfg)
	if err != nil {
		return err
	}
	board, err := newBoard(status.Target{Broker: b, Group: r.cfg.Group, Topics: r.cfg.Topics, DeadLetter: r.cfg.DeadLetter}, r.adminToken, false)
	if err != nil {
		return err
	}
	defer board.Close()
	ready := func(ctx context.Context) error { return errors.Join(check(ctx), stores.check(ctx)) }
	stop, err := serveAdmin(r.admin, admin.Config{Consumer: consumer, Check: ready}, &board, log,
		append(stores.metrics, func(reg prometheus.Registerer) error { return metrics.Register(reg, consumer) })...)
	if err != nil {
		return err
	}
	defer stop()

	ctx := cmd.Context()
	if r.spin {
		defer drill.Spin()()
	}
	defer context.AfterFunc(ctx, func() { log.Info("stopping; a second signal skips the drain") })()
	if err := await(ctx, "the store for dedupe", stores.check, log); err != nil || ctx.Err() != nil {
		return failed(err)
	}
	// A handler that is away at the start is reported even if no message comes.
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { _ = await(watching, "the handler", check, log) })
	defer watcher.Wait()
	defer stopWatching()
	return failed(consumer.Run(ctx))
}

// await returns when check passes or ctx ends, and with an error that waiting cannot cure.
func await(ctx context.Context, what string, check func(context.Context) error, log *slog.Logger) error {
	for away := false; ; away = true {
		asking, cancel := context.WithTimeout(ctx, 5*time.Second)
		err := check(asking)
		cancel()
		switch {
		case ctx.Err() != nil:
			return nil
		case err == nil && away:
			log.Info(what + " is there")
			return nil
		case err == nil, errors.Is(err, dedupe.ErrRefused):
			return err
		case !away:
			log.Warn("waiting for "+what, "cause", err)
		}
		pause.For(ctx, time.Second)
	}
}
