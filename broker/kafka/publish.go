package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
)

// largeMessage is the size from which a message does not share a batch: the
// broker's limit is on batches, and is about 1 MB by default.
const largeMessage = 900_000

// usualBatch is the most bytes in a batch of other messages.
const usualBatch = 1_000_000

// producer holds the clients for Publish and Ensure, opened on first use.
type producer struct {
	mu            sync.Mutex
	usual, single *kgo.Client

	oneLarge sync.Mutex // keeps the single client's batches to one message
}

// client returns the shared client, which it opens on first use. With large it returns the one for messages
// that do not share a batch.
func (b *Broker) client(ctx context.Context, large bool) (*kgo.Client, error) {
	p := &b.producer
	slot := &p.usual
	batchBytes := int32(usualBatch)
	if large {
		slot = &p.single
		batchBytes = b.limits.requestBytes
	}
	p.mu.Lock()
	existing := *slot
	p.mu.Unlock()
	if existing != nil {
		return existing, nil
	}

	client, err := b.newProducer(ctx, batchBytes)
	if err != nil {
		return nil, err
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

// newProducer returns a client for publishing that has reached the cluster.
func (b *Broker) newProducer(ctx context.Context, batchBytes int32, opts ...kgo.Opt) (*kgo.Client, error) {
	client, err := b.newClient(append(opts, kgo.ProducerBatchMaxBytes(batchBytes), kgo.AllowIdempotentProduceCancellation(), kgo.ProducerLinger(0))...)
	if err != nil {
		return nil, err
	}
	// Producing would wait out a wrong address or password in silence.
	if err := b.ping(ctx, client); err != nil {
		client.Close()
		return nil, b.unreachable(err)
	}
	return client, nil
}

// Publish implements broker.Broker. A message's key chooses its partition, as
// in the Java client.
func (b *Broker) Publish(ctx context.Context, topic string, msgs []broker.Message) error {
	for confirmed := 0; len(msgs) > 0; {
		n := 0
		for n < len(msgs) && msgs[n].Size() < largeMessage {
			n++
		}
		err := b.produce(ctx, topic, msgs[:max(n, 1)], n == 0)
		if errors.Is(err, kerr.UnknownTopicID) { // the topic may have been made again
			err = b.produce(ctx, topic, msgs[:max(n, 1)], n == 0)
		}
		if err != nil {
			return broker.FailedAfter(confirmed, publishError(topic, err))
		}
		confirmed += max(n, 1)
		msgs = msgs[max(n, 1):]
	}
	return nil
}

// publishError names the topic in an error of produce, and says whether that is a refusal.
func publishError(topic string, err error) error {
	if isRejection(err) {
		err = fmt.Errorf("%w: %w", broker.ErrRejected, err)
	}
	return fmt.Errorf("kafka: publishing to %q: %w", topic, classify(err))
}

// errorOf returns the first error among the results of records, and with it which of them are confirmed.
func errorOf(records []*kgo.Record, results kgo.ProduceResults) error {
	err := results.FirstErr()
	if err == nil {
		return nil
	}
	isStored := map[*kgo.Record]bool{}
	for _, result := range results {
		isStored[result.Record] = result.Err == nil
	}
	confirmed := make([]bool, len(records))
	for i, r := range records {
		confirmed[i] = isStored[r]
	}
	return &broker.PartialError{Err: err, Confirmed: confirmed}
}

// produce writes msgs, and returns when the broker has confirmed them all.
func (b *Broker) produce(ctx context.Context, topic string, msgs []broker.Message, large bool) error {
	client, err := b.client(ctx, large)
	if err != nil {
		return err
	}
	// A write to a frozen leader ends when the cluster is seen to have dropped that.
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	go b.watchNodes(watching, client)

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
		done <- errorOf(records, client.ProduceSync(ctx, records...))
	}()
	select {
	case err = <-done:
	case <-ctx.Done():
		return ctx.Err() // the client notices only at its next retry, or at Close
	}
	if errors.Is(err, kerr.UnknownTopicOrPartition) || errors.Is(err, kerr.UnknownTopicID) {
		// Or the client would refuse a new topic of that name for good.
		client.PurgeTopicsFromProducing(topic)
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

// ensure creates a topic unless it exists, and waits until the brokers know it.
func (b *Broker) ensure(ctx context.Context, d broker.Destination) error {
	client, err := b.client(ctx, false)
	if err != nil {
		return err
	}
	return createUnlessExists(ctx, client, d.Name, func() (topicSpec, error) {
		partitions := int32(cmp.Or(d.Partitions, -1))
		if d.DeadLettersOf != "" {
			return deadLetterSpec(ctx, client, d.Name, partitions, d.DeadLettersOf)
		}
		return topicSpec{name: d.Name, partitions: partitions, replicas: -1}, nil
	})
}

// Remove implements ops.Remover. A group whose members have not yet timed out
// stays, and expires by itself.
func (b *Broker) Remove(ctx context.Context, topic, group string) error {
	client, err := b.client(ctx, false)
	if err != nil {
		return err
	}
	admin := kadm.NewClient(client)
	_, _ = admin.DeleteGroup(ctx, group)
	_, _ = admin.DeleteTopics(ctx, b.controlTopic(group, broker.RoleHeartbeats), b.controlTopic(group, broker.RoleCommands), b.parkedName(topic, group)) // they may never have been allowed
	if _, err := admin.DeleteTopic(ctx, topic); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
		return fmt.Errorf("kafka: deleting topic %q: %w", topic, err)
	}
	return nil
}

// Close implements broker.Broker.
func (b *Broker) Close() error {
	b.flusher.mu.Lock()
	b.flusher.reset()
	b.flusher.mu.Unlock()

	p := &b.producer
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, client := range []*kgo.Client{p.usual, p.single} {
		if client != nil {
			client.Close()
		}
	}
	p.usual = nil
	p.single = nil
	return nil
}
