package status_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// A faultyBroker is the memory broker, with the faults of a cluster that has lost a node.
// Set them before a member or a Monitor starts.
type faultyBroker struct {
	*memory.Broker
	t *testing.T

	// isQueue makes it report what a queue would: counts, but no positions and no owners.
	isQueue bool

	// withholds says which partitions no member gets a claim on, and unconfirmed which claims are never confirmed.
	withholds, unconfirmed func(partition int32) bool

	// waiting is what members are told that they wait for.
	waiting error

	// noHeartbeats keeps members from posting any, and foreign makes them pass for another program's consumers.
	noHeartbeats, foreign bool

	// silent is the id of a member whose heartbeats no longer arrive. It may be set at any time.
	silent atomic.Pointer[string]

	// reportsUntil, if set, is when heartbeats begin to lose their reports.
	reportsUntil time.Time

	// noCommands keeps members from reading the group's commands.
	noCommands bool

	// fault is called before each read of a tool's, with the name of the source.
	fault atomic.Pointer[func(ctx context.Context, source string) error]

	// unreadable says which partitions DescribeGroup cannot read.
	unreadable func(partition int32) bool

	// delivered is the offset up to which each partition's present claim has had its messages.
	delivered [partitions]atomic.Int64
}

const partitions = 3

func everyPartition(int32) bool      { return true }
func lastPartition(index int32) bool { return index == partitions-1 }
func noPartition(int32) bool         { return false }

func newFaultyBroker(t *testing.T) *faultyBroker {
	b := &faultyBroker{Broker: memory.New(), t: t, withholds: noPartition, unconfirmed: noPartition, unreadable: noPartition}
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "t", Partitions: partitions}))
	return b
}

// publish publishes one message for each of so many keys.
func (b *faultyBroker) publish(keys int) {
	msgs, _ := testkit.Events(keys, 1)
	testkit.Must(b.t, b.Publish(b.t.Context(), "t", msgs))
}

// trickle publishes 20 messages a second until the test ends.
func (b *faultyBroker) trickle() {
	var producer sync.WaitGroup
	b.t.Cleanup(producer.Wait)
	producer.Go(func() {
		for i := 0; pause.For(b.t.Context(), 50*time.Millisecond); i++ {
			_ = b.Publish(b.t.Context(), "t", []broker.Message{testkit.Event(fmt.Sprint("k", i), 0)}) // the topic exists
		}
	})
}

func (b *faultyBroker) start(cfg weir.Config) *testkit.Member {
	cfg.Broker, cfg.Group, cfg.Topics = b, "g", []string{"t"}
	if cfg.Handler == nil {
		cfg.Handler = testkit.Succeed
	}
	return testkit.Start(b.t, cfg)
}

func (b *faultyBroker) monitor() *status.Monitor {
	m := status.Open(status.Target{Broker: b, Group: "g", Topics: []string{"t"}})
	b.t.Cleanup(m.Close)
	return m
}

// lookOnce does what one call of "weir status" does, within that command's time limit.
func (b *faultyBroker) lookOnce() status.Status {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.t.Context(), 30*time.Second)
	defer cancel()
	m := b.monitor()
	defer m.Close()
	s, err := m.LookUntilDecided(ctx)
	testkit.Must(b.t, err)
	return s
}

func (b *faultyBroker) Traits() broker.Traits {
	traits := b.Broker.Traits()
	traits.Log, traits.KeyedQueue = !b.isQueue, b.isQueue
	return traits
}

func (b *faultyBroker) read(ctx context.Context, source string) error {
	if fault := b.fault.Load(); fault != nil {
		return (*fault)(ctx, source)
	}
	return nil
}

