package pulsar_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/bare"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func goClient(t *testing.T) pulsar.Client {
	client, err := bare.Pulsar(harness.URL())
	testkit.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

// send publishes through the Go client, and makes one batch of each slice. A slice of one message is no batch.
func send(tp *scenario.Topic, batches ...[]*pulsar.ProducerMessage) {
	client := goClient(tp.T)
	for _, batch := range batches {
		opts := pulsar.ProducerOptions{Topic: tp.Name, DisableBatching: true}
		if len(batch) > 1 {
			opts = pulsar.ProducerOptions{Topic: tp.Name, BatchingMaxPublishDelay: time.Hour, CompressionType: pulsar.ZSTD}
		}
		p, err := client.CreateProducer(opts)
		testkit.Must(tp.T, err)
		results := make(chan error, len(batch))
		for _, m := range batch {
			p.SendAsync(tp.T.Context(), m, func(_ pulsar.MessageID, _ *pulsar.ProducerMessage, err error) { results <- err })
		}
		testkit.Must(tp.T, p.FlushWithCtx(tp.T.Context()))
		for range batch {
			testkit.Must(tp.T, <-results)
		}
	}
}

func event(key string, seq int) *pulsar.ProducerMessage {
	return &pulsar.ProducerMessage{Key: key, Payload: testkit.Event(key, seq).Value}
}

func batch(msgs ...*pulsar.ProducerMessage) []*pulsar.ProducerMessage { return msgs }

func lag(tp *scenario.Topic) int64 {
	s, err := tp.Broker.(ops.GroupDescriber).DescribeGroup(tp.T.Context(), tp.Name, []string{tp.Name})
	testkit.Must(tp.T, err)
	return s.Parts[0].Lag
}

func TestABatchIsAcknowledgedOnlyWhole(t *testing.T) {
	t.Run("with acknowledgement by batch index", middleOfABatchFails)
	harness.Control(t, "set_and_restart", "acknowledgmentAtBatchIndexLevelEnabled=false")
	t.Run("without", middleOfABatchFails)
}

func middleOfABatchFails(t *testing.T) {
	tp := scenario.NewTopic(t, 0)
	send(tp, batch(event("a", 0), event("b", 0), event("c", 0)), batch(event("a", 1)), batch(event("c", 1), event("b", 1)))
	var repaired atomic.Bool
	record := history.NewRecorder()
	cfg := tp.Config(testkit.Record(record, func(_ context.Context, m *weir.Message) error {
		if string(m.Key) == "b" && !repaired.Load() {
			return errors.New("not b")
		}
		return nil
	}))
	cfg.Attempts = 1
	cfg.OnExhausted = weir.ExhaustedHold
	cfg.NoParking = true // Parking the held key would finish its batches.
	first := testkit.Start(t, cfg)
	testkit.Wait(t, "the other keys", func() bool { return record.Done() == 4 })
	testkit.Wait(t, "the entry between the batches to be acknowledged", func() bool { return lag(tp) < 3 })
	first.Stop()
	testkit.Equal(t, "entries that are not acknowledged", lag(tp), 2)

	repaired.Store(true)
	testkit.Start(t, cfg)
	testkit.Wait(t, "the batches to be acknowledged", func() bool { return lag(tp) == 0 })
	h := history.History{Published: map[string]int{"a": 2, "b": 2, "c": 2}, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoRepeats())
}

func TestBothKeysSurviveAReplay(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 3)
	send(tp, batch(&pulsar.ProducerMessage{Key: "customer", OrderingKey: "order", Payload: []byte("x"), Properties: map[string]string{"tenant": "blue"}}))
	first, again := tp.FailAndReplay(1)
	for _, m := range []*weir.Message{first["order"], again["order"]} {
		key, _ := m.Property("partition-key")
		ordering, _ := m.Property("ordering-key")
		testkit.Equal(t, "its keys and header", fmt.Sprintf("%s %s %s", key, ordering, testkit.Header(m, "tenant")), "customer order blue")
	}

	// Another program finds them in their own places.
	client := goClient(t)
	for _, role := range []string{"dlq", "retry"} {
		c, err := client.Subscribe(pulsar.ConsumerOptions{Topic: tp.Name + "." + tp.Name + "." + role, SubscriptionName: "audit", SubscriptionInitialPosition: pulsar.SubscriptionPositionEarliest})
		testkit.Must(t, err)
		m, err := c.Receive(t.Context())
		testkit.Must(t, err)
		testkit.Equal(t, "the keys in "+role, m.Key()+" "+m.OrderingKey(), "customer order")
	}
}

