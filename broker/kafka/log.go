package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
)

const (
	// usualReadBytes is the readBytes of a topicLog, apart from a parking log's.
	usualReadBytes = 2 << 20

	minReadBytes = 32 << 10

	// readTries is how often a read is tried while leaders move.
	readTries = 20
)

// A topicLog reads a topic at any offset, outside any group, and keeps nothing between two reads.
type topicLog struct {
	client  *kgo.Client
	name    string
	id      kadm.TopicID
	leaders []int32

	// size is how much the next read asks for, so that it opens to about readBytes.
	size      int32
	readBytes int
}

// openLog looks up a topic's id and leaders. It returns broker.ErrNoDestination for a topic that does not
// exist.
func openLog(ctx context.Context, client *kgo.Client, topic string) (*topicLog, error) {
	l := &topicLog{client: client, name: topic, size: minReadBytes, readBytes: usualReadBytes}
	return l, l.explain(l.describe(ctx))
}

// explain names the topic in an error. It returns nil for nil.
func (l *topicLog) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("topic %q: %w", l.name, classify(err))
}

// describe refreshes the partitions' leaders. It fails if the topic has been deleted and created again.
func (l *topicLog) describe(ctx context.Context) error {
	resp, err := readMetadata(ctx, l.client, l.name)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return err
		}
		if l.leaders == nil {
			l.id = t.TopicID
		} else if isRecreated(l.id, t.TopicID) {
			return kerr.UnknownTopicID
		}
		l.leaders = make([]int32, len(t.Partitions))
		for _, p := range t.Partitions {
			l.leaders[p.Partition] = p.Leader
		}
	}
	return nil
}

// read returns some committed records from an offset on, and the offset to go on from.
// That is the same at the end of the log, and at a transaction that is still open.
func (l *topicLog) read(ctx context.Context, partition int32, from int64) (records []*kgo.Record, next int64, err error) {
	for try := 1; ; try++ {
		records, next, err = l.fetch(ctx, partition, from)
		if err == nil || isDenial(err) || errors.Is(err, kerr.OffsetOutOfRange) || try == readTries || !pause.For(ctx, retryInterval/2) {
			return records, next, l.explain(err)
		}
		if err := l.describe(ctx); errors.Is(classify(err), broker.ErrNoDestination) {
			return nil, 0, l.explain(err)
		}
	}
}

// fetch is one attempt of read. It also sizes the next fetch by how well this one was compressed.
func (l *topicLog) fetch(ctx context.Context, partition int32, from int64) ([]*kgo.Record, int64, error) {
	p := kmsg.NewFetchRequestTopicPartition()
	p.Partition = partition
	p.FetchOffset = from
	p.PartitionMaxBytes = l.size
	t := kmsg.NewFetchRequestTopic()
	t.Topic = l.name
	t.TopicID = l.id
	t.Partitions = []kmsg.FetchRequestTopicPartition{p}
	req := kmsg.NewPtrFetchRequest()
	req.MaxBytes = l.size
	req.IsolationLevel = 1
	req.SessionEpoch = -1
	req.Topics = []kmsg.FetchRequestTopic{t}
	resp, err := l.send(ctx, partition, req)
	if err != nil {
		return nil, 0, err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil || len(resp.Topics) == 0 || len(resp.Topics[0].Partitions) == 0 {
		return nil, from, err
	}
	o := readDecompressor{limit: l.readBytes}
	opts := kgo.ProcessFetchPartitionOpts{Offset: from, IsolationLevel: kgo.ReadCommitted(), Topic: l.name, Partition: partition}
	part, next := kgo.ProcessFetchPartition(opts, &resp.Topics[0].Partitions[0], &o, o.count)
	if o.opened > 0 {
		l.size = int32(min(max(minReadBytes, l.readBytes*o.wire/o.opened), 2*int(l.size), l.readBytes))
	}
	// The batches before the limit were all aborted.
	if errors.Is(part.Err, errFetchFull) {
		return nil, next, nil
	}
	return part.Records, next, part.Err
}

// leader returns the node that led a partition when the topic was last described.
func (l *topicLog) leader(partition int32) (*kgo.Broker, error) {
	if l.leaders[partition] < 0 {
		return nil, fmt.Errorf("partition %d: %w", partition, errNoLeader)
	}
	return l.client.Broker(int(l.leaders[partition])), nil
}

// send sends a fetch to a partition's leader.
func (l *topicLog) send(ctx context.Context, partition int32, fetch *kmsg.FetchRequest) (*kmsg.FetchResponse, error) {
	leader, err := l.leader(partition)
	if err != nil {
		return nil, err
	}
	var req kmsg.Request = fetch
	if l.id == noTopicID {
		req = fetchByName{fetch}
	}
	resp, err := leader.Request(ctx, req)
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.FetchResponse), nil
}

// fetchByName keeps to the versions of Fetch that name a topic. Later ones have only its id, and a
// broker offers them even while its topics have none.
type fetchByName struct{ *kmsg.FetchRequest }

func (fetchByName) MaxVersion() int16 { return 12 }

// oldestTime returns the earliest timestamp of the partitions' first records, or zero if there are none.
func (l *topicLog) oldestTime(ctx context.Context) (oldest time.Time, err error) {
	spans, err := spansOf(ctx, l.client, l.name)
	if err != nil {
		return oldest, l.explain(err)
	}
	for id, s := range spans {
		if s.from == s.to || int(id.partition) >= len(l.leaders) {
			continue
		}
		records, _, err := l.read(ctx, id.partition, s.from)
		if err != nil {
			return oldest, err
		}
		if len(records) > 0 && (oldest.IsZero() || records[0].Timestamp.Before(oldest)) {
			oldest = records[0].Timestamp
		}
	}
	return oldest, nil
}

// scan calls each for the committed records of a span. It waits for a transaction that is open.
func (l *topicLog) scan(ctx context.Context, partition int32, s span, each func(*kgo.Record) error) error {
	for s.from < s.to {
		records, next, err := l.read(ctx, partition, s.from)
		if err != nil {
			return err
		}
		for _, r := range records {
			if r.Offset >= s.to {
				return nil
			}
			if err := each(r); err != nil {
				return err
			}
		}
		if next == s.from && !pause.For(ctx, retryInterval/25) {
			return ctx.Err()
		}
		s.from = next
	}
	return nil
}
