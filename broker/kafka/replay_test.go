package kafka_test

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/testkit"
)

// replay makes n dead letters of topic t, and replays them.
func replay(t *testing.T, b *kafka.Broker, n int) {
	t.Helper()
	msgs, _ := testkit.Events(n, 1)
	testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "dlq", Partitions: 1, DeadLettersOf: "t"}), b.Publish(t.Context(), "dlq", msgs))
	var letters []broker.Message
	lock, err := b.TakeDeadLetters(t.Context(), "dlq", func(m *broker.Message) error {
		letters = append(letters, *m)
		return nil
	})
	testkit.Must(t, err)
	_, err = lock.Replay(t.Context(), "g", "t", letters)
	testkit.Must(t, err, lock.Close())
}

func TestAwaitReplaysReturnsOnceAllAreDelivered(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(1, "t"))
	c := new(sink).consume(t, b).await(t, 1)[0]
	source := c.source.(broker.ReplaySource)
	source.AwaitReplays(t.Context()) // there is no retry topic
	for round := range int64(3) {
		replay(t, open(t, server.URL), 5)
		source.AwaitReplays(t.Context())
		testkit.Equal(t, "replays", c.replays.Load(), 5*(round+1))
	}
}

func TestAwaitReplaysMayBeCalledWhileTheClaimOpens(t *testing.T) {
	t.Parallel()
	_, b := start(t, kfake.SeedTopics(1, "t"))
	replay(t, b, 5)
	delivered := make(chan int64, 1)
	s := &sink{opened: func(c *claim) {
		go func() {
			c.source.(broker.ReplaySource).AwaitReplays(t.Context())
			delivered <- c.replays.Load()
		}()
	}}
	s.consume(t, b)
	testkit.Equal(t, "replays", <-delivered, 5)
}
