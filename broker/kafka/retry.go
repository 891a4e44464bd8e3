package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
)

// Replayed dead letters go through a topic that only their group reads, in the partition
// that has the number of their source's. docs/formats.md describes it.
const (
	retryFormatHeader = "weir-retry"
	retryFormat       = "1"
)

func retryTopic(topic, group string) string {
	if name := topic + "." + group + ".retry"; checkName(name) == nil {
		return name
	}
	return controlTopic(topic+"."+group, "retry")
}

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
	name, n, admin := retryTopic(topic, group), len(source.leaders), kadm.NewClient(client)
	if err := b.ensure(ctx, broker.Destination{Name: name, Partitions: n, DeadLettersOf: topic}); err != nil {
		return 0, fmt.Errorf("creating topic %q: %w", name, classify(err))
	}
	for asked := false; ; asked = true {
		has, err := partitionsOf(ctx, client, name)
		if err == nil && has < n && !asked {
			var grown kadm.CreatePartitionsResponses
			grown, err = admin.UpdatePartitions(ctx, n, name)
			err = errors.Join(err, grown.Error())
		}
		if err != nil {
			return 0, fmt.Errorf("topic %q needs %d partitions, like its source: %w", name, n, classify(err))
		}
		if has >= n {
			break
		}
		time.Sleep(retryInterval / 10)
	}

	// The topic never expires a message, so this is what keeps it short.
	if commits, err := admin.FetchOffsets(ctx, group); err == nil && len(commits[name]) > 0 {
		_, _ = admin.DeleteRecords(ctx, kadm.OffsetResponses{name: commits[name]}.Offsets()) // without the right to, they stay
	}
	return n, nil
}

func retryRecordOf(topic string, partitions int, m *broker.Message) *kgo.Record {
	r := recordOf(topic, m)
	r.Key, r.Timestamp, r.Partition = m.BrokerKey, time.Time{}, m.Partition%int32(partitions)
	if m.Partition < 0 { // another program's dead letter
		r.Partition = int32(kgo.StickyKeyPartitioner(nil).ForTopic(topic).Partition(&kgo.Record{Key: append([]byte{}, r.Key...)}, partitions))
	}
	stamp := ""
	if !m.Time.IsZero() {
		stamp = m.Time.UTC().Format(time.RFC3339Nano)
	}
	r.Headers = append(r.Headers,
		kgo.RecordHeader{Key: broker.HeaderOffset, Value: strconv.AppendInt(nil, m.Offset, 10)},
		kgo.RecordHeader{Key: broker.HeaderTime, Value: []byte(stamp)},
		kgo.RecordHeader{Key: broker.HeaderID, Value: []byte(m.ID)},
		kgo.RecordHeader{Key: retryFormatHeader, Value: []byte(retryFormat)},
	)
	return r
}

// replayOf returns the message as it first came, or false for a record that is not weir's.
func replayOf(r *kgo.Record, topic string) (broker.Message, bool) {
	n := len(r.Headers) - 4
	if n < 0 || r.Headers[n+3].Key != retryFormatHeader || string(r.Headers[n+3].Value) != retryFormat {
		return broker.Message{}, false
	}
	m := messageOf(r, string(r.Headers[n+2].Value))
	m.Topic, m.Headers, m.Receipt = topic, slices.Clip(m.Headers[:n]), replayReceipts+r.Offset
	m.Offset, _ = strconv.ParseInt(string(r.Headers[n].Value), 10, 64)
	m.Time, _ = time.Parse(time.RFC3339Nano, string(r.Headers[n+1].Value)) // zero if it had none
	return m, true
}
