package pulsar

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"
	"github.com/apache/pulsar-client-go/pulsar/backoff"
)

// A consumer is a consumer that does not connect again, since the broker may have given its messages to another meanwhile.
type consumer struct {
	pulsar.Consumer
	dropTracker
	chunks chunkWatch
	broken chan struct{}
	forget func()
}

func (c *consumer) Close() {
	c.Consumer.Close()
	c.forget()
}

var errDisconnected = errors.New("the broker closed the consumer, or the connection broke")

// onBreak returns what the client calls when it has lost its connection, which it does not tell otherwise.
func onBreak(broken chan struct{}) func() backoff.Policy {
	tell := sync.OnceFunc(func() { close(broken) })
	return func() backoff.Policy {
		tell()
		return backoff.NewDefaultBackoff()
	}
}

func openConsumer(ctx context.Context, client *client, opts pulsar.ConsumerOptions) (t *consumer, err error) {
	t = &consumer{broken: make(chan struct{}), dropTracker: dropTracker{wake: make(chan struct{}, 1)}}
	t.chunks.whole = time.Now()
	key := consumerKey{opts.Topic, opts.Name}
	client.dropTrackers.Store(key, &t.dropTracker)
	t.forget = func() { client.dropTrackers.CompareAndDelete(key, &t.dropTracker) }
	opts.Interceptors = pulsar.ConsumerInterceptors{&t.dropTracker}
	opts.MaxReconnectToBroker = new(uint(0))
	opts.BackOffPolicyFunc = onBreak(t.broken)
	opts.AckWithResponse = true
	opts.ExpireTimeOfIncompleteChunk = max(opts.ExpireTimeOfIncompleteChunk, chunkExpiry(0))
	opts.MaxPendingChunkedMessage = -1 // beyond a limit the client would forget the oldest
	opts.MessageChannel = make(chan pulsar.ConsumerMessage, opts.ReceiverQueueSize/4)
	t.Consumer, err = await(ctx, func() (pulsar.Consumer, error) { return client.Subscribe(opts) })

	if err != nil {
		t.forget()
	}
	return t, err
}

// acknowledge returns once the broker has confirmed it. With nothing to acknowledge, it shows that the consumer is still there.
func (c *consumer) acknowledge(ids []pulsar.MessageID) error {
	if len(ids) == 0 {
		ids = append(ids, pulsar.NewMessageID(-1, -1, -1, 0))
	}
	for chunk := range slices.Chunk(ids, 10_000) {
		err := c.AckIDList(chunk)
		if each, ok := errors.AsType[pulsar.AckError](err); ok {
			for _, err := range each { // it would list every id
				return classify(err)
			}
		} else if err != nil {
			return classify(err)
		}
	}
	return nil
}
