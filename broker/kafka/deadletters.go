package kafka

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/deadletters"
	"github.com/weir/weir/broker/internal/tombstones"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
)

// transactionTimeout is how long a replay that was killed can hold up the others' messages.
const transactionTimeout = 20 * time.Second

// A tombstoneCache keeps the tombstones of each destination, so that counting again reads only the new ones.
type tombstoneCache struct {
	mu         sync.Mutex
	tombstones map[string]*tombstoneList
}

// A deadLetterLog is a topic of dead letters, as it was when it was opened.
type deadLetterLog struct {
	*topicLog
	spans      map[partitionID]span
	tombstones *tombstoneList

	// newest is the latest timestamp of the dead letters that have been read.
	newest time.Time
}

// openDeadLetters reads where a destination's partitions start and end, and brings m up to date. exact is as
// for catchUp.
func (b *Broker) openDeadLetters(ctx context.Context, destination string, m *tombstoneList, exact bool) (*deadLetterLog, error) {
	client, err := b.client(ctx, false)
	if err != nil {
		return nil, err
	}
	a := &deadLetterLog{tombstones: m}
	m.topic = b.tombstoneTopic(destination)
	if a.topicLog, err = openLog(ctx, client, destination); err != nil {
		return nil, err
	}
	if a.spans, err = spansOf(ctx, client, destination); err != nil {
		return nil, a.explain(err)
	}
	return a, m.catchUp(ctx, a.topicLog, exact)
}

// partition returns one partition with its tombstones.
func (l *deadLetterLog) partition(id int32) deadletters.Partition {
	stored := l.spans[partitionID{l.name, id}]
	return deadletters.Partition{ID: id, Stored: ops.Span{From: stored.from, To: stored.to}, Tombstones: l.tombstones.Set}
}

