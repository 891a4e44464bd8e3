package weir

import (
	"context"
	"log/slog"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/lease"
)

// Config describes a Consumer. It needs a Broker, Topics or a TopicPattern, one of the two
// handlers and, on a log, a Group. Any other field left at zero takes its default.
type Config struct {
	// Broker is the driver, from a function such as kafka.Open.
	Broker broker.Broker

	// Group names the members that share the work. On a broker with no groups
	// it defaults to the first queue's name.
	Group string

	// Topics are the topics or queues to consume. A missing one is waited for.
	Topics []string

	// TopicPattern takes the place of Topics. It is a regular expression that matches whole names, such as
	// `tenant-.*`. Topics that appear later are read from their start, whatever Start is. It never takes dead letters
	// or weir's other topics. Its topics count as one in Stats.Topics, and their dead letters go to GROUP.weir.dlq.
	TopicPattern string

	Handler      Handler
	BatchHandler BatchHandler

	// BatchSize is the most messages that a BatchHandler gets. Default 100.
	BatchSize int

	// BatchBytes caps a batch by the Size of its messages. One that is larger goes alone. Default 1 MB.
	BatchBytes int

	// BatchWait is how long a batch may wait to fill, at most 1m. With it, a batch has messages of
	// all this member's partitions of a topic. At zero, the default, a batch takes what is ready in one partition or queue.
	BatchWait time.Duration

	// BatchPerKey is the most messages of one key in a batch, which has them in their order. If one is not done, the
	// later ones of its key are repeated, at no cost in their attempts. Above 1 it needs an order by key. Default 1.
	BatchPerKey int

	// Concurrency is how many handlers run at once. Up to Concurrency-1 more may be
	// running past their Timeout. Default 64.
	Concurrency int

	// Order says which messages run one at a time. Default OrderKey.
	Order Order

	// Key replaces the broker's own key. RabbitMQ has none, so messages there
	// are unordered without it.
	Key Field

	// ID replaces the broker's own message id.
	ID Field

	// KeySpec and IDSpec, if set, are the texts that ParseField has made Key and ID of, such as "json:order.id".
	// The member only reports them, so that weir's tools can refuse a corrected body that has another key or id.
	KeySpec, IDSpec string

	// Tenant, if set, names a message's tenant. Tenants take turns at the workers, so that one's flood does not delay
	// another. Messages that lack it count as one tenant.
	Tenant Field

	// Decoder, if set, decodes each message once, so that Key, ID, Tenant, Filter and the handler see JSON. A key that
	// is a string loses its quotes. What weir stores, such as a dead letter, keeps the original bytes.
	Decoder Decoder

	// RawBody gives the handler the original bytes as Value and BrokerKey. Fields and Filter still see JSON.
	RawBody bool

	// Filter, if set, says whether a message is for the handler. The others are finished with no call, and need no
	// key or id. An error or a panic never drops a message. It must be quick and must not change m. Calls may overlap.
	Filter func(m *Message) (keep bool, err error)

	// Attempts is how often a message may fail before it becomes a dead letter.
	// Default 8.
	Attempts int

	// Backoff is the wait after the first failure. It doubles with each further
	// one, with jitter, up to MaxBackoff. Default 250ms.
	Backoff time.Duration

	// MaxBackoff is the longest wait between attempts, at most MaxDelay. Default 1m, or Backoff if that is longer.
	MaxBackoff time.Duration

	// NoParking keeps the messages of a waiting key in memory, rather than move them into the broker. They can then stop their
	// partition, and attempts and delays start again with each owner. What is parked already still runs.
	NoParking bool

	// OnExhausted says what happens to a message that cannot be handled. Default
	// ExhaustedDeadLetter.
	OnExhausted Exhausted

	// MaxWait is how long a message may be too early (see NotYet) before it becomes
	// a dead letter. It stands still during an outage. Default 10m.
	MaxWait time.Duration

	// Timeout ends the context of one attempt. A handler that returns later keeps its
	// key until then, and its result counts. Default 30s.
	Timeout time.Duration

	// DrainTimeout is how long running handlers get at a stop or a rebalance.
	// Default Timeout, so that no attempt is cut short, and at least 25s.
	DrainTimeout time.Duration

	// Rate is the most messages that this member starts in a second, retries
	// included. Zero is no limit.
	Rate float64

	// GroupRate is the most messages that the whole group starts in any second, retries included. The
	// members share it by their need, and one that cannot prove its share waits. From 1 up it is rounded
	// down to a whole number. Zero is no limit.
	GroupRate float64

	// MaxBufferedBytes and MaxBufferedMessages bound the unfinished messages in
	// memory. Defaults 64 MB and 100,000.
	MaxBufferedBytes    int
	MaxBufferedMessages int

	// Prefetch caps the unfinished messages that this member takes from one partition
	// or queue. Below that, and without it, the number follows the handler's pace.
	Prefetch int

	// Start is where a group with no position begins on a log. Default
	// StartEarliest().
	Start Start

	// DeadLetter is the topic or queue for dead letters. It defaults to
	// TOPIC.GROUP.dlq on a log (with dashes on RocketMQ) and to QUEUE.dlq on a queue.
	// It may have the placeholders {topic} and {group}. On RabbitMQ, exchange:NAME[/KEY] is an
	// exchange that exists; without KEY, a message keeps its routing key.
	DeadLetter string

	// Lease, if set, makes this member consume only while it leads; the others
	// stand by. The handler finds its token with lease.TokenOf(ctx).
	Lease *lease.Lease

	// Env and Service begin the member's id, ENV-SERVICE-HASH. They default to
	// "default" and the group. AppVersion is announced with it.
	Env, Service, AppVersion string

	// Weight is this member's share of the work, relative to the others'. It is
	// lowered while the member is overloaded. Default 1.
	Weight float64

	// Load returns how busy the handler is, from 0 to 1, where 0.9 is an overload. It is
	// called once in each HeartbeatInterval, and must be quick. Below zero, the handler's
	// latency is compared with the other members' instead. Default fleet.ProcessLoad().
	Load func() float64

	// Health, if set, checks what the handler needs, once in each HeartbeatInterval. While
	// it fails, the member leaves its work to those that are well. It must heed its context.
	Health func(context.Context) error

	// Network gives the defaults of the next three. Default NetworkLAN.
	Network Network

	// SessionTimeout is how long the broker keeps the work of a silent member.
	SessionTimeout time.Duration

	// HeartbeatInterval is at most 5s, and a third of the session timeout.
	HeartbeatInterval time.Duration

	// GhostAfter is how long a member must fail, while others succeed, before it hands its work to them.
	// It is at least three heartbeats, which is the default.
	GhostAfter time.Duration

	// Canary, if set, gets some of the messages.
	Canary *Canary

	// CanaryFleet makes this member take only the messages that the broker routes to a
	// canary queue; see rabbitmq.Declaration. Its failures go to the stable members.
	CanaryFleet bool

	// Logger defaults to slog.Default(). It is called from a goroutine of its own. While
	// it blocks, work goes on, and lines beyond the first thousand are dropped and counted.
	Logger *slog.Logger

	// OnAttempt is called for each message after each attempt, on the handler's
	// goroutine. It must be quick. A panic in it, as in any hook, is logged and changes no outcome.
	OnAttempt func(Attempt)

	// OnAssign is called when this member gets a partition or queue. None of its
	// messages starts before that has returned. ctx ends when the claim does.
	OnAssign func(ctx context.Context, c Claim)

	// OnRevoke is called when a claim ends: after its last handler, and unless it is lost,
	// before another member can get it. ctx has the rest of DrainTimeout, and at least a second.
	//
	// The hooks of one partition take turns. Those of different ones overlap.
	OnRevoke func(ctx context.Context, c Claim)

	// OnDeadLetter is called when the broker has confirmed one. Its key waits meanwhile,
	// for Timeout at most. Calls may overlap.
	OnDeadLetter func(ctx context.Context, d DeadLetter)
}

