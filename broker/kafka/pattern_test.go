package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// addTenants creates topics of one partition, each with two events of a key that has the topic's name.
func addTenants(t *testing.T, b broker.Broker, n int) (published map[string]int) {
	published = map[string]int{}
	for i := range n {
		topic := fmt.Sprint("tenant-", i)
		published[topic] = 2
		testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: topic, Partitions: 1}))
		testkit.Must(t, b.Publish(t.Context(), topic, []broker.Message{testkit.Event(topic, 0), testkit.Event(topic, 1)}))
	}
	return published
}

func TestSharedTopicsGrow(t *testing.T) {
	t.Parallel()
	const tenants = 40
	_, b := start(t, kfake.NumBrokers(3))
	published := addTenants(t, b, tenants)
	record := history.NewRecorder()
	var mended atomic.Bool
	cfg := weir.Config{Broker: b, TopicPattern: "tenant-.*", Group: "g", OnExhausted: weir.ExhaustedHold}
	cfg.Handler = testkit.Record(record, func(_ context.Context, m *weir.Message) error {
		if m.Topic != string(m.Key) {
			t.Errorf("a message of %s came as one of %s", m.Key, m.Topic)
		}
		if !mended.Load() {
			return weir.Permanent(errors.New("no rule for it"))
		}
		return nil
	})
	first := testkit.Start(t, cfg)
	second := testkit.Start(t, cfg)
	testkit.Wait(t, "two members with half of the topics each, all parked", func() bool {
		return len(first.Stats().Claims) == tenants/2 && first.Sum().ParkedMessages == tenants && second.Sum().ParkedMessages == tenants
	})
	first.Stop()
	second.Stop()

	mended.Store(true)
	testkit.Start(t, cfg)
	testkit.Wait(t, "the parked messages", func() bool { return record.Done() == 2*tenants })
	h := history.History{Published: published, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
	all, err := b.ListTopics(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, "topics with the group's name after a tenant's", strings.Count(fmt.Sprint(all), ".g."), 0)
}

func TestReplaysOfManyTopics(t *testing.T) {
	t.Parallel()
	const tenants = 40
	_, b := start(t)
	addTenants(t, b, tenants)
	var replayed testkit.Inbox
	cfg := weir.Config{Broker: b, TopicPattern: "tenant-.*", Group: "g", Handler: func(ctx context.Context, m *weir.Message) error {
		if _, is := m.Header(broker.HeaderReplays); is {
			return replayed.Handle(ctx, m)
		}
		if m.Offset == 1 {
			return weir.Permanent(errors.New("no rule for it"))
		}
		return nil
	}}
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the dead letters, and the topic for replays", func() bool {
		all, _ := b.ListTopics(t.Context())
		return m.DeadLetters() == tenants && strings.Contains(fmt.Sprint(all), "g.weir.retry")
	})
	testkit.Must(t, ops.Remover(b).Remove(t.Context(), "tenant-7", "nobody"))

	monitor := status.Open(status.Target{Broker: b, Group: "g"})
	defer monitor.Close()
	sources, err := monitor.DeadLetterSources(t.Context())
	testkit.Must(t, err)
	box, err := dlq.Open(b, "g", sources)
	testkit.Must(t, err)
	result, err := box.Replay(t.Context(), dlq.Filter{}, func(dlq.Listing) {})
	testkit.Contains(t, fmt.Sprint(err), "not replayed: 1 dead letter", "tenant-7")
	testkit.Equal(t, "replayed", result.Done, tenants-1)
	for _, m := range replayed.Await(t, tenants-1) {
		testkit.Equal(t, "the replay's place", fmt.Sprint(m.Topic, m.Partition, m.Offset), fmt.Sprint(string(m.Key), 0, 1))
	}
	result, err = box.Purge(t.Context(), dlq.Filter{}, func(dlq.Listing) {})
	testkit.Must(t, err)
	testkit.Equal(t, "the deleted topic's letters", result.Done, 1)
}

func TestPatternOutlastsItsLastTopic(t *testing.T) {
	t.Parallel()
	_, b := start(t)
	var inbox testkit.Inbox
	m := testkit.Start(t, weir.Config{Broker: b, TopicPattern: "tenant-.*", Group: "g", Handler: inbox.Handle, Start: weir.StartLatest()})
	for round := 1; round <= 2; round++ {
		testkit.Wait(t, "word that nothing matches", func() bool { return errors.Is(m.Ready(), broker.ErrNoMatch) })
		addTenants(t, b, 1)
		inbox.Await(t, 2*round)
		testkit.Must(t, b.Remove(t.Context(), "tenant-0", "nobody"))
	}
}
