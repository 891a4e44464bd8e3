package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

const (
	detailHeader = "weir-detail"
	reportHeader = "weir-insight"
)

// A control implements broker.Control on two topics. It has a client of its own, which it opens on first use.
type control struct {
	broker        *Broker
	group, member string
	sources       []string // the topics whose replication the feeds get

	mu       sync.Mutex
	client   *kgo.Client
	fetcher  *feedFetcher // is set with client
	closed   bool
	ready    map[string]bool    // topics that have been seen
	refusals map[string]refusal // by topic
}

// A refusal is the broker's answer to a request for a new topic.
type refusal struct {
	err error
	at  time.Time
}

// Control implements broker.Controller.
func (b *Broker) Control(group, member string) broker.Control {
	return b.newControl(group, member, nil)
}

// ControlOf implements broker.TopicController.
func (b *Broker) ControlOf(group, member string, topics []string) broker.Control {
	return b.newControl(group, member, topics)
}

func (b *Broker) newControl(group, member string, sources []string) *control {
	return &control{broker: b, group: group, member: member, sources: sources, ready: map[string]bool{}, refusals: map[string]refusal{}}
}

// place returns the partition that carries a feed. Summaries have their own, so that members can read them
// without the heartbeats.
func (c *control) place(feed broker.Feed) partitionID {
	switch feed {
	case broker.Commands:
		return partitionID{c.broker.controlTopic(c.group, broker.RoleCommands), 0}
	case broker.Summaries:
		return partitionID{c.broker.controlTopic(c.group, broker.RoleHeartbeats), 1}
	default:
		return partitionID{c.broker.controlTopic(c.group, broker.RoleHeartbeats), 0}
	}
}

// connect returns the control's client, and opens it on first use.
func (c *control) connect() (*kgo.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, kgo.ErrClientClosed
	}
	if c.client != nil {
		return c.client, nil
	}
	client, err := c.broker.newClient(
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()),
		// A heartbeat that is late is of no use, and the next one is on its way.
		kgo.DisableIdempotentWrite(),
		kgo.RecordDeliveryTimeout(2*requestTimeout),
		kgo.UnknownTopicRetries(2),
		kgo.RequestRetries(2),
	)
	if err != nil {
		return nil, err
	}
	c.client = client
	c.fetcher = newFeedFetcher(client)
	return client, nil
}

// feedSpec returns the settings of a feed's topic. The caller adds the name and the replication.
func feedSpec(feed broker.Feed) topicSpec {
	t := topicSpec{partitions: 1, configs: maps.Clone(keptForever)}
	t.configs[maxMessageKey] = new(strconv.Itoa(2 * broker.MaxNote))
	t.configs["message.timestamp.type"] = new("LogAppendTime")
	if feed == broker.Commands {
		return t
	}
	t.partitions = 2
	history := new(strconv.FormatInt(broker.HeartbeatHistory.Milliseconds(), 10))
	t.configs["retention.ms"] = history
	t.configs["segment.ms"] = history
	delete(t.configs, "retention.bytes")

	// These only save disk space, and some services do not allow them.
	day := new(strconv.FormatInt((24 * time.Hour).Milliseconds(), 10))
	t.fallbacks = []fallback{{key: "segment.ms"}, {"retention.ms", day}, {key: "retention.ms"}}
	return t
}

// create creates a feed's topic. If the broker refuses, the error wraps broker.ErrNoDestination, and is
// repeated for a while without asking, since each heartbeat would ask again.
func (c *control) create(ctx context.Context, client *kgo.Client, feed broker.Feed) error {
	spec := feedSpec(feed)
	spec.name = c.place(feed).topic
	c.mu.Lock()
	last := c.refusals[spec.name]
	c.mu.Unlock()
	if time.Since(last.at) < deniedInterval {
		return last.err
	}

	if err := spec.replicateAs(ctx, client, c.sources...); err != nil {
		return err
	}
	err := spec.create(ctx, client)
	if !errors.Is(err, errRefused) {
		return err
	}
	err = fmt.Errorf("%w, and %w", broker.ErrNoDestination, err)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refusals[spec.name] = refusal{err, time.Now()}
	return err
}

