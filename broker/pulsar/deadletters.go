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
	return n, ofTopic(destination, err)
}

func (b *Broker) countLetters(ctx context.Context, destination string) (n int64, err error) {
	_, parts, err := b.statsOf(ctx, destination, "")
	for i := range parts {
		n += backlogOf(parts, i, letterKeeper)
	}
	return n, err
}

// ReadDeadLetters implements ops.DeadLetterStore.
func (b *Broker) ReadDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) error {
	return deadletters.ReadByTaking(ctx, b, destination, each)
}

// A hold's receipts are places in taken.
type hold struct {
	*tap
	broker  *Broker
	name    string
	taken   []pulsar.MessageID
	retries map[string]topic // of each source whose retry topic is ready
}

// TakeDeadLetters implements ops.DeadLetterStore.
func (b *Broker) TakeDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	h := &hold{broker: b, name: destination, retries: map[string]topic{}}
	if err := h.open(ctx); err != nil {
		return nil, ofTopic(destination, err)
	}
	if err := h.read(ctx, each); err != nil {
		return nil, errors.Join(ofTopic(destination, err), h.Close())
	}
	return h, nil
}

func (h *hold) open(ctx context.Context) error {
	t, err := h.broker.find(ctx, h.name)
	if err != nil {
		return err
	}
	if err := h.broker.subscribeForGood(ctx, t, letterKeeper); err != nil {
		return err
	}
	client, err := h.broker.producers.connect(h.broker)
	if err != nil {
		return err
	}
	return deadletters.AwaitLock(func() (locked bool, err error) {
		h.tap, err = openTap(ctx, client, pulsar.ConsumerOptions{
			Topic: t.url(), SubscriptionName: letterKeeper, SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest,
			ReceiverQueueSize: 100, EnableBatchIndexAcknowledgment: true,
		})
		if errors.Is(err, session.ErrTaken) {
			pause.For(ctx, session.MaxWait/4)
			return false, ctx.Err()
		}
		return err == nil, err
	})
}

func (h *hold) read(ctx context.Context, each func(*broker.Message) error) error {
	entries, err := h.broker.countLetters(ctx, h.name)
	quiet := time.NewTimer(lastLetterWait)
	defer quiet.Stop()
	for ; err == nil && entries > 0; quiet.Reset(lastLetterWait) {
		select {
		case in := <-h.Chan():
			id := in.ID()
			m := messageOf(h.name, in.ID().PartitionIdx(), in.Message)
			if id.BatchIdx()+1 >= id.BatchSize() {
				entries--
			}
			m.Receipt = int64(len(h.taken))
			h.taken = append(h.taken, id)
			// The client would drop a letter of which it has only some chunks, if the reading stood still for long enough.
			stalled := time.AfterFunc(chunkPatience, h.tap.Close)
			err = each(&m)
			if !stalled.Stop() {
				return fmt.Errorf("the reading stood still for over %v; run it again", chunkPatience)
			}
		case <-quiet.C:
			return h.acknowledge(nil)
		case <-h.broken:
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
		return source, ofTopic(name, err)
	}
	name = b.retryTopic(name, group)
	t, err := b.ensure(ctx, name, source.partitions, group)
	if err == nil && t.count() < source.count() {
		if err = send(ctx, b, http.MethodPost, t.path("/partitions"), source.partitions); err != nil {
			err = fmt.Errorf("it needs %d partitions, like its source: %w", source.partitions, err)
		}
	}
	t.partitions = max(min(t.partitions, 1), source.partitions)
	return t, ofTopic(name, err)
}

func (h *hold) Replay(ctx context.Context, group, name string, msgs []broker.Message) (sent int, err error) {
	retry, ready := h.retries[name]
	if !ready {
		if retry, err = h.broker.prepareRetry(ctx, name, group); err != nil {
			return 0, err
		}
		h.retries[name] = retry
	}
	partitionOf := func(m *broker.Message) int {
		if m.Partition < 0 { // another program's dead letter
			return int(crc32.ChecksumIEEE(m.BrokerKey) % uint32(retry.count()))
		}
		return int(m.Partition) % retry.count()
	}
	// Letters that another reader may have by now must not be sent as well.
	for err = ofTopic(h.name, h.acknowledge(nil)); err == nil && sent < len(msgs); {
		var out []*pulsar.ProducerMessage
		var receipts []int64
		partition := partitionOf(&msgs[sent])
		for i := sent; i < len(msgs) && partitionOf(&msgs[i]) == partition; i++ {
			m := &msgs[i]
			out = append(out, outgoing(m, m.BrokerKey, time.Time{}, replayed.Headers(m)...))
			receipts = append(receipts, m.Receipt)
		}
		n, failure := h.broker.publish(ctx, retry.part(partition), nil, out)
		err = h.Purge(ctx, receipts[:n])
		if err == nil {
			sent = sent + n
			err = ofTopic(retry.name, failure)
		}
	}
	return sent, err
}

func (h *hold) Purge(_ context.Context, receipts []int64) error {
	ids := make([]pulsar.MessageID, len(receipts))
	for i, receipt := range receipts {
		ids[i] = h.taken[receipt]
	}
	return ofTopic(h.name, h.acknowledge(ids))
}

func (h *hold) Close() error {
	within(closeTimeout, h.tap.Close)
	return nil
}