// each calls fn for the dead letters that have no tombstone.
func (l *deadLetterLog) each(ctx context.Context, fn func(*broker.Message) error) error {
	for i := range l.leaders {
		p := l.partition(int32(i))
		live := p.Live()
		var m broker.Message
		err := l.scan(ctx, p.ID, span{live.From, live.To}, func(r *kgo.Record) error {
			if !p.IsLive(r.Offset) {
				return nil
			}
			if r.Timestamp.After(l.newest) {
				l.newest = r.Timestamp
			}
			m = messageOf(r, "")
			m.Receipt = tombstones.Receipt(p.ID, r.Offset)
			return fn(&m)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// CountDeadLetters implements ops.DeadLetterStore.
func (b *Broker) CountDeadLetters(ctx context.Context, destination string) (n int64, err error) {
	c := &b.tombstoneCache
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tombstones[destination] == nil {
		c.tombstones[destination] = new(tombstoneList)
	}
	a, err := b.openDeadLetters(ctx, destination, c.tombstones[destination], false)
	if err != nil {
		return 0, prefix.Add(err)
	}
	for id := range a.spans {
		n += deadletters.Count(a.partition(id.partition))
	}
	return n, nil
}

// ReadDeadLetters implements ops.DeadLetterStore.
func (b *Broker) ReadDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) error {
	a, err := b.openDeadLetters(ctx, destination, new(tombstoneList), false)
	if err != nil {
		return prefix.Add(err)
	}
	return prefix.Add(a.each(ctx, each))
}

// A deadLetterLock implements ops.DeadLetterLock with a transactional producer. It writes each batch of
// replays and their tombstones in one transaction. All locks on a destination have one transactional id, so
// the broker lets only the newest write.
type deadLetterLock struct {
	*deadLetterLog
	broker  *Broker
	writer  *kgo.Client
	retries map[string]*retryRoute // by source topic
	written map[string]bool        // the retry topics that writer knows
	purged  bool
}

// TakeDeadLetters implements ops.DeadLetterStore.
func (b *Broker) TakeDeadLetters(ctx context.Context, destination string, each func(*broker.Message) error) (ops.DeadLetterLock, error) {
	h := &deadLetterLock{broker: b, retries: map[string]*retryRoute{}, written: map[string]bool{}}
	err := h.open(ctx, destination)
	if err == nil {
		err = h.each(ctx, each)
	}
	if err == nil {
		return h, nil
	}
	if h.writer != nil {
		h.writer.Close()
	}
	return nil, prefix.Add(err)
}

// open fences any earlier holder, and then reads the destination's tombstones.
func (l *deadLetterLock) open(ctx context.Context, destination string) error {
	client, err := l.broker.client(ctx, false)
	if err != nil {
		return err
	}
	if _, err := openLog(ctx, client, destination); err != nil {
		return err
	}
	if err := l.broker.ensureTombstoneTopic(ctx, destination); err != nil {
		return err
	}
	list := l.broker.tombstoneTopic(destination)
	l.writer, err = l.broker.newClient(
		kgo.TransactionalID(list), kgo.TransactionTimeout(transactionTimeout), kgo.RecordPartitioner(kgo.ManualPartitioner()),
		kgo.ProducerBatchMaxBytes(l.broker.limits.requestBytes),
	)
	if err != nil {
		return err
	}
	// This shuts the last holder out, so the tombstones that are read next are all that it made.
	if _, _, err := l.writer.ProducerID(ctx); err != nil {
		return fmt.Errorf("starting a transaction with the id %q: %w", list, classify(err))
	}
	l.deadLetterLog, err = l.broker.openDeadLetters(ctx, destination, new(tombstoneList), true)
	return err
}

// write produces records in one transaction.
func (l *deadLetterLock) write(ctx context.Context, records []*kgo.Record) error {
	err := l.writer.BeginTransaction()
	// The broker's limit on size is for a batch, so a large record goes alone.
	for err == nil && len(records) > 0 {
		n := 1
		size := sizeOf(records[0])
		for ; n < len(records) && size+sizeOf(records[n]) < largeMessage; n++ {
			size += sizeOf(records[n])
		}
		err = l.writer.ProduceSync(ctx, records[:n]...).FirstErr()
		records = records[n:]
	}
	if err == nil {
		err = l.writer.EndTransaction(ctx, kgo.TryCommit)
	} else {
		_ = l.writer.EndTransaction(ctx, kgo.TryAbort) // or the broker does, after the timeout
	}
	if errors.Is(err, kerr.ProducerFenced) || errors.Is(err, kerr.InvalidProducerEpoch) {
		err = fmt.Errorf("another replay or purge of %q has taken over (%w)", l.name, err)
	} else if isDenial(err) {
		return fmt.Errorf("kafka: this takes Write on the topic %q, and for a replay on the group's retry topic: %w", l.tombstones.topic, classify(err))
	}
	return prefix.Add(classify(err))
}

// sizeOf estimates the bytes that a record takes in a batch.
func sizeOf(r *kgo.Record) int {
	n := 32 + len(r.Key) + len(r.Value)
	for _, h := range r.Headers {
		n += 8 + len(h.Key) + len(h.Value)
	}
	return n
}

// Replay implements ops.DeadLetterLock. The copies and their tombstones are one transaction, so all are sent
// or none.
func (l *deadLetterLock) Replay(ctx context.Context, group, topic string, msgs []broker.Message) (int, error) {
	route := l.retries[topic]
	if route == nil {
		var err error
		if route, err = l.broker.openRetryRoute(ctx, topic, group); err != nil {
			return 0, prefix.Add(err)
		}
		l.retries[topic] = route
	}
	records := make([]*kgo.Record, len(msgs))
	receipts := make([]int64, len(msgs))
	for i := range msgs {
		records[i] = retryRecordOf(route.own, route.partitions, &msgs[i])
		to, err := route.to(ctx, records[i].Partition)
		if err != nil {
			return 0, prefix.Add(err)
		}
		records[i].Topic = to.topic
		records[i].Partition = to.partition
		receipts[i] = msgs[i].Receipt
	}
	if err := l.awaitPartitions(ctx, records); err != nil {
		return 0, prefix.Add(err)
	}
	if err := l.write(ctx, append(records, l.tombstoneRecord(tombstones.Replayed, receipts))); err != nil {
		return 0, err
	}
	return len(msgs), nil
}

// awaitPartitions waits until the writer knows the partitions of records, in topics that it has written to. A shared
// retry topic grows during a replay, and the writer would refuse a partition that it has not heard of.
func (l *deadLetterLock) awaitPartitions(ctx context.Context, records []*kgo.Record) error {
	for _, r := range records {
		for l.written[r.Topic] {
			if leader, _, _ := l.writer.PartitionLeader(r.Topic, r.Partition); leader >= 0 {
				break
			}
			l.writer.ForceMetadataRefresh()
			if !pause.For(ctx, retryInterval/10) {
				return ctx.Err()
			}
		}
	}
	for _, r := range records {
		l.written[r.Topic] = true
	}
	return nil
}

// Purge implements ops.DeadLetterLock. It writes tombstones, and Close deletes the records.
func (l *deadLetterLock) Purge(ctx context.Context, receipts []int64) error {
	l.purged = true
	return l.write(ctx, []*kgo.Record{l.tombstoneRecord(tombstones.Purged, receipts)})
}

// Close waits until readers can see the last transaction. After a purge it deletes each
// partition's records up to the first that is still a dead letter.
func (l *deadLetterLock) Close() error {
	l.writer.Close()
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	if err := l.tombstones.catchUp(ctx, l.topicLog, true); err != nil || !l.purged {
		return nil // what was written stands
	}
	var before kadm.Offsets
	for id := range l.spans {
		before.AddOffset(id.topic, id.partition, l.partition(id.partition).Live().From, -1)
	}
	deleted, err := kadm.NewClient(l.client).DeleteRecords(ctx, before)
	if err = errors.Join(err, deleted.Error()); err != nil {
		return fmt.Errorf("kafka: they are marked as purged, but their records stay in topic %q: %w", l.name, classify(err))
	}
	return nil
}