// Defaults of Config.
const (
	DefaultEnv                 = "default"
	DefaultBatchSize           = 100
	DefaultBatchBytes          = 1_000_000
	DefaultConcurrency         = 64
	DefaultAttempts            = 8
	DefaultBackoff             = 250 * time.Millisecond
	DefaultMaxBackoff          = time.Minute
	DefaultMaxWait             = 10 * time.Minute
	DefaultTimeout             = 30 * time.Second
	DefaultDrainTimeout        = DefaultTimeout
	DefaultMaxBufferedBytes    = 64_000_000
	DefaultMaxBufferedMessages = 100_000
)

// An Order says which messages run one at a time, in the broker's order.
type Order string

// The orders.
const (
	OrderKey       Order = "key"       // those of one key; on a log, also those with no key
	OrderPartition Order = "partition" // all those of one partition or queue
	OrderNone      Order = "none"

	// OrderKeyAcrossTopics is OrderKey over all of Config.Topics together, oldest timestamp first. Equal timestamps go
	// by the order of Topics. It needs Kafka, and topics that have the same partition count and partitioner.
	OrderKeyAcrossTopics Order = "key-across-topics"
)

// Exhausted says what happens to a message that cannot be handled.
type Exhausted string

// The choices.
const (
	ExhaustedDeadLetter Exhausted = "dead-letter" // and its key goes on
	ExhaustedHold       Exhausted = "hold"        // its key waits, and the log and Stats say so
)

// A Network picks timeouts that fit together.
type Network string

// The networks.
const (
	NetworkLAN Network = "lan" // a heartbeat each second, and a takeover within 10 s
	NetworkWAN Network = "wan" // a heartbeat each 5 s, and a session of 30 s
)

// A Canary is a second handler on trial. A message that it does not finish goes to
// the stable handler at once, in its key's order and at no cost in attempts. When
// it does clearly worse, the whole group stops using it.
type Canary struct {
	// Set the one of the same kind as the Config's.
	Handler      Handler
	BatchHandler BatchHandler

	// It gets Percent of the keys, and the messages that have Header, which is NAME or
	// NAME=VALUE. With neither it gets none, until "weir canary" says so.
	Percent float64
	Header  string
}

// Start is where a group with no position begins on a log.
type Start = broker.Start

// StartEarliest begins at the oldest message that the broker keeps.
func StartEarliest() Start { return Start{From: broker.FromEarliest} }

// StartLatest begins with the messages that arrive after the group's first start.
func StartLatest() Start { return Start{From: broker.FromLatest} }

// StartAt begins at the first message stamped at or after t.
func StartAt(t time.Time) Start { return Start{From: broker.FromTime, Time: t} }

// StartNone makes Run fail for a group with no position.
func StartNone() Start { return Start{From: broker.FromNone} }
