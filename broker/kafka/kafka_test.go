package kafka_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

// These tests use an embedded broker, which can be made to misbehave. The rig
// has those on Apache Kafka.

func start(t *testing.T, opts ...kfake.Opt) (*embedded.Kafka, *kafka.Broker) {
	server, err := embedded.Start(opts...)
	testkit.Must(t, err)
	t.Cleanup(server.Close)
	return server, open(t, server.URL)
}

func open(t *testing.T, url string, opts ...kafka.Option) *kafka.Broker {
	b, err := kafka.Open(url, opts...)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, b.Close()) })
	return b
}

func TestConformance(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, brokertest.Harness{Open: func(t *testing.T) broker.Broker {
		_, b := start(t, kfake.NumBrokers(3))
		return b
	}})
}

func config(b broker.Broker, handler weir.Handler) weir.Config {
	return weir.Config{Broker: b, Topics: []string{"t"}, Group: "g", Handler: handler, DrainTimeout: time.Millisecond}
}

// refuseCommits answers each commit of a partition with the error that refuse gives, if any.
func refuseCommits(server *embedded.Kafka, refuse func(kmsg.OffsetCommitRequestTopicPartition) *kerr.Error) {
	server.ControlKey(kmsg.OffsetCommit.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		req := r.(*kmsg.OffsetCommitRequest)
		topic := req.Topics[0]
		refusal := refuse(topic.Partitions[0])
		if refusal == nil {
			return nil, nil, false
		}
		resp := req.ResponseKind().(*kmsg.OffsetCommitResponse)
		resp.Topics = []kmsg.OffsetCommitResponseTopic{{
			Topic: topic.Topic, TopicID: topic.TopicID,
			Partitions: []kmsg.OffsetCommitResponseTopicPartition{{ErrorCode: refusal.Code}},
		}}
		return resp, nil, true
	})
}

func TestSmallMetadataLimitCostsNoCommit(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(1, "t"))
	var committed atomic.Int64
	refuseCommits(server, func(p kmsg.OffsetCommitRequestTopicPartition) *kerr.Error {
		if len(*p.Metadata) > 0 {
			return kerr.OffsetMetadataTooLarge
		}
		committed.Store(p.Offset)
		return nil
	})
	msgs, _ := testkit.Events(3, 1)
	testkit.Must(t, b.Publish(t.Context(), "t", msgs))
	m := testkit.Start(t, config(b, func(ctx context.Context, m *weir.Message) error {
		if m.Offset == 1 {
			return testkit.Hang(ctx, m)
		}
		return nil
	}))
	testkit.Wait(t, "a commit up to the stuck message", func() bool { return committed.Load() == 1 })
	m.Stop()
	testkit.Equal(t, "left", testkit.Names(testkit.Remaining(t, b, "t", "g")), "k1#0 k2#0")
}

// The client would keep its partitions when a join finds that it has expired.
func TestExpiredMemberGivesUpItsClaims(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(1, "t"))
	testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", 0)}))
	cfg := config(b, testkit.Hang)
	cfg.Timeout = time.Hour
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the handler", func() bool { return m.Sum().Running == 1 })

	var refused atomic.Bool
	server.ControlKey(kmsg.JoinGroup.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		refused.Store(true)
		resp := r.ResponseKind().(*kmsg.JoinGroupResponse)
		resp.ErrorCode = kerr.UnknownMemberID.Code
		return resp, nil, true
	})
	server.ControlKey(kmsg.Heartbeat.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		resp := r.ResponseKind().(*kmsg.HeartbeatResponse)
		resp.ErrorCode = kerr.RebalanceInProgress.Code
		return resp, nil, !refused.Load()
	})
	testkit.Wait(t, "the claim to be lost", func() bool { return m.Log.Has("the group had dropped this member") })
}

func TestOpenRefusesBadURLs(t *testing.T) {
	for url, want := range map[string]string{
		"localhost:9092":                          "must start with kafka://",
		"kafka://":                                "lacks a host",
		"kafka://a,,b":                            "lacks a host",
		"kafka://host:99999":                      "port from 1 to 65535",
		"kafka://user:hunter2":                    "HOST:PORT",
		"kafka://host/orders":                     "takes no path",
		"kafka://user:hunter2@host":               "no mechanism",
		"kafka://host?sasl=plain":                 "no user",
		"kafka://user:hunter2@host?sasl=gssapi":   "sasl=scram-sha-512",
		"kafka://user:hunter2/x@host?sasl=plain":  "percent-encoded",
		"kafka://user:hunter2%@host?sasl=plain":   "percent-encoded",
		"kafka://host?tsl=true":                   "unknown parameter",
		"kafka://host?session-timeout=10s":        `did you mean "session_timeout"`,
		"kafka://host?session_timeout=10":         "such as 30s",
		"kafka://host?cacertfile=/missing":        "no such file",
		"kafka://host?certfile=a":                 "certfile and keyfile go together",
		"kafka://host?tls=false&cacertfile=a.pem": "remove one",
	} {
		_, err := kafka.Open(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q and no password", url, err, want)
		}
	}
	for _, url := range []string{" KAFKA://a:1, b ", "kafka://[::1],[::1]:9/", "kafka://u:p%2F@a?sasl=SCRAM-SHA-512&tls=true"} {
		if _, err := kafka.Open(url); err != nil {
			t.Errorf("%s: %v", url, err)
		}
	}
}
