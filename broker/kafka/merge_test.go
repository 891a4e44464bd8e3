package kafka_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

func mergeConfig(b broker.Broker, handler weir.Handler) weir.Config {
	return weir.Config{Broker: b, Topics: []string{"a", "b"}, Group: "g", Order: weir.OrderKeyAcrossTopics, Handler: handler}
}

// publishAcross publishes events of 20 keys, to the topics a and b in turn.
func publishAcross(t *testing.T, b broker.Broker, from, to int) (published map[string]int) {
	published = map[string]int{}
	for seq := from; seq < to; seq++ {
		var msgs []broker.Message
		for k := range 20 {
			m := testkit.Event(fmt.Sprint("k", k), seq)
			m.Time = time.UnixMilli(1.7e12 + int64(seq))
			msgs = append(msgs, m)
			published[string(m.Key)] = to
		}
		testkit.Must(t, b.Publish(t.Context(), []string{"a", "b"}[seq%2], msgs))
	}
	return published
}

func TestMergeRefusesWhatSplitsTopics(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(2, "a", "b"), kfake.SeedTopics(3, "c"))
	cfg := mergeConfig(b, testkit.Succeed)
	cfg.Topics = []string{"a", "c"}
	testkit.Contains(t, testkit.RunError(t, cfg).Error(), `"a" has 2, "c" has 3`)

	_, err := weir.New(mergeConfig(open(t, server.URL, kafka.WithSettings(kafka.Settings{Assignor: kafka.AssignorRoundRobin})), testkit.Succeed))
	testkit.Contains(t, fmt.Sprint(err), "the assignor roundrobin splits")

	other, err := kgo.NewClient(kgo.SeedBrokers(server.ListenAddrs()...), kgo.ConsumerGroup("g"), kgo.ConsumeTopics("a", "b"))
	testkit.Must(t, err)
	defer other.Close()
	testkit.Wait(t, "the other consumer", func() bool {
		_, generation := other.GroupMetadata()
		return generation > 0
	})
	m := testkit.Start(t, mergeConfig(b, testkit.Succeed))
	testkit.Wait(t, "the reason", func() bool { return m.Log.Has("needs an assignor that keeps co-partitioned topics together") })
}

// A member with only one of the topics takes partitions of that one, and later gives them back.
func TestMergeSurvivesTheLossOfOneTopicsPartition(t *testing.T) {
	t.Parallel()
	_, b := start(t, kfake.SeedTopics(2, "a", "b"))
	publishAcross(t, b, 0, 40)
	recorder := history.NewRecorder()
	cfg := mergeConfig(b, testkit.Record(recorder, func(context.Context, *weir.Message) error {
		time.Sleep(100 * time.Millisecond)
		return nil
	}))
	testkit.Start(t, cfg)
	testkit.Wait(t, "some work", func() bool { return recorder.Done() > 20 })

	partial := testkit.Start(t, weir.Config{Broker: b, Topics: []string{"b"}, Group: "g", Handler: testkit.Hang, DrainTimeout: time.Millisecond})
	testkit.Wait(t, "the split", func() bool { return len(partial.Stats().Claims) > 0 })
	published := publishAcross(t, b, 40, 44)
	partial.Stop()
	testkit.Wait(t, "all messages", func() bool { return recorder.Done() == 20*44 })
	h := history.History{Published: published, Attempts: recorder.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

// emptyBatch returns what the cleaner leaves of a log's last batch, at offset 0, when it has removed its one record.
func emptyBatch() []byte {
	const lengthEnd, checksumEnd = 12, 21
	batch := kmsg.RecordBatch{Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1}
	raw := batch.AppendTo(nil)
	batch.Length = int32(len(raw) - lengthEnd)
	batch.CRC = int32(crc32.Checksum(raw[checksumEnd:], crc32.MakeTable(crc32.Castagnoli)))
	return batch.AppendTo(nil)
}

func TestMergePassesACompactedTail(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.NumBrokers(2), kfake.SeedTopics(1, "a", "b"))
	testkit.Must(t, server.MoveTopicPartition("a", 0, 0), server.MoveTopicPartition("b", 0, 1))
	testkit.Must(t, b.Publish(t.Context(), "b", []broker.Message{testkit.Event("removed", 0)}))
	testkit.Must(t, b.Publish(t.Context(), "a", []broker.Message{testkit.Event("kept", 0)}))
	id := server.TopicInfo("b").TopicID
	server.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		req := r.(*kmsg.FetchRequest)
		if len(req.Topics) == 0 || req.Topics[0].TopicID != id || req.Topics[0].Partitions[0].FetchOffset > 0 {
			return nil, nil, false
		}
		p := kmsg.NewFetchResponseTopicPartition()
		p.HighWatermark = 1
		p.LastStableOffset = 1
		p.RecordBatches = emptyBatch()
		resp := req.ResponseKind().(*kmsg.FetchResponse)
		resp.Topics = []kmsg.FetchResponseTopic{{TopicID: id, Partitions: []kmsg.FetchResponseTopicPartition{p}}}
		return resp, nil, true
	})

	var inbox testkit.Inbox
	testkit.Start(t, mergeConfig(b, inbox.Handle))
	testkit.Equal(t, "handled", testkit.Names(inbox.Await(t, 1)), "kept#0")
}
