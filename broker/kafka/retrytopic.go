package kafka

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/internal/logclaim"
	"github.com/weir/weir/broker/internal/replayed"
	"github.com/weir/weir/internal/base/pause"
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
	admin := kadm.NewClient(client)
	if err := b.ensure(ctx, broker.Destination{Name: name, Partitions: n, DeadLettersOf: topic}); err != nil {
		return 0, fmt.Errorf("creating topic %q: %w", name, classify(err))
	}
	for asked := false; ; asked = true {
		has, err := partitionsOf(ctx, client, name)
		if err == nil && has < n && !asked {
			var grown kadm.CreatePartitionsResponses
			grown, err = admin.UpdatePartitions(ctx, n, name)
			err = errors.Join(err, withReason(grown[name].Err, grown[name].ErrMessage))
		}
		if err != nil {
			return 0, fmt.Errorf("topic %q needs %d partitions, like its source: %w", name, n, classify(err))
		}
		if has >= n {
			break
		}
		if !pause.For(ctx, retryInterval/10) {
			return 0, ctx.Err()
		}
	}

	// The topic never expires a message, so this is what keeps it short.
	if commits, err := admin.FetchOffsets(ctx, group); err == nil && len(commits[name]) > 0 {
		_, _ = admin.DeleteRecords(ctx, kadm.OffsetResponses{name: commits[name]}.Offsets()) // without the permission, they stay
	}
	return n, nil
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
	m.Receipt = logclaim.RetryReceipt(r.Offset)
	ours := replayed.Restore(&m)
	return m, ours
}
