package engine

import (
	"context"
	"log/slog"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/engine/trial"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/sched"
	"github.com/weir/weir/lease"
)

// Config holds an Engine's settings. They are checked, and have their defaults filled in.
type Config struct {
	Broker broker.Broker
	Topics []string

	// DeadLetterOf returns the destination of a topic's dead letters.
	DeadLetterOf func(topic string) string

	// These are for the driver, the scheduler and the member. The engine adds what comes from
	// itself: its logger, the scheduler's seed, and the functions by which the others call it.
	Subscription broker.Subscription
	Scheduler    sched.Config
	Member       member.Config

	Order   Order
	Key, ID Field // nil keeps the broker's own
	Tenant  Field // may be nil

	KeySpec, IDSpec string // only reported

	Decoder broker.Decoder // may be nil
	RawBody bool
	Filter  Filter // may be nil

	TakesBatches  bool // the user's handlers are BatchHandlers
	Handler       Handler
	CanaryHandler Handler // nil without a second handler
	Canary        trial.Config

	Lease  *lease.Lease // may be nil
	Hooks  Hooks
	Logger *slog.Logger
}

// A Handler calls the user's handler with the messages of items, and returns the result for all of them.
// Or it sets the Result of each item that is not done, and returns true for itemized. It may panic.
type Handler func(ctx context.Context, items []sched.Item) (result sched.Result, itemized bool)

// A Field takes a key or an id from a message. It may panic.
type Field func(m *broker.Message) ([]byte, error)

// A Filter says whether a message is for the handler. It may panic.
type Filter func(m *broker.Message) (keep bool, err error)

// An Order says which messages run one at a time. Its values are those of weir.Order.
type Order string

const (
	orderKey       Order = "key"
	orderPartition Order = "partition"
	orderNone      Order = "none"
)

// isLog reports whether the broker keeps a log with positions, rather than queues.
func (c *Config) isLog() bool { return c.Broker.Traits().Log }
