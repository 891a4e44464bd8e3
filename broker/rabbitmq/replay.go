package rabbitmq

import (
	"context"
	"errors"
	"slices"

	"github.com/weir/weir/broker"
)

// Replay implements ops.DeadLetterLock. It publishes straight to the queue or its retry queue, which no other group
// reads. A full queue may refuse one message and take the next, so no two of a key are under way together.
func (r *deadLetterReader) Replay(ctx context.Context, _, queue string, msgs []broker.Message) (sent int, err error) {
	for len(msgs) > 0 && err == nil {
		var to string
		var n int
		if to, n, err = r.routes.next(ctx, queue, msgs[:distinctKeys(msgs)]); err != nil {
			return sent, prefix.Add(err)
		}
		err = r.broker.publishReplays(ctx, to, msgs[:n])
		partly, _ := errors.AsType[*refusedError](err)
		var receipts []int64
		for i := range n {
			if err == nil || partly != nil && partly.stored[i] {
				receipts = append(receipts, msgs[i].Receipt)
			}
		}
		err = errors.Join(err, r.Purge(ctx, receipts))
		sent += len(receipts)
		msgs = msgs[n:]
	}
	return sent, err
}

// distinctKeys returns how many of the first messages come before any key is repeated.
func distinctKeys(msgs []broker.Message) int {
	keys := map[string]bool{}
	for i := range msgs {
		key := string(msgs[i].Key)
		if key != "" && keys[key] {
			return i
		}
		keys[key] = true
	}
	return len(msgs)
}

// publishReplays publishes dead letters to a queue, or to its shards, as they first came.
func (b *Broker) publishReplays(ctx context.Context, queue string, msgs []broker.Message) error {
	// The routing key picks a shard again, unless a header does.
	routed := slices.Clone(msgs)
	for i := range routed {
		routed[i].Key = nil
		routed[i].ID = ""
	}
	publishings := publishingsOf(routed)
	for i := range routed {
		routed[i].Key, _ = routed[i].Property(broker.RoutingKey)
	}
	return b.publishOrShard(ctx, queue, routed, publishings)
}

// Purge implements ops.DeadLetterLock.
func (r *deadLetterReader) Purge(_ context.Context, receipts []int64) error {
	cancelled := &consumer{window: r.window} // stands for those that had the letters, whose counts no longer matter
	for _, tag := range receipts {
		ticket{cancelled, tag}.finish()
	}
	return prefix.Add(r.window.acknowledge())
}
