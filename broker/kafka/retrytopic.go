package kafka

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/replayed"
)

// Replayed dead letters go through a topic that only their group reads, in the partition
// that has the number of their source's. docs/reference/formats.md describes it.

// prepareRetry makes the retry topic fit its source, and returns the source's partitions.
func (b *Broker) prepareRetry(ctx context.Context, topic, group string) (int, error) {
	client, err := b.client(ctx, false)
	if err != nil {
		return 0, err
	}
	source, err := openLog(ctx, client, topic)
	if err != nil {
		return 0, err
	}
	name := b.retryTopic(topic, group)
	n := len(source.leaders)
	if err := b.ensure(ctx, broker.Destination{Name: name, Partitions: n, DeadLettersOf: topic}); err != nil {
		return 0, fmt.Errorf("creating topic %q: %w", name, classify(err))
	}
	if err := growLikeSource(ctx, client, name, n); err != nil {
		return 0, err
	}
	trimRetry(ctx, client, name, group)
	return n, nil
}

// trimRetry deletes what a group has finished of a retry topic. That never expires a message, so this is what keeps it short.
func trimRetry(ctx context.Context, client *kgo.Client, name, group string) {
	admin := kadm.NewClient(client)
	if commits, err := admin.FetchOffsets(ctx, group); err == nil && len(commits[name]) > 0 {
		_, _ = admin.DeleteRecords(ctx, kadm.OffsetResponses{name: commits[name]}.Offsets()) // without the permission, they stay
	}
}

// retryRecordOf returns the record that replays a dead letter. It goes to the partition with the number of the
// one that the message came from.
func retryRecordOf(topic string, partitions int, m *broker.Message) *kgo.Record {
	r := recordOf(topic, m)
	r.Key = m.BrokerKey
	r.Timestamp = time.Time{}
	r.Partition = m.Partition % int32(partitions)
	if m.Partition < 0 { // another program's dead letter
		r.Partition = int32(kgo.StickyKeyPartitioner(nil).ForTopic(topic).Partition(&kgo.Record{Key: append([]byte{}, r.Key...)}, partitions))
	}
	for _, h := range replayed.Headers(m) {
		r.Headers = append(r.Headers, kgo.RecordHeader{Key: h.Name, Value: h.Value})
	}
	return r
}

// replayOf returns the message as it first came, or false for a record that is not weir's.
func replayOf(r *kgo.Record, topic string) (broker.Message, bool) {
	m := messageOf(r, "")
	m.Topic = topic
	ours := replayed.Restore(&m)
	return m, ours
}