func TestAnEmptyMessageIsNotDropped(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 0)
	empty := batch(&pulsar.ProducerMessage{Key: "a", Payload: []byte{}})
	send(tp, batch(event("a", 0)), empty, batch(event("a", 2)), empty)
	cfg := tp.Config(testkit.Hang)
	cfg.DrainTimeout = time.Millisecond
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "all four", func() bool { return m.Sum().Buffered == 4 })
	m.Stop()

	left := testkit.Remaining(t, tp.Broker, tp.Name, tp.Name)
	testkit.Equal(t, "left", testkit.Names(left), "a#0 #0 a#2 #0")
	testkit.Equal(t, "the empty one's key, and that it has a time", fmt.Sprint(string(left[1].Key), time.Since(left[1].Time) < time.Hour), "atrue")
	testkit.Equal(t, "lag", lag(tp), 0)
}

// Pulsar deletes a partition that has been idle, and keeps the topic.
func TestAPartitionThatIsGoneComesBack(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 2)
	harness.Control(t, "admin", "persistent/public/default/"+tp.Name+"-partition-1", "-X", "DELETE")
	testkit.Equal(t, "lag", lag(tp), 0)
	m := testkit.Start(t, tp.Config(testkit.Succeed))
	testkit.Wait(t, "both partitions", func() bool { return len(m.Stats().Claims) == 2 })
}

func TestKeySharedSpreadsAPartition(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 0).Via(harness.URL() + "?key_shared=6")
	record := history.NewRecorder()
	cfg := tp.Config(testkit.Record(record, func(_ context.Context, m *weir.Message) error {
		time.Sleep(5 * time.Millisecond)
		if m.Attempt == 1 && m.Offset%50 == 0 {
			return errors.New("flaky")
		}
		return nil
	}))
	cfg.Backoff = time.Millisecond
	members := []*testkit.Member{testkit.Start(t, cfg), testkit.Start(t, cfg), testkit.Start(t, cfg)}
	for _, m := range members {
		testkit.Wait(t, "two slices for each", func() bool { return len(m.Stats().Claims) == 2 })
	}
	testkit.Contains(t, harness.Run(t, "", harness.Own(t, "RIG_CONTROL"), "admin", "persistent/public/default/"+tp.Name+"/stats"), `"type":"Key_Shared"`)

	msgs, published := testkit.Events(60, 60)
	for i, m := range members {
		tp.Publish(msgs[i*1200:][:1200]...)
		testkit.Wait(t, "work for each", func() bool { return m.Count(weir.OutcomeDone) > 0 })
		if i < 2 {
			m.Stop()
		}
	}
	testkit.Wait(t, "every message", func() bool { return record.Done() == len(msgs) })
	members[2].Stop()
	h := history.History{Published: published, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())

	tp.Publish(testkit.Event("x", 0), testkit.Event("y", 0), testkit.Event("z", 0))
	_, again := tp.FailAndReplay(3)
	testkit.Equal(t, "replayed keys", len(again), 3)
}

func TestKeySharedRefusesWhatItCannotOrder(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 0).Via(harness.URL() + "?key_shared=2")
	cfg := tp.Config(testkit.Succeed)
	cfg.Key = testkit.EventKey
	_, err := weir.New(cfg)
	testkit.Contains(t, fmt.Sprint(err), "key_shared orders only by Pulsar's own key")

	send(tp, batch(event("a", 0), event("b", 0)))
	c, err := weir.New(tp.Config(testkit.Succeed))
	testkit.Must(t, err)
	testkit.Contains(t, fmt.Sprint(c.Run(t.Context())), "several keys into one batch")
	testkit.Equal(t, "the batch is still there", lag(tp), 1)
}
