package rabbitmq_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// laidOut returns the Config of a member that declares its queue so.
func laidOut(t *testing.T, name string, d rabbitmq.Declaration, handler weir.Handler) weir.Config {
	d.Bindings = []rabbitmq.Binding{{Exchange: "amq.topic", Pattern: name + ".#"}}
	b, err := rabbitmq.Open(harness.URL(), rabbitmq.Declare(d))
	testkit.Must(t, err)
	t.Cleanup(func() {
		testkit.Must(t, b.Remove(context.Background(), name, name), b.Remove(context.Background(), name+".dlq", name), b.Close())
	})
	cfg := weir.Config{Broker: b, Topics: []string{name}, Handler: handler}
	if d.Shards > 0 {
		cfg.Key = weir.HeaderField("weir-key")
	}
	return cfg
}

func TestKeysKeepTheirShardsThroughARestart(t *testing.T) {
	name, record := testkit.Name(), history.NewRecorder()
	var shards sync.Map
	m := testkit.Start(t, laidOut(t, name, rabbitmq.Declaration{Shards: 5, ShardHeader: "weir-key"}, testkit.Record(record, func(_ context.Context, m *weir.Message) error {
		if was, known := shards.LoadOrStore(string(m.Key), m.Partition); known && was != m.Partition {
			t.Errorf("%s has moved from shard %d to %d", m.Key, was, m.Partition)
		}
		return nil
	})))
	msgs, _ := testkit.Events(100, 2)
	for i, half := range [][]broker.Message{msgs[:100], msgs[100:]} {
		if i == 1 {
			harness.Control(t, "restart")
		}
		testkit.Wait(t, "all shards", func() bool { return len(m.Stats().Claims) == 5 })
		testkit.Must(t, open(t).Publish(t.Context(), name, half))
		testkit.Wait(t, "the messages", func() bool { return record.Done() == 100*(i+1) })
	}
	used := map[string]bool{}
	for _, shard := range shards.Range {
		used[fmt.Sprint(shard)] = true
	}
	testkit.Equal(t, "shards in use", len(used), 5)
	testkit.Wait(t, "the control plane to be back", func() bool { return m.Stats().Fleet.Connected })
}

func TestLayoutsThatWouldLoseOrderAreRefused(t *testing.T) {
	t.Parallel()
	name := testkit.Name()
	first := testkit.Start(t, laidOut(t, name, rabbitmq.Declaration{Shards: 2, ShardHeader: "weir-key"}, testkit.Succeed))
	first.WaitReady(t)
	// It must stop before the other layouts' cleanups delete its queues, or it would declare them again meanwhile.
	// That can crash RabbitMQ's supervisor of dead-letter workers, and the node then refuses all such queues.
	defer first.Stop()
	for _, d := range []rabbitmq.Declaration{{Shards: 3, ShardHeader: "weir-key"}, {Shards: 2}, {Surge: 10}, {}} {
		testkit.Contains(t, testkit.RunError(t, laidOut(t, name, d, nil)).Error(), "set up with other shards")
	}
	plain := newQueue(t, kinds["quorum"])
	testkit.Contains(t, testkit.RunError(t, laidOut(t, plain.name, rabbitmq.Declaration{Shards: 2}, nil)).Error(), "left behind")

	ordered := laidOut(t, testkit.Name(), rabbitmq.Declaration{Surge: 10}, nil)
	ordered.Key = testkit.EventKey
	ordered.Handler = testkit.Succeed
	_, err := weir.New(ordered)
	testkit.Contains(t, fmt.Sprint(err), "would break the order")
}

func TestSurgeIsAddedToABoundQueue(t *testing.T) {
	t.Parallel()
	name, record := testkit.Name(), history.NewRecorder()
	before := testkit.Start(t, laidOut(t, name, rabbitmq.Declaration{}, testkit.Succeed))
	before.WaitReady(t)
	before.Stop()

	release := make(chan struct{})
	cfg := laidOut(t, name, rabbitmq.Declaration{Surge: 10}, testkit.Record(record, func(context.Context, *weir.Message) error {
		<-release
		return nil
	}))
	cfg.Concurrency = 1
	m := testkit.Start(t, cfg)
	m.WaitReady(t)
	msgs, _ := testkit.Events(100, 1)
	publisher, err := rabbitmq.Open(harness.URL())
	testkit.Must(t, err)
	defer func() { testkit.Must(t, publisher.Close()) }()
	route := func(*broker.Message) string { return name }
	testkit.Must(t, publisher.PublishTo(t.Context(), "amq.topic", route, msgs[:50]))
	testkit.Wait(t, "the surge", func() bool { return m.Log.Has("surge: new messages") })
	testkit.Must(t, publisher.PublishTo(t.Context(), "amq.topic", route, msgs[50:]))
	testkit.Wait(t, "50 in each queue", func() bool {
		claims := m.Stats().Claims
		return len(claims) == 2 && claims[0].Backlog == 50 && claims[1].Backlog == 50
	})
	close(release)
	testkit.Wait(t, "the end of the surge", func() bool { return m.Log.Has("surge is over") && record.Done() == 100 && m.Sum().Backlog == 0 })
	testkit.Equal(t, "attempts", len(record.Attempts()), 100)
}
