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

// A consumer wraps one of the client's, and never reconnects, since the broker may have given its messages to
// another meanwhile.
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

// onBreak returns a backoff policy that closes broken. The client asks for one when it has lost its
// connection, and tells of that in no other way.
func onBreak(broken chan struct{}) func() backoff.Policy {
	tell := sync.OnceFunc(func() { close(broken) })
	return func() backoff.Policy {
		tell()
		return backoff.NewDefaultBackoff()
	}
}

// openConsumer subscribes. It returns session.ErrTaken if another consumer has the subscription, or its range
// of keys.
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

// acknowledge acknowledges ids, and returns once the broker has confirmed that. With none, it shows that the
// broker still has the consumer.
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
