package kafka_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestPeekShowsOnlyCommittedRecordsAndWaitsForNone(t *testing.T) {
	t.Parallel()
	server, err := embedded.Start(kfake.SeedTopics(1, "orders"))
	testkit.Must(t, err)
	defer server.Close()
	producer, err := kgo.NewClient(kgo.SeedBrokers(server.ListenAddrs()...), kgo.DefaultProduceTopic("orders"), kgo.TransactionalID("shop"))
	testkit.Must(t, err)
	defer producer.Close()
	begin := func(values ...string) {
		testkit.Must(t, producer.BeginTransaction())
		for _, value := range values {
			testkit.Must(t, producer.ProduceSync(t.Context(), kgo.StringRecord(value)).FirstErr())
		}
	}
	begin("a", "b", "c")
	testkit.Must(t, producer.EndTransaction(t.Context(), kgo.TryCommit))
	begin("aborted", "aborted")
	testkit.Must(t, producer.EndTransaction(t.Context(), kgo.TryAbort))
	begin("open", "open", "open")

	b, err := kafka.Open(server.URL)
	testkit.Must(t, err)
	defer func() { _ = b.Close() }()
	shown := ""
	testkit.Must(t, b.Peek(t.Context(), "orders", 2, func(partition []broker.Message) {
		for _, m := range partition {
			shown += string(m.Value)
		}
	}))
	testkit.Equal(t, "shown", shown, "bc")
}
