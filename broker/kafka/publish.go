package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/pause"
)

// largeMessage is the size from which a message does not share a batch: the
// broker's limit is on batches, and is about 1 MB by default.
const largeMessage = 900_000

// producer holds the clients for Publish and Ensure, opened on first use.
type producer struct {
	mu            sync.Mutex
	usual, single *kgo.Client

	oneLarge sync.Mutex // keeps the single client's batches to one message
}

func (b *Broker) client(ctx context.Context, large bool) (*kgo.Client, error) {
	p := &b.producer
	slot, batchBytes := &p.usual, int32(1_000_000)
	if large {
		slot, batchBytes = &p.single, maxWireBytes
	}
	p.mu.Lock()
	existing := *slot
	p.mu.Unlock()
	if existing != nil {
		return existing, nil
	}

	client, err := b.newClient(
		kgo.ProducerBatchMaxBytes(batchBytes),
		// A record that fits its topic only when compressed must fit as a dead letter.
		kgo.ProducerBatchCompression(kgo.ZstdCompression(), kgo.Lz4Compression()),
		kgo.AllowIdempotentProduceCancellation(),
		kgo.ProducerLinger(0),
	)
	if err != nil {
		return nil, err
	}
	// Producing would wait out a wrong address or password in silence.
	if err := client.Ping(ctx); err != nil {
		client.Close()
		return nil, b.unreachable(err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if *slot != nil {
		client.Close()
	} else {
		*slot = client
	}
	return *slot, nil
}

// Publish implements broker.Broker. A message's key chooses its partition, as
// in the Java client.
func (b *Broker) Publish(ctx context.Context, topic string, msgs []broker.Message) error {
	for len(msgs) > 0 {
		n := 0
		for n < len(msgs) && msgs[n].Size() < largeMessage {
			n++
		}
		if err := b.produce(ctx, topic, msgs[:max(n, 1)], n == 0); err != nil {
			return fmt.Errorf("kafka: publishing to %q: %w", topic, err)
		}
		msgs = msgs[max(n, 1):]
	}
	return nil
}

func (b *Broker) produce(ctx context.Context, topic string, msgs []broker.Message, large bool) error {
	client, err := b.client(ctx, large)
	if err != nil {
		return err
	}
	done := make(chan error, 1)
	go func() {
		if large {
			b.producer.oneLarge.Lock()
			defer b.producer.oneLarge.Unlock()
		}
		records := make([]*kgo.Record, len(msgs))
		for i := range msgs {
			records[i] = recordOf(topic, &msgs[i])
		}
		done <- client.ProduceSync(ctx, records...).FirstErr()
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		return ctx.Err() // the client notices only at its next retry, or at Close
	}
	if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID) {
		// Or the client would refuse a new topic of that name for good.
		client.PurgeTopicsFromProducing(topic)
		return broker.ErrNoDestination
	}
	return err
}

// Ensure implements broker.Broker.
func (b *Broker) Ensure(ctx context.Context, d broker.Destination) error {
	if err := b.ensure(ctx, d); err != nil {
		return fmt.Errorf("kafka: preparing topic %q: %w", d.Name, classify(err))
	}
	return nil
}

func (b *Broker) ensure(ctx context.Context, d broker.Destination) error {
	client, err := b.client(ctx, false)
	if err != nil {
		return err
	}
	// Looking first spares users who may not create topics an error.
	if exists, _, err := lookUp(ctx, client, d.Name); exists || err != nil {
		return err
	}
	admin := kadm.NewClient(client)
	partitions, replicas, configs := int32(cmp.Or(d.Partitions, -1)), int16(-1), map[string]*string{}
	if d.DeadLettersOf != "" {
		if _, n, _ := lookUp(ctx, client, d.DeadLettersOf); n > 0 {
			replicas = int16(n)
		}
		configs = deadLetterConfigs(ctx, admin, d.DeadLettersOf)
	}
	if _, err := admin.CreateTopic(ctx, partitions, replicas, configs, d.Name); err != nil && !errors.Is(err, kerr.TopicAlreadyExists) {
		return err
	}
	// Brokers hear of a new topic a moment after the controller has answered.
	for {
		if exists, _, err := lookUp(ctx, client, d.Name); exists || err != nil {
			return err
		}
		if !pause.For(ctx, retryInterval/10) {
			return ctx.Err()
		}
	}
}

func lookUp(ctx context.Context, client *kgo.Client, topic string) (exists bool, replicas int, err error) {
	resp, err := metadataRequest(topic).RequestWith(ctx, client)
	if err != nil || len(resp.Topics) == 0 {
		return false, 0, err
	}
	t := resp.Topics[0]
	if err = kerr.ErrorForCode(t.ErrorCode); kerr.IsRetriable(err) {
		return false, 0, nil
	}
	if len(t.Partitions) > 0 {
		replicas = len(t.Partitions[0].Replicas)
	}
	return err == nil, replicas, err
}

// deadLetterHeadroom is for weir's headers, and for a producer that compressed better than weir does.
const deadLetterHeadroom = 1 << 20

// deadLetterConfigs keeps dead letters for ever.
func deadLetterConfigs(ctx context.Context, admin *kadm.Client, source string) map[string]*string {
	const sizeKey = "max.message.bytes"
	size := settingsIn(admin.DescribeTopicConfigs(ctx, source)).number(sizeKey)
	if size < 0 {
		size = 1 << 20 // the default
	}
	configs := maps.Clone(keptForever)
	configs[sizeKey] = new(strconv.FormatInt(min(size+deadLetterHeadroom, maxWireBytes), 10))
	return configs
}

var keptForever = map[string]*string{"cleanup.policy": new("delete"), "retention.ms": new("-1"), "retention.bytes": new("-1")}

// Remove implements broker.Remover. A group whose members have not yet timed out
// stays, and expires by itself.
func (b *Broker) Remove(ctx context.Context, topic, group string) error {
	client, err := b.client(ctx, false)
	if err != nil {
		return err
	}
	admin := kadm.NewClient(client)
	_, _ = admin.DeleteGroup(ctx, group)
	_, _ = admin.DeleteTopics(ctx, b.controlTopic(group, broker.RoleHeartbeats), b.controlTopic(group, broker.RoleCommands)) // they may never have been allowed
	if _, err := admin.DeleteTopic(ctx, topic); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("kafka: deleting topic %q: %w", topic, err)
	}
	return nil
}

// Close implements broker.Broker.
func (b *Broker) Close() error {
	p := &b.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range []*kgo.Client{p.usual, p.single} {
		if client != nil {
			client.Close()
		}
	}
	p.usual, p.single = nil, nil
	return nil
}
