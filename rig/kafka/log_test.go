package kafka_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestAbortedRecordsAreNotHandledAndLagReachesZero(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	producer := newClient(t, kgo.TransactionalID(tp.name))
	transact := func(records []*kgo.Record, end kgo.TransactionEndTry) {
		testkit.Must(t, producer.BeginTransaction(), producer.ProduceSync(t.Context(), records...).FirstErr(), producer.EndTransaction(t.Context(), end))
	}
	transact(tp.records(0, "kept", 0, 3), kgo.TryCommit)
	transact(tp.records(0, "aborted", 0, 2), kgo.TryAbort)

	var inbox testkit.Inbox
	m := testkit.Start(t, tp.config(inbox.Handle))
	tp.awaitCommit(0, 7)
	testkit.Equal(t, "handled", testkit.Names(inbox.Messages()), "kept#0 kept#1 kept#2")
	testkit.Equal(t, "backlog", m.Sum().Backlog, 0)
}

func TestCompactedPartition(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, "cleanup.policy=compact", "segment.ms=100", "min.cleanable.dirty.ratio=0")
	tp.produce(slices.Concat(tp.records(0, "a", 0, 1), tp.records(0, "b", 1, 8))...)
	// The cleaner never looks at the last segment, so 900 cannot replace what is
	// before it. But it does remove an aborted transaction, whose marker is 899.
	producer := newClient(t, kgo.TransactionalID(tp.name))
	testkit.Must(t, producer.BeginTransaction(), producer.ProduceSync(t.Context(), tp.records(0, "x", 8, 899)...).FirstErr(),
		producer.EndTransaction(t.Context(), kgo.TryAbort))
	testkit.Wait(t, "the marker", func() bool {
		ends, err := tp.admin.ListEndOffsets(t.Context(), tp.name)
		return err == nil && ends[tp.name][0].Offset == 900
	})
	last := tp.records(0, "c", 900, 901)[0]
	last.Timestamp = time.Now().Add(time.Second) // late enough to start a segment
	tp.produce(last)
	testkit.Wait(t, "compaction", func() bool {
		reader := newClient(t, kgo.ConsumeTopics(tp.name))
		defer reader.Close()
		for n := 0; ; {
			got := reader.PollFetches(t.Context()).Records()
			n += len(got)
			if len(got) > 0 && got[len(got)-1].Offset == 900 {
				return n == 3
			}
		}
	})

	var inbox testkit.Inbox
	cfg := tp.config(inbox.Handle)
	cfg.Order = weir.OrderPartition
	m := testkit.Start(t, cfg)
	tp.awaitCommit(0, 901)
	testkit.Equal(t, "handled", testkit.Names(inbox.Messages()), "a#0 b#7 c#900")
	testkit.Equal(t, "missed", m.Stats().Topics[0].Missed, 0)
}

func TestRetentionPassesTheGroup(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]int{"with records left": 60, "with none left": 50} {
		t.Run(name, func(t *testing.T) {
			tp := newTopic(t, 1)
			tp.produce(tp.records(0, "a", 0, end)...)
			var at, start kadm.Offsets
			at.AddOffset(tp.name, 0, 10, -1)
			start.AddOffset(tp.name, 0, 50, -1)
			deleted, err := tp.admin.DeleteRecords(t.Context(), start)
			testkit.Must(t, err, deleted.Error(), tp.admin.CommitAllOffsets(t.Context(), tp.name, at))

			var inbox testkit.Inbox
			m := testkit.Start(t, tp.config(inbox.Handle))
			tp.awaitCommit(0, int64(end))
			testkit.Equal(t, "handled", len(inbox.Messages()), end-50)
			testkit.Equal(t, "missed", m.Stats().Topics[0].Missed, 40)
			testkit.Contains(t, m.Log.String(), "deleted messages before this group read them", "messages=40")
		})
	}
}

func TestPositionBeyondTheLogSkipsNothing(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	tp.produce(tp.records(0, "a", 0, 3)...)
	var at kadm.Offsets
	at.AddOffset(tp.name, 0, 1000, -1)
	testkit.Must(t, tp.admin.CommitAllOffsets(t.Context(), tp.name, at))

	var inbox testkit.Inbox
	testkit.Start(t, tp.config(inbox.Handle))
	tp.awaitCommit(0, 3)
	testkit.Equal(t, "handled", testkit.Names(inbox.Messages()), "a#0 a#1 a#2")
}

