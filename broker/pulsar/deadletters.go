package pulsar

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net/http"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/deadletters"
	"github.com/weir/weir/broker/internal/replayed"
	"github.com/weir/weir/broker/internal/session"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
)

// The dead letters are the backlog of a subscription, which one reader has at a time. To replay
// or purge one is to acknowledge it.
// lastLetterWait ends a reading whose count was too high, as it is for a letter in several chunks.
const lastLetterWait = 5 * time.Second

// CountDeadLetters implements ops.DeadLetterStore.
func (b *Broker) CountDeadLetters(ctx context.Context, destination string) (int64, error) {
	n, err := b.countLetters(ctx, destination)
	return n, prefix.OfTopic(destination, err)
}

// countLetters returns the backlog of the subscription that keeps a destination's dead letters.
func (b *Broker) countLetters(ctx context.Context, destination string) (n int64, err error) {
	_, parts, err := b.statsOf(ctx, destination, "")
	for i := range parts {
		n += backlogOf(parts, i, deadLetterSubscription)
	}
	return n, err
}

// ReadDeadLetters implements ops.DeadLetterStore.
func (b *Broker) ReadDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) error {
	return deadletters.ReadByTaking(ctx, b, destination, each)
}

// A deadLetterLock implements ops.DeadLetterLock as the only consumer of that subscription. Its receipts are
// indexes into taken.
type deadLetterLock struct {
	*consumer
	broker  *Broker
	name    string
	taken   []pulsar.MessageID
	retries map[string]topic // of each source whose retry topic is ready
}

// TakeDeadLetters implements ops.DeadLetterStore.
func (b *Broker) TakeDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	lock := &deadLetterLock{broker: b, name: destination, retries: map[string]topic{}}
	if err := lock.open(ctx); err != nil {
		return nil, prefix.OfTopic(destination, err)
	}
	if err := lock.read(ctx, each); err != nil {
		return nil, errors.Join(prefix.OfTopic(destination, err), lock.Close())
	}
	return lock, nil
}

// open subscribes, and waits for a while if another reader has the subscription.
func (l *deadLetterLock) open(ctx context.Context) error {
	t, err := l.broker.find(ctx, l.name)
	if err != nil {
		return err
	}
	if err := l.broker.subscribeDurably(ctx, t, deadLetterSubscription); err != nil {
		return err
	}
	client, err := l.broker.producers.connect(l.broker)
	if err != nil {
		return err
	}
	return deadletters.AwaitLock(func() (locked bool, err error) {
		l.consumer, err = openConsumer(ctx, client, pulsar.ConsumerOptions{
			Topic: t.url(), SubscriptionName: deadLetterSubscription, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
			ReceiverQueueSize: 100, EnableBatchIndexAcknowledgment: true,
		})
		if errors.Is(err, session.ErrTaken) {
			pause.For(ctx, session.MaxWait/4)
			return false, ctx.Err()
		}
		return err == nil, err
	})
}

// read calls each for as many dead letters as the backlog had at its start.
func (l *deadLetterLock) read(ctx context.Context, each func(*broker.Message) error) error {
	entries, err := l.broker.countLetters(ctx, l.name)
	quiet := time.NewTimer(lastLetterWait)
	defer quiet.Stop()
	for ; err == nil && entries > 0; quiet.Reset(lastLetterWait) {
		select {
		case in := <-l.Chan():
			id := in.ID()
			m := messageOf(l.name, in.ID().PartitionIdx(), in.Message)
			if id.BatchIdx()+1 >= id.BatchSize() {
				entries--
			}
			m.Receipt = int64(len(l.taken))
			l.taken = append(l.taken, id)
			// The client would drop a letter of which it has only some chunks, if the reading stood still for long enough.
			stalled := time.AfterFunc(chunkPatience, l.consumer.Close)
			err = each(&m)
			if !stalled.Stop() {
				return fmt.Errorf("the reading stood still for over %v; run it again", chunkPatience)
			}
		case <-quiet.C:
			return l.acknowledge(nil)
		case <-l.broken:
			return errDisconnected
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// prepareRetry makes the retry topic fit its source, with the group's subscription there to keep what is sent.
func (b *Broker) prepareRetry(ctx context.Context, name, group string) (topic, error) {
	source, err := b.find(ctx, name)
	if err != nil {
		return source, prefix.OfTopic(name, err)
	}
	name = b.retryTopic(name, group)
	t, err := b.ensure(ctx, name, source.partitions, group)
	if err == nil && t.count() < source.count() {
		if err = send(ctx, b, http.MethodPost, t.path("/partitions"), source.partitions); err != nil {
			err = fmt.Errorf("it needs %d partitions, like its source: %w", source.partitions, err)
		}
	}
	t.partitions = max(min(t.partitions, 1), source.partitions)
	return t, prefix.OfTopic(name, err)
}

// Replay implements ops.DeadLetterLock. It sends each run of letters for one partition to the retry topic, and
// then acknowledges those that were confirmed.
func (l *deadLetterLock) Replay(ctx context.Context, group, name string, msgs []broker.Message) (sent int, err error) {
	retry, ready := l.retries[name]
	if !ready {
		if retry, err = l.broker.prepareRetry(ctx, name, group); err != nil {
			return 0, err
		}
		l.retries[name] = retry
	}
	partitionOf := func(m *broker.Message) int {
		if m.Partition < 0 { // another program's dead letter
			return int(crc32.ChecksumIEEE(m.BrokerKey) % uint32(retry.count()))
		}
		return int(m.Partition) % retry.count()
	}
	// Letters that another reader may have by now must not be sent as well.
	err = prefix.OfTopic(l.name, l.acknowledge(nil))
	for err == nil && sent < len(msgs) {
		var out []*pulsar.ProducerMessage
		var receipts []int64
		partition := partitionOf(&msgs[sent])
		for i := sent; i < len(msgs) && partitionOf(&msgs[i]) == partition; i++ {
			m := &msgs[i]
			out = append(out, outgoing(m, m.BrokerKey, time.Time{}, replayed.Headers(m)...))
			receipts = append(receipts, m.Receipt)
		}
		n, failure := l.broker.publish(ctx, retry.part(partition), nil, out)
		err = l.Purge(ctx, receipts[:n])
		if err == nil {
			sent += n
			err = prefix.OfTopic(retry.name, failure)
		}
	}
	return sent, err
}

func (l *deadLetterLock) Purge(_ context.Context, receipts []int64) error {
	ids := make([]pulsar.MessageID, len(receipts))
	for i, receipt := range receipts {
		ids[i] = l.taken[receipt]
	}
	return prefix.OfTopic(l.name, l.acknowledge(ids))
}

func (l *deadLetterLock) Close() error {
	runWithin(closeTimeout, l.consumer.Close)
	return nil
}
