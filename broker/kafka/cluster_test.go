package kafka_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/testkit"
)

// A broker serves the requests of one connection in order, and a commit waits for a replica that has died.
func TestSlowCommitDoesNotDelayHeartbeats(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(1, "t"))
	m := testkit.Start(t, config(b, testkit.Succeed))
	m.WaitReady(t)

	var commits, heartbeats atomic.Int64
	server.ControlKey(kmsg.OffsetCommit.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		commits.Add(1)
		server.SleepControl(func() { <-t.Context().Done() })
		return nil, nil, false
	})
	server.ControlKey(kmsg.Heartbeat.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		if commits.Load() == 1 {
			heartbeats.Add(1)
		}
		return nil, nil, false
	})
	published := 0
	testkit.Wait(t, "commits to hang for longer than a session", func() bool {
		testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", published)}))
		published++
		testkit.Wait(t, "the message", func() bool { return m.Count(weir.OutcomeDone) >= published })
		return commits.Load() > 3
	})
	testkit.Equal(t, "several heartbeats passed the first commit", heartbeats.Load() > 4, true)
	testkit.Equal(t, "attempts", m.Count(weir.OutcomeDone), published)
	testkit.Equal(t, "the log advises to check TLS", m.Log.Has("tls"), false)
}

func TestNewClientsOutliveTheNodeInTheURL(t *testing.T) {
	t.Parallel()
	server, _ := start(t, kfake.NumBrokers(3), kfake.SeedTopics(1, "t"))
	testkit.Must(t, server.MoveTopicPartition("t", 0, 1))
	var down atomic.Bool
	seed := server.ListenAddrs()[0]
	b := open(t, "kafka://"+seed, kafka.WithDialer(func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == seed && down.Load() {
			return nil, &net.OpError{Op: "dial", Err: fmt.Errorf("the node is down")}
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}))
	testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", 0)}))
	down.Store(true)
	// A large message has a client of its own.
	testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{{Value: make([]byte, 950_000)}}))
}

func TestSurveyReturnsWhatItCanRead(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.NumBrokers(2), kfake.SeedTopics(2, "t"))
	testkit.Must(t, server.MoveTopicPartition("t", 0, 0), server.MoveTopicPartition("t", 1, 1))
	server.ControlKey(kmsg.ListOffsets.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		resp := r.ResponseKind().(*kmsg.ListOffsetsResponse)
		resp.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: "t", Partitions: []kmsg.ListOffsetsResponseTopicPartition{{Partition: 1, ErrorCode: kerr.NotLeaderForPartition.Code}}}}
		return resp, nil, server.CurrentNode() == 1
	})
	describer, err := b.DescribeGroup(t.Context(), "g", []string{"t"})
	testkit.Must(t, err)
	testkit.Equal(t, "only partition 0 was read", len(describer.Parts) == 1 && describer.Parts[0].Partition == 0, true)
	testkit.Contains(t, fmt.Sprint(describer.Unreadable), `partition 1 of topic "t"`)
}

func TestSurveyWithoutTheCoordinator(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(2, "t"))
	server.ControlKey(kmsg.DescribeGroups.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		return nil, net.ErrClosed, true
	})
	describer, err := b.DescribeGroup(t.Context(), "g", []string{"t"})
	testkit.Must(t, err)
	testkit.Equal(t, "partitions, whose lag is not known", len(describer.Parts), 0)
	testkit.Contains(t, fmt.Sprint(describer.Unreadable), `group "g"`, "coordinator")
}

// Before Kafka 2.8 a topic has no id that tells it from an earlier one of its name.
func TestMarksOfADeletedTopicWithNoIDHideNothing(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.MaxVersions(kversion.V2_7_0()), kfake.SeedTopics(1, "t"))
	store := func() {
		testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "dlq", Partitions: 1, DeadLettersOf: "t"}))
		testkit.Must(t, open(t, server.URL).Publish(t.Context(), "dlq", []broker.Message{testkit.Event("a", 0)}))
	}
	count := func() int64 {
		n, err := b.CountDeadLetters(t.Context(), "dlq")
		testkit.Must(t, err)
		return n
	}
	store()
	var letters []broker.Message
	hold, err := b.TakeDeadLetters(t.Context(), "dlq", func(m *broker.Message) error {
		letters = append(letters, *m)
		return nil
	})
	testkit.Must(t, err)
	_, err = hold.Replay(t.Context(), "g", "t", letters)
	testkit.Must(t, err, hold.Close())
	testkit.Equal(t, "dead letters after the replay", count(), 0)

	_, err = kadm.NewClient(newClient(t, server)).DeleteTopic(t.Context(), "dlq")
	testkit.Must(t, err)
	store()
	testkit.Equal(t, "dead letters in the new topic", count(), 1)
}
