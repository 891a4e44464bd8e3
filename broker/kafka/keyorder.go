package kafka

import (
	"context"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
)

const (
	// flushRecords is the most records in one flush, which is below what the client may buffer.
	flushRecords = 5000

	// maxKnownTopics bounds what a flusher remembers.
	maxKnownTopics = 4096
)

// A flusher is the client behind PublishInKeyOrder. It sends nothing until it is flushed, so each partition gets
// its records of one flush as one batch, which the broker stores whole or not at all. The usual client
// sends as it goes, and takes further records after the broker has refused a batch.
type flusher struct {
	mu     sync.Mutex
	client *kgo.Client

	// known has the topics whose partitions the client knows. It batches the records of any other only while it flushes.
	known map[string]bool
}

// PublishInKeyOrder implements broker.KeyOrderPublisher. Its calls take turns.
func (b *Broker) PublishInKeyOrder(ctx context.Context, topic string, msgs []broker.Message) error {
	f := &b.flusher
	f.mu.Lock()
	defer f.mu.Unlock()
	for confirmed := 0; confirmed < len(msgs); {
		rest := msgs[confirmed:]
		n := fitInOneBatch(rest)
		isLarge := n == 0
		if isLarge || !f.known[topic] {
			n = 1
		}
		var err error
		if isLarge {
			err = b.produce(ctx, topic, rest[:n], true)
		} else {
			err = b.flush(ctx, topic, rest[:n])
		}
		if err != nil {
			return broker.FailedAfter(confirmed, publishError(topic, err))
		}
		confirmed += n
	}
	return nil
}

// fitInOneBatch returns how many of the first messages do so. That is none if the first is a large one.
func fitInOneBatch(msgs []broker.Message) int {
	const recordOverhead, headerOverhead = 32, 10 // at most, in Kafka's format
	size := 0
	for i := range msgs {
		m := &msgs[i]
		size += recordOverhead + len(m.Key) + len(m.Value)
		for _, h := range m.Headers {
			size += headerOverhead + len(h.Name) + len(h.Value)
		}
		if size >= largeMessage || i == flushRecords {
			return i
		}
	}
	return len(msgs)
}

// flush writes msgs, and returns when the broker has answered for them all. It needs the flusher's lock.
func (b *Broker) flush(ctx context.Context, topic string, msgs []broker.Message) (err error) {
	f := &b.flusher
	if f.client == nil {
		if f.client, err = b.newProducer(ctx, usualBatch, kgo.ManualFlushing()); err != nil {
			return err
		}
	}
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()
	go b.watchNodes(watching, f.client)

	records := make([]*kgo.Record, len(msgs))
	answers := make(chan kgo.ProduceResult, len(msgs))
	for i := range msgs {
		records[i] = recordOf(topic, &msgs[i])
		f.client.Produce(ctx, records[i], func(r *kgo.Record, err error) { answers <- kgo.ProduceResult{Record: r, Err: err} })
	}
	// A record that has failed already would leave a gap.
	if len(answers) > 0 {
		early := <-answers
		if early.Err != nil {
			f.reset()
			return early.Err
		}
		answers <- early
	}
	if err := f.client.Flush(ctx); err != nil {
		f.reset() // or its records would join the next flush
		return err
	}
	results := make(kgo.ProduceResults, len(msgs))
	for i := range results {
		results[i] = <-answers
	}
	if err := errorOf(records, results); err != nil {
		f.reset() // the topic may have been made again
		return err
	}
	if f.known == nil || len(f.known) >= maxKnownTopics {
		f.known = map[string]bool{}
	}
	f.known[topic] = true
	return nil
}

// reset closes the client, with all that it has buffered. It needs the flusher's lock.
func (f *flusher) reset() {
	if f.client != nil {
		f.client.Close()
	}
	f.client = nil
	f.known = nil
}
