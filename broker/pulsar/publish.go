package pulsar

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
)

const (
	// producerIdleTime is short, since a producer that connects again would create a topic that has been deleted.
	producerIdleTime = 3 * time.Second

	publishWindow = 500
)

// producers keeps a producer for each topic that has just been published to.
type producers struct {
	mu     sync.Mutex
	client *client
	open   map[string]*producer
}

type producer struct {
	pulsar.Producer
	users int
	idle  *time.Timer
}

// connect returns the client that all producers share, and makes it on first use.
func (p *producers) connect(b *Broker) (_ *client, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.client == nil {
		p.client, err = b.newClient()
	}
	return p.client, err
}

// newProducer opens a producer that sends each message by itself, so that each can be counted, acknowledged
// and assigned by its key.
func newProducer(ctx context.Context, client *client, t topic, schema *declaredSchema, timeout time.Duration) (pulsar.Producer, error) {
	opts := pulsar.ProducerOptions{Topic: t.url(), DisableBatching: true, EnableChunking: true, SendTimeout: timeout, MaxPendingMessages: 2 * publishWindow}
	if schema != nil {
		opts.Schema = schema
	}
	return await(ctx, func() (pulsar.Producer, error) { return client.CreateProducer(opts) })
}

// use calls fn with a producer for a topic. The schema is nil for none.
func (p *producers) use(ctx context.Context, b *Broker, t topic, schema *declaredSchema, fn func(*producer) error) error {
	key := t.name
	if schema != nil {
		key += " " + schema.id
	}
	p.mu.Lock()
	one := p.open[key]
	if one != nil {
		one.users++
	}
	p.mu.Unlock()
	if one == nil {
		client, err := p.connect(b)
		if err != nil {
			return err
		}
		one = &producer{users: 1}
		if one.Producer, err = newProducer(ctx, client, t, schema, 3*requestTimeout); err != nil {
			return err
		}
		p.mu.Lock()
		p.open[key] = one
		p.mu.Unlock()
	}
	defer p.release(key, one)
	err := fn(one)
	if err != nil && ctx.Err() == nil { // its client may know only of brokers that are gone
		p.mu.Lock()
		if p.open[key] == one {
			delete(p.open, key)
		}
		p.mu.Unlock()
	}
	return err
}

// release ends one use of a producer, and closes that once it has been idle for producerIdleTime.
func (p *producers) release(key string, one *producer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	one.users--
	if one.idle != nil {
		one.idle.Reset(producerIdleTime)
		return
	}
	one.idle = time.AfterFunc(producerIdleTime, func() {
		p.mu.Lock()
		unused := one.users == 0
		if unused && p.open[key] == one {
			delete(p.open, key)
		}
		p.mu.Unlock()
		if unused {
			one.Close()
		}
	})
}

// close closes the shared client, and with it all producers. A later use opens new ones.
func (p *producers) close() {
	p.mu.Lock()
	client := p.client
	p.client = nil
	p.open = map[string]*producer{}
	p.mu.Unlock()
	if client != nil {
		runWithin(closeTimeout/4, client.Close)
	}
}

// send sends msgs in order, and returns how many of the first are confirmed.
func (p *producer) send(ctx context.Context, msgs []*pulsar.ProducerMessage) (confirmed int, err error) {
	for window := range slices.Chunk(msgs, publishWindow) {
		results := make([]chan error, len(window))
		for i, m := range window {
			results[i] = make(chan error, 1)
			p.SendAsync(ctx, m, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { results[i] <- classify(err) })
		}
		for _, result := range results {
			select {
			case err = <-result:
			case <-ctx.Done():
				err = ctx.Err()
			}
			if err != nil {
				return confirmed, err
			}
			confirmed++
		}
	}
	return confirmed, nil
}

// Publish implements broker.Broker.
func (b *Broker) Publish(ctx context.Context, name string, msgs []broker.Message) error {
	t, err := b.find(ctx, name)
	if err != nil || len(msgs) == 0 {
		return prefix.OfTopic(name, err)
	}
	// The broker would confirm a dead letter that no subscription waits for, and then drop it.
	_, isLetter := msgs[0].Header(broker.HeaderReason)
	if isLetter {
		if err := b.subscribeDurably(ctx, t, deadLetterSubscription); err != nil {
			return prefix.OfTopic(name, err)
		}
	}
	out := make([]*pulsar.ProducerMessage, len(msgs))
	for i := range msgs {
		out[i] = outgoing(&msgs[i], msgs[i].Key, msgs[i].Time)
	}
	confirmed, err := b.publish(ctx, t, nil, out)
	if isLetter && isSchemaRefusal(err) {
		return prefix.OfTopic(name, b.publishWithSchemas(ctx, t, msgs))
	}
	if isRejection(err) {
		err = fmt.Errorf("%w: %w", broker.ErrRejected, err)
	}
	return broker.FailedAfter(confirmed, prefix.OfTopic(name, err))
}

// publish sends msgs to a topic, and returns how many of the first are confirmed.
func (b *Broker) publish(ctx context.Context, t topic, schema *declaredSchema, msgs []*pulsar.ProducerMessage) (confirmed int, err error) {
	err = b.producers.use(ctx, b, t, schema, func(p *producer) (err error) {
		confirmed, err = p.send(ctx, msgs)
		return err
	})
	return confirmed, err
}