func (b *faultyBroker) DescribeGroup(ctx context.Context, group string, topics []string) (ops.GroupDescription, error) {
	if err := b.read(ctx, "description"); err != nil {
		return ops.GroupDescription{}, err
	}
	whole, err := b.Broker.DescribeGroup(ctx, group, topics)
	s := ops.GroupDescription{Missing: whole.Missing}
	for _, p := range whole.Parts {
		if b.withholds(p.Partition) {
			p.Owner = ""
		}
		if b.isQueue && p.Owner != "" { // a queue does not count what its consumers hold
			p.Lag = min(p.Lag, p.End-b.delivered[p.Partition].Load())
		}
		if b.isQueue {
			p = ops.PartitionLag{Topic: p.Topic, Partition: p.Partition, Lag: p.Lag, Position: -1, Through: -1}
		}
		if b.unreadable(p.Partition) {
			s.Unreadable = append(s.Unreadable, fmt.Sprintf("partition %d has no leader", p.Partition))
		} else {
			s.Parts = append(s.Parts, p)
		}
	}
	for _, c := range whole.Consumers {
		c.Weir = !b.foreign
		s.Consumers = append(s.Consumers, c)
	}
	return s, err
}

func (b *faultyBroker) CountDeadLetters(ctx context.Context, destination string) (int64, error) {
	return int64(len(b.Messages(destination))), b.read(ctx, "dead letters")
}

func (b *faultyBroker) ParkingLogs(ctx context.Context, group, topic string) ([]ops.ParkingLog, error) {
	if err := b.read(ctx, "parking logs"); err != nil {
		return nil, err
	}
	return b.Broker.ParkingLogs(ctx, group, topic)
}

func (*faultyBroker) ReadDeadLetters(context.Context, string, func(*broker.Message) error) error {
	return errors.ErrUnsupported
}

func (*faultyBroker) TakeDeadLetters(context.Context, string, func(*broker.Message) error) (ops.DeadLetterLock, error) {
	return nil, errors.ErrUnsupported
}

func (b *faultyBroker) Control(group, member string) broker.Control {
	return faultyControl{b.Broker.Control(group, member), b, member}
}

type faultyControl struct {
	broker.Control
	broker *faultyBroker
	member string // "" for a tool
}

func (c faultyControl) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	if c.broker.noHeartbeats && feed == broker.Heartbeats {
		return broker.ErrDenied
	}
	if silent := c.broker.silent.Load(); silent != nil && *silent == c.member {
		return nil
	}
	if until := c.broker.reportsUntil; !until.IsZero() && time.Now().After(until) {
		n.Report = nil
	}
	return c.Control.Post(ctx, feed, n)
}

func (c faultyControl) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	if c.broker.noCommands && feed == broker.Commands {
		return errors.New("their node is down")
	}
	if c.member == "" {
		source := map[broker.Feed]string{broker.Heartbeats: "heartbeats", broker.Commands: "commands"}[feed]
		if err := c.broker.read(ctx, source); err != nil {
			return err
		}
	}
	return c.Control.Follow(ctx, feed, back, r)
}

func (b *faultyBroker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	return b.Broker.Consume(ctx, sub, faultySink{sink, b})
}

type faultySink struct {
	broker.Sink
	broker *faultyBroker
}

func (s faultySink) Waiting(topic string, cause error) {
	s.Sink.Waiting(topic, errors.Join(cause, s.broker.waiting))
}

func (s faultySink) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	if s.broker.withholds(info.Partition) {
		return withheldClaim{}
	}
	delivered := &s.broker.delivered[info.Partition]
	delivered.Store(0)
	claim := countingClaim{s.Sink.Open(info, source), delivered}
	if s.broker.unconfirmed(info.Partition) {
		return unconfirmedClaim{claim}
	}
	return claim
}

// A countingClaim records how far its messages have been delivered.
type countingClaim struct {
	broker.Claim
	delivered *atomic.Int64
}

func (c countingClaim) Deliver(msgs []broker.Message) {
	for i := range msgs {
		c.delivered.Store(msgs[i].Offset + 1)
	}
	c.Claim.Deliver(msgs)
}

type unconfirmedClaim struct{ broker.Claim }

func (unconfirmedClaim) Confirm(time.Time) {}

// A withheldClaim never reaches the member. It gives no credit, so nothing is delivered to it.
type withheldClaim struct{ broker.Claim }

func (withheldClaim) Confirm(time.Time) {}
func (withheldClaim) Backlog(int64)     {}
func (withheldClaim) Revoke()           {}
func (withheldClaim) Lose(error)        {}

func (withheldClaim) Ended() <-chan struct{} {
	ended := make(chan struct{})
	close(ended)
	return ended
}
