package config

import (
	"cmp"
	"errors"
	"io"
	"time"

	"github.com/spf13/pflag"

	"github.com/weir/weir/handler"
)

// The names of a subscription's handlers, unless it has routes.
const (
	StableHandler = "stable"
	CanaryHandler = "canary"
)

// A WorkerPool is the workers of one handler.
type WorkerPool struct {
	*handler.Workers

	// Name is "stable", "canary" or the name of a route.
	Name string
}

// workerSettings say how a command is kept running. With a count of zero it runs once for each message.
type workerSettings struct {
	count, concurrency     int
	maxMessages, maxMemory int
	startTimeout           time.Duration
}

// addFlags defines the flags of workers, which are also keys of a route.
func (w *workerSettings) addFlags(flags *pflag.FlagSet) {
	Define(flags, &w.count, ParseCount, "workers", "N", "", "keep N processes of the command running, and pass them messages as lines of JSON")
	Define(flags, &w.concurrency, ParseCount, "worker-concurrency", "N", "1", "how many messages or batches one worker has at once")
	Define(flags, &w.maxMessages, ParseCount, "worker-max-messages", "N", "", "replace a worker once it has had N messages")
	Define(flags, &w.maxMemory, ParseBytes, "worker-max-memory", "size", "", "replace a worker whose resident memory is above this, once it has finished its messages")
	Define(flags, &w.startTimeout, ParseDuration, "worker-start-timeout", "duration", "5m", "how long a worker may take until it first reads its standard input")
}

func (w workerSettings) check() error {
	if w.count == 0 && w != (workerSettings{}) {
		return errors.New("--worker-concurrency, --worker-max-messages, --worker-max-memory and --worker-start-timeout need --workers")
	}
	return nil
}

// capacity returns how many calls the workers take at once, which is zero if there are none.
func (w workerSettings) capacity() int { return w.count * max(1, w.concurrency) }

// inheriting returns a route's settings, completed with those of its subscription. A route without workers takes none.
func (w workerSettings) inheriting(from workerSettings) workerSettings {
	if w.count == 0 && from.count == 0 {
		return w
	}
	return workerSettings{
		count:        cmp.Or(w.count, from.count),
		concurrency:  cmp.Or(w.concurrency, from.concurrency),
		maxMessages:  cmp.Or(w.maxMessages, from.maxMessages),
		maxMemory:    cmp.Or(w.maxMemory, from.maxMemory),
		startTimeout: cmp.Or(w.startTimeout, from.startTimeout),
	}
}

// addWorkers makes a pool for a command, and adds it to s.Workers.
func (s *Subscription) addWorkers(command []string, name string, stdout, stderr io.Writer) (*handler.Workers, error) {
	log := s.Consumer.Logger
	if name == CanaryHandler {
		log = log.With("handler", name)
	}
	w := s.handler.workers
	pool, err := handler.NewWorkers(handler.WorkersConfig{
		Args: command, Count: w.count, Concurrency: w.concurrency,
		MaxMessages: w.maxMessages, MaxMemory: w.maxMemory, StartTimeout: w.startTimeout,
		ContentType: s.handler.contentType, Stdout: stdout, Stderr: stderr, Logger: log,
	})
	if err != nil {
		return nil, err
	}
	s.Workers = append(s.Workers, WorkerPool{Name: name, Workers: pool})
	return pool, nil
}