func TestTopicMadeAgainIsReadWithNewIDs(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	var inbox testkit.Inbox
	cfg := tp.config(inbox.Handle)
	cfg.Start = weir.StartLatest()
	testkit.Start(t, cfg).WaitReady(t)
	tp.produce(tp.records(0, "old", 0, 3)...)
	tp.awaitCommit(0, 3)

	_, err := tp.admin.DeleteTopic(t.Context(), tp.name)
	testkit.Must(t, err)
	tp.client.PurgeTopicsFromClient(tp.name)
	tp.create(tp.name, 1)
	tp.produce(tp.records(0, "new", 0, 2)...)
	got := inbox.Await(t, 5)
	testkit.Equal(t, "handled", testkit.Names(got), "old#0 old#1 old#2 new#0 new#1")
	testkit.Equal(t, "offset 0 has the same id twice", got[0].ID == got[3].ID, false)
}

func TestPartitionAddedLaterIsReadWhole(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	var inbox testkit.Inbox
	cfg := tp.config(inbox.Handle)
	cfg.Start = weir.StartLatest()
	testkit.Start(t, cfg).WaitReady(t)

	_, err := tp.admin.CreatePartitions(t.Context(), 1, tp.name)
	testkit.Must(t, err)
	testkit.Wait(t, "the new partition", func() bool {
		tp.client.PurgeTopicsFromClient(tp.name)
		return tp.client.ProduceSync(t.Context(), tp.records(1, "a", 0, 1)...).FirstErr() == nil
	})
	testkit.Equal(t, "handled", testkit.Names(inbox.Await(t, 1)), "a#0")
}

func reject(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no")) }

func TestDeadLetterTopicWithFewerPartitions(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 12)
	dlq := tp.name + "." + tp.name + ".dlq"
	tp.create(dlq, 1)
	tp.produce(tp.records(11, "a", 0, 1)...)
	testkit.Start(t, tp.config(reject))
	tp.awaitCommit(11, 1)

	letters := testkit.Remaining(t, tp.broker, dlq, testkit.Name())
	testkit.Equal(t, "dead letters", testkit.Names(letters), "a#0")
	testkit.Equal(t, "weir-partition", testkit.Header(letters[0], "weir-partition"), "11")
}

func TestLargestMessagesBecomeDeadLetters(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1, "max.message.bytes=3000000")
	noise := make([]byte, 2_999_800)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	bodies := [][]byte{noise, make([]byte, 80_000_000), nil}
	producer := newClient(t, kgo.ProducerBatchMaxBytes(90_000_000), kgo.ProducerBatchCompression(kgo.GzipCompression()))
	for _, body := range bodies {
		testkit.Must(t, producer.ProduceSync(t.Context(), &kgo.Record{Topic: tp.name, Value: body}).FirstErr())
	}
	testkit.Start(t, tp.config(reject))
	tp.awaitCommit(0, 3)

	dlq := tp.name + "." + tp.name + ".dlq"
	letters := testkit.Remaining(t, tp.broker, dlq, testkit.Name())
	same := func(m *weir.Message, body []byte) bool {
		return bytes.Equal(m.Value, body) && (m.Value == nil) == (body == nil)
	}
	testkit.Equal(t, "the dead letters are the originals", slices.EqualFunc(letters, bodies, same), true)

	described, err := tp.admin.DescribeTopicConfigs(t.Context(), dlq)
	testkit.Must(t, err)
	forever := func(c kadm.Config) bool { return c.Key == "retention.ms" && c.MaybeValue() == "-1" }
	testkit.Equal(t, "dead letters never expire", slices.ContainsFunc(described[0].Configs, forever), true)
}

func TestDeadLetterTopicDeletedUnderAMember(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	dlq := tp.name + "." + tp.name + ".dlq"
	testkit.Start(t, tp.config(reject))
	tp.produce(tp.records(0, "a", 0, 1)...)
	tp.awaitCommit(0, 1)
	_, err := tp.admin.DeleteTopic(t.Context(), dlq)
	testkit.Must(t, err)
	testkit.Wait(t, "the topic to go", func() bool {
		topics, err := tp.admin.ListTopics(t.Context(), dlq)
		return err == nil && topics[dlq].Err != nil
	})
	tp.produce(tp.records(0, "a", 1, 2)...)
	tp.awaitCommit(0, 2)
	testkit.Equal(t, "dead letters", testkit.Names(testkit.Remaining(t, open(t), dlq, testkit.Name())), "a#1")
}
