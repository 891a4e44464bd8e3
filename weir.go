// Package weir consumes a message broker in parallel and in key order, and
// loses nothing.
//
// A program supplies a [Handler] and a driver from package broker, such as
// broker/kafka, or broker/drivers for any. The [Consumer] does the parallelism,
// retries, dead letters, commits and failover. There is no acknowledgement to
// call: what the handler returns is the outcome.
package weir

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/engine"
)

// A Message is one message, with all that the broker knows of it. Each attempt
// gets a copy, which is the handler's to keep and to change.
type Message = broker.Message

// A Header is a named value of a Message.
type Header = broker.Header

// A Decoder turns keys and values that a producer has encoded into JSON. Package schema has one for a schema registry.
type Decoder = broker.Decoder

// ErrDecoderUnavailable is wrapped by the error of a Decoder that cannot fetch a schema now.
var ErrDecoderUnavailable = broker.ErrDecoderUnavailable

// A Handler handles one message. It returns nil when the message is done, or
// an error to have it retried; see also [Permanent], [Postpone] and [NotYet].
// A panic counts as an error.
//
// ctx ends at the attempt's timeout, when the claim on the message or the lease is
// lost, and at the end of a drain, but not at its start.
type Handler func(ctx context.Context, m *Message) error

// A BatchHandler handles several messages of one partition or queue, with at
// most one of each key. Where the order is the partition's own, they are a run
// of it instead, and a failure repeats the rest of the batch.
//
// With Config.BatchWait the messages are of several partitions of one topic, and ctx ends as
// soon as it would for any of them. With Config.BatchPerKey a key may have several. The
// handler then applies them in their order, and passes over those after one that fails.
//
// A [BatchError] fails single messages. After any other error the batch is
// halved, and only a message that fails alone is charged an attempt.
type BatchHandler func(ctx context.Context, batch []*Message) error

// A Consumer is one member of a group.
type Consumer struct {
	engine  *engine.Engine
	started atomic.Bool
}

// New checks cfg and returns a Consumer. It does no I/O. The error joins a
// [*ConfigError] for each problem.
func New(cfg Config) (*Consumer, error) {
	cfg, err := cfg.Resolve()
	if err != nil {
		return nil, err
	}
	return &Consumer{engine: engine.New(cfg.engineConfig())}, nil
}

// Run consumes until ctx ends. It then lets running handlers finish, saves its
// progress, leaves the group and returns nil.
//
// Run waits for a broker or topic that is away. It returns an error only when
// waiting cannot help, as with a wrong password. It can be called once.
func (c *Consumer) Run(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("weir: Run was called twice; make a new Consumer")
	}
	return c.engine.Run(ctx)
}

// Ready returns nil while the Consumer runs, is connected, and has found all
// its topics, or stands by for a lease whose store answers, and Config.Health passes.
// Otherwise it says what is lacking.
func (c *Consumer) Ready() error { return c.engine.Ready() }

// Healthy returns an error when handlers that ignore their timeout keep the
// Consumer from making any progress, which only a restart can cure. A broker or
// handler that is away is a matter for Ready.
func (c *Consumer) Healthy() error { return c.engine.Healthy() }
