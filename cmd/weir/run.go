package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"

	"github.com/weir/weir"
	"github.com/weir/weir/admin"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/handler"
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
	opts, bindErr := r.amqpOptions()
	b, brokerErr := r.open(opts...)
	check, handlerErr := r.setHandler(cmd)
	if err := errors.Join(bindErr, brokerErr, handlerErr); err != nil {
		return err
	}
	defer func() { _ = b.Close() }()

	for _, name := range []string{"key", "id"} {
		if b.Traits().Log && strings.EqualFold(cmd.Flag(name).Value.String(), broker.RoutingKey) {
			return fmt.Errorf("--%s routing-key is for RabbitMQ; a message on %s has none", name, b.Traits().Name)
		}
	}

	metrics := admin.NewMetrics()
	r.cfg.Broker, r.cfg.Topics, r.cfg.Logger = b, r.topics, log
	if r.admin != "" {
		r.cfg.OnAttempt = metrics.Observe
	}
	consumer, err := weir.New(r.cfg)
	if err != nil {
		return inFlagTerms(err)
	}
	if r.admin != "" {
		stop, err := serveAdmin(r.admin, metrics, admin.Config{Consumer: consumer, Check: check}, log)
		if err != nil {
			return err
		}
		defer stop()
	}

	ctx := cmd.Context()
	watching, stopWatching := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() { awaitHandler(watching, check, log) })
	defer watcher.Wait()
	defer stopWatching()
	defer context.AfterFunc(ctx, func() { log.Info("stopping; a second signal skips the drain") })()
	return failed(consumer.Run(ctx))
}

// awaitHandler reports a handler that is away at the start, even if no message comes.
func awaitHandler(ctx context.Context, check func(context.Context) error, log *slog.Logger) {
	err := check(ctx)
	if err == nil || ctx.Err() != nil {
		return
	}
	log.Warn("waiting for the handler", "cause", err)
	for err != nil {
		select {
		case <-time.After(time.Second):
			err = check(ctx)
		case <-ctx.Done():
			return
		}
	}
	log.Info("the handler is there")
}

// setHandler returns the check that the handler is there.
func (r *runFlags) setHandler(cmd *cobra.Command) (check func(context.Context) error, err error) {
	switch {
	case (r.httpURL == "") == (len(r.command) == 0):
		return nil, errors.New("give one handler: --http URL, or a command after --")
	case r.httpURL == "" && (r.cfg.BatchSize > 0 || len(r.headers) > 0):
		return nil, errors.New("--batch and --header need --http")
	case r.httpURL == "":
		// Output passes through weir, so that a closed pipe ends weir, as it would
		// any filter, rather than failing every message.
		h, err := handler.NewCommand(handler.CommandConfig{
			Args: r.command, Stdout: struct{ io.Writer }{cmd.OutOrStdout()}, Stderr: cmd.ErrOrStderr(), ContentType: r.contentType,
		})
		r.cfg.Handler = h.Handle
		return h.Check, err
	}

	header, err := r.httpHeader()
	if err != nil {
		return nil, err
	}
	h, err := handler.NewHTTP(handler.HTTPConfig{URL: r.httpURL, Header: header, ContentType: r.contentType})
	if r.cfg.BatchSize > 0 {
		r.cfg.BatchHandler = h.HandleBatch
	} else {
		r.cfg.Handler = h.Handle
	}
	return h.Check, err
}

func serveAdmin(address string, metrics *admin.Metrics, cfg admin.Config, log *slog.Logger) (stop func(), err error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if err := metrics.Register(registry, cfg.Consumer); err != nil {
		return nil, failed(err)
	}
	cfg.Metrics = registry

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--admin: %w; give a free HOST:PORT, such as localhost:9464", err)
	}
	server := &http.Server{Handler: admin.Handler(cfg), ReadHeaderTimeout: 10 * time.Second}
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin pages have stopped", "error", err)
		}
	}()
	log.Info("serving the admin pages", "address", listener.Addr().String())
	return func() {
		_ = server.Close()
		<-done
	}, nil
}
