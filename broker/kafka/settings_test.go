package kafka_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestSettingsReachTheWire(t *testing.T) {
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(1, "t"))
	testkit.Must(t, err)
	t.Cleanup(cluster.Close)
	var fetch atomic.Value
	var committed atomic.Int64
	cluster.Control(func(req kmsg.Request) (kmsg.Response, error, bool) {
		if r, ok := req.(*kmsg.FetchRequest); ok && r.Rack != "" && len(r.Topics) > 0 {
			fetch.Store(fmt.Sprint(r.Rack, " ", r.MinBytes, r.MaxBytes, r.Topics[0].Partitions[0].PartitionMaxBytes, r.MaxWaitMillis))
		} else if r, ok := req.(*kmsg.OffsetCommitRequest); ok && r.InstanceID != nil && *r.InstanceID == "pod-0" {
			committed.Store(r.Topics[0].Partitions[0].Offset)
		}
		return nil, nil, false
	})
	b, err := kafka.Open("kafka://"+cluster.ListenAddrs()[0], kafka.WithSettings(kafka.Settings{
		Rack: "zone-a", InstanceID: "pod-0", FetchMinBytes: 10, FetchMaxBytes: 3000, FetchMaxWait: 70 * time.Millisecond, CommitInterval: time.Hour,
	}))
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, b.Close()) })
	m := testkit.Start(t, weir.Config{Broker: b, Group: "g", Topics: []string{"t"}, Handler: testkit.Succeed})
	for round := 1; round <= 2; round++ {
		msgs, _ := testkit.Events(100, 1)
		testkit.Must(t, b.Publish(t.Context(), "t", msgs))
		testkit.Wait(t, "the messages", func() bool { return m.Count(weir.OutcomeDone) == 100*round })
	}
	polls := m.Stats().EmptyPolls
	testkit.Wait(t, "an idle second", func() bool { return m.Stats().EmptyPolls > polls })
	testkit.Equal(t, "the last fetch", fmt.Sprint(fetch.Load()), "zone-a 10 3000 3000 70")
	testkit.Equal(t, "committed before the stop", committed.Load(), 0)
	m.Stop()
	testkit.Equal(t, "committed at the stop", committed.Load(), 200)
}