// prepare returns the client once a feed's topic exists.
func (c *control) prepare(ctx context.Context, feed broker.Feed) (*kgo.Client, error) {
	client, err := c.connect()
	topic := c.place(feed).topic
	c.mu.Lock()
	ready := c.ready[topic]
	c.mu.Unlock()
	if err != nil || ready {
		return client, err
	}

	ctx, cancel := context.WithTimeout(ctx, 2*answerTimeout)
	defer cancel()
	if len(client.DiscoveredBrokers()) == 0 { // later on, its seedCloser could cut the ping short
		if err := c.broker.ping(ctx, client); err != nil {
			return nil, err
		}
	}
	partitions := int(feedSpec(feed).partitions)
	for created := false; ; created = true {
		n, err := partitionsOf(ctx, client, topic)
		switch {
		case err != nil:
			return nil, err
		case n >= partitions:
			c.mu.Lock()
			defer c.mu.Unlock()
			c.ready[topic] = true
			return client, nil
		case n > 0:
			return nil, fmt.Errorf("it needs %d partitions", partitions)
		case c.member == "":
			return nil, broker.ErrNoDestination
		case created: // brokers hear of a new topic a moment after the controller has answered
			if !pause.For(ctx, retryInterval/20) {
				return nil, ctx.Err()
			}
		default:
			if err := c.create(ctx, client, feed); err != nil {
				return nil, err
			}
		}
	}
}

// partitionsOf returns how many partitions a topic has, or zero if it does not exist.
func partitionsOf(ctx context.Context, client *kgo.Client, topic string) (int, error) {
	resp, err := readMetadata(ctx, client, topic)
	if err != nil || len(resp.Topics) == 0 {
		return 0, err
	}
	err = kerr.ErrorForCode(resp.Topics[0].ErrorCode)
	if kerr.IsRetriable(err) {
		return 0, nil
	}
	return len(resp.Topics[0].Partitions), err
}

// explain names a feed's topic in an error, and adds the fix if there is one. It also forgets a topic that may
// have been deleted, so that the next call creates it again.
func (c *control) explain(feed broker.Feed, err error) error {
	topic := c.place(feed).topic
	switch {
	case err == nil:
		return nil
	case isDenial(err):
		err = classify(err)
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.UnknownTopicID), errors.Is(err, kerr.InconsistentTopicID):
		c.forget(topic)
	case misconfigured(err) != nil:
		err = misconfigured(err)
	}
	return fmt.Errorf("kafka: topic %q: %w", topic, err)
}

// forget drops what the control and its client know of a topic.
func (c *control) forget(topic string) {
	c.mu.Lock()
	client := c.client
	known := c.ready[topic]
	delete(c.ready, topic)
	c.mu.Unlock()
	if known {
		client.PurgeTopicsFromClient(topic)
	}
}

// Post implements broker.Control. A heartbeat's detail and report travel as headers.
func (c *control) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	client, err := c.prepare(ctx, feed)
	if err != nil {
		return c.explain(feed, err)
	}
	at := c.place(feed)
	record := &kgo.Record{Topic: at.topic, Partition: at.partition, Key: []byte(c.member), Value: n.Body}
	if n.Detail != nil {
		record.Headers = []kgo.RecordHeader{{Key: detailHeader, Value: n.Detail}}
	}
	if n.Report != nil {
		record.Headers = append(record.Headers, kgo.RecordHeader{Key: reportHeader, Value: n.Report})
	}
	done := make(chan error, 1)
	client.Produce(ctx, record, func(_ *kgo.Record, err error) { done <- err })
	select {
	case err = <-done:
		return c.explain(feed, err)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Absent implements broker.Control by the group's list of members. Only weir's own assignor carries their ids,
// so with any other it reports nobody.
func (c *control) Absent(ctx context.Context, members []string) ([]string, error) {
	client, err := c.connect()
	if err != nil {
		return nil, err
	}
	req := kmsg.NewPtrDescribeGroupsRequest()
	req.Groups = []string{c.group}
	resp, err := req.RequestWith(ctx, client)
	if err != nil || len(resp.Groups) == 0 {
		return nil, err
	}
	group := resp.Groups[0]
	if err := kerr.ErrorForCode(group.ErrorCode); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, err
	}
	present := map[string]bool{}
	for _, member := range group.Members {
		var meta kmsg.ConsumerMemberMetadata
		if group.Protocol != weightedProtocol || meta.ReadFrom(member.ProtocolMetadata) != nil {
			return nil, nil // as during a rebalance
		}
		present[userDataOf(&meta).Member] = true
	}
	return slices.DeleteFunc(slices.Clone(members), func(id string) bool { return present[id] }), nil
}

func (c *control) Close() {
	c.mu.Lock()
	client := c.client
	c.closed = true
	c.mu.Unlock()
	if client != nil {
		client.Close()
		c.fetcher.wait()
	}
}
