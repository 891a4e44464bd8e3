// Package broker is the contract between a Consumer and the driver of a
// message broker.
//
// A driver only translates. It hands over messages under a claim, takes
// settlements and credit, and offers a confirmed publish. Order, retries, dead
// letters and drains are decided above it, once, for every broker.
//
// A claim is one member's exclusive hold on a partition, or its share of a queue.
// To settle a message is to tell the driver that it is finished. Credit is how many
// unsettled messages a claim should have.
//
// # Adding a broker
//
// Package memory is the smallest driver, and shows the contract. For a real broker, start from the driver
// that is most like it: rocketmq for a log with committed offsets, pulsar for a log that acknowledges
// single messages, and activemq for a queue.
//
//  1. Implement Broker in a new package beside this one. Its Consume opens a Claim on the Sink
//     for each partition or queue that it gets, and is that claim's Source.
//  2. Take what drivers share from broker/internal: session runs the topics, reconnects and
//     assigns shards; logclaim tracks a claim on a log; options holds TLS and names; hosts skips
//     silent hosts; and deadletters counts and locks dead letters.
//     Give each claim a ParkingLog.
//  3. Implement Controller, which carries heartbeats and commands, and the interfaces of package
//     ops, which stand behind weir status, dlq, seek, doctor and setup, and ConnectionCounter. All of them are optional.
//  4. Add the URL's scheme to Schemes, Kind and OpenWith in package drivers.
//  5. Run brokertest.Run, the suite that every driver passes, against a real server from rig/.
package broker

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"time"
)

// ErrNoDestination is wrapped by the error of a Publish to a topic or queue
// that does not exist.
var ErrNoDestination = errors.New("it does not exist")

// A Broker is a driver for one broker. Its methods may be called concurrently.
type Broker interface {
	// Traits describes the kind of broker. It does no I/O.
	Traits() Traits

	// Consume takes claims for sub and reports them to sink until ctx ends. It
	// then revokes each claim, saves progress, lets go and returns nil.
	//
	// It waits for a broker or topic that is away, and returns an error only
	// when waiting cannot help, as with a wrong password at the start.
	Consume(ctx context.Context, sub Subscription, sink Sink) error

	// Publish appends msgs to topic, in order, and returns nil only when the
	// broker has confirmed that it stored them all. After an error any of them
	// may have been stored. It never creates the topic, and returns soon after
	// ctx ends. IsRefusal must tell its errors apart, which may be a PartialError.
	Publish(ctx context.Context, topic string, msgs []Message) error

	// Ensure creates a destination unless one of that name exists.
	Ensure(ctx context.Context, d Destination) error

	// Close frees the connections that Publish and Ensure opened.
	Close() error
}

// Traits are what a Consumer must know about a kind of broker.
type Traits struct {
	// Name is the kind of broker in lower case, such as "kafka".
	Name string

	// Log is true of a partitioned log: messages have keys and offsets, and
	// each group keeps its own position. It is false of a queue, which has none
	// of those and forgets a message once it is settled.
	Log bool

	// KeyedQueue is true of a queue whose messages may have a key of their own.
	KeyedQueue bool

	// Merges says that the driver supports Subscription.Merge.
	Merges bool

	// NoDots says that a name cannot have a dot, so Join uses a dash.
	NoDots bool

	// SessionTimeout is how long the broker keeps a silent member, if the driver's
	// URL has set that.
	SessionTimeout time.Duration

	// Exchanges says that a destination may begin with ExchangePrefix.
	Exchanges bool

	// Names replace the default names of the topics and queues that weir creates.
	Names Names

	// CheckName says why the broker would refuse a topic's name, or returns nil.
	CheckName func(name string) error

	// CanonicalName, if set, returns the one spelling of a topic's name that has several.
	CanonicalName func(name string) string

	// DeadLetterStem, if set, returns what stands for a topic in the default name of its dead letters.
	DeadLetterStem func(topic string) string

	// Typed is needed if the driver sets the Typed of any header.
	Typed TypedCodec

	// Refuse, if set, returns an error for a subscription whose settings would break a promise on this broker.
	Refuse func(*Subscription) error
}

// Canonical returns the one spelling of a topic's name. On most brokers that is the name itself.
func (t Traits) Canonical(name string) string {
	if t.CanonicalName == nil {
		return name
	}
	return t.CanonicalName(name)
}

// Join joins the parts of a name with the separator that the broker allows.
func (t Traits) Join(parts ...string) string {
	if t.NoDots {
		return strings.Join(parts, "-")
	}
	return strings.Join(parts, ".")
}

// A Dialer opens a connection, as net.Dialer.DialContext does.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// A Subscription is what one member of a group consumes.
type Subscription struct {
	Group  string
	Member string // its id
	Topics []Topic

	// Pattern, if set, takes the place of Topics, on a TopicLister. Share and the Sink take its Name or that of any of its
	// topics, and mean all of them. Start is for the topics that exist when the group first starts; later ones are read whole.
	Pattern *Pattern

	// Share returns how much of a topic the member asks for, and a channel that is
	// closed when that may have changed.
	Share func(topic string) (Share, <-chan struct{})

	// Canary makes it a member of a canary fleet, which consumes only what is routed to that.
	Canary bool

	// SessionTimeout is how long the broker should keep a silent member. Zero leaves
	// it to the driver.
	SessionTimeout time.Duration

	// Start is where a group with no position begins on a log.
	Start Start

	// Ordered asks that no other member be given messages of a partition or
	// queue while this one has a claim on it, and that they arrive in order.
	Ordered bool

	// ByKey says that order matters only among messages with the same broker key. A
	// driver may then share a partition or queue among members, key by key.
	ByKey bool

	// Merge says that the Consumer merges partition N of all topics into one order. The driver gives those
	// partitions to one member, ends their claims together, and saves their progress as of one moment. Its
	// claims are MergeSources. It refuses topics that fail CheckCoPartitioned.
	Merge bool

	// Prefetch is the most messages that a claim may have at once, or zero. No Credit passes it.
	Prefetch int

	// DrainTimeout is how long a revoke may take. The driver gets the broker to
	// wait for longer than that.
	DrainTimeout time.Duration

	Logger *slog.Logger
}

// A Topic is a topic or queue to consume.
type Topic struct {
	Name string

	// DeadLetter is where its dead letters go. A driver needs it only to tell
	// the broker, for messages that the broker itself gives up on.
	DeadLetter string
}

// A Destination is a topic or queue to create.
type Destination struct {
	Name string

	// Partitions is the number of partitions on a log. Zero leaves it to the broker.
	Partitions int

	// DeadLettersOf names the topic whose dead letters it will hold. Such a
	// destination never expires or drops a message, and takes any message that
	// fits in that topic.
	DeadLettersOf string
}
