package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

// A policy returns why a new topic may not have a setting, or "".
type policy func(key string, value int64) string

func enforce(server *embedded.Kafka, refusal *kerr.Error, check policy) {
	server.ControlKey(kmsg.CreateTopics.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		topic := r.(*kmsg.CreateTopicsRequest).Topics[0]
		for _, config := range topic.Configs {
			value, _ := strconv.ParseInt(*config.Value, 10, 64) // the policies judge only numbers
			if reason := check(config.Name, value); reason != "" {
				resp := r.ResponseKind().(*kmsg.CreateTopicsResponse)
				resp.Topics = []kmsg.CreateTopicsResponseTopic{{Topic: topic.Topic, ErrorCode: refusal.Code, ErrorMessage: &reason}}
				return resp, nil, true
			}
		}
		return nil, nil, false
	})
}

func newClient(t *testing.T, server *embedded.Kafka, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(server.ListenAddrs()...))...)
	testkit.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

func settingOf(t *testing.T, server *embedded.Kafka, topic, key string) string {
	described, err := kadm.NewClient(newClient(t, server)).DescribeTopicConfigs(t.Context(), topic)
	testkit.Must(t, err, described[0].Err)
	for _, config := range described[0].Configs {
		if config.Key == key {
			return config.MaybeValue()
		}
	}
	return ""
}

// setUp does what weir setup does for topic t and group g.
func setUp(t *testing.T, b broker.Broker) error {
	plan, err := config(b, nil).Plan(1)
	testkit.Must(t, err)
	var errs []error
	_ = plan.Provide(t.Context(), func(_ *ops.Resource, err error) { errs = append(errs, err) }) // errs has more
	return errors.Join(errs...)
}

func TestRedpandaServerlessTakesWeirsTopics(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(1, "t"))
	enforce(server, kerr.InvalidConfig, func(key string, value int64) string {
		switch {
		case key == "segment.ms":
			return `cannot set "segment.ms"`
		case key == "retention.ms" && value >= 0 && value < 86_400_000:
			return fmt.Sprintf("retention.ms %d is too small, must be at least 24h", value)
		}
		return ""
	})
	testkit.Must(t, setUp(t, b))
	testkit.Equal(t, "retention of the heartbeats", settingOf(t, server, "g.weir.heartbeats", "retention.ms"), "86400000")
	testkit.Equal(t, "retention of the commands", settingOf(t, server, "g.weir.commands", "retention.ms"), "-1")
}

func TestMSKServerlessTakesWeirsTopics(t *testing.T) {
	t.Parallel()
	const maxMessage = 8 << 20
	server, b := start(t, kfake.NumBrokers(3))
	_, err := kadm.NewClient(newClient(t, server)).CreateTopic(t.Context(), 1, 3, map[string]*string{"max.message.bytes": new(fmt.Sprint(maxMessage))}, "t")
	testkit.Must(t, err)
	enforce(server, kerr.PolicyViolation, func(key string, value int64) string {
		if key == "segment.ms" || key == "min.insync.replicas" || key == "max.message.bytes" && value > maxMessage {
			return "not allowed"
		}
		return ""
	})
	testkit.Must(t, setUp(t, b))
	testkit.Equal(t, "largest dead letter", settingOf(t, server, "t.g.dlq", "max.message.bytes"), fmt.Sprint(maxMessage))
	testkit.Equal(t, "retention of dead letters", settingOf(t, server, "t.g.dlq", "retention.ms"), "-1")
}

func TestReasonOfARefusalIsPassedOn(t *testing.T) {
	t.Parallel()
	const reason = "ask the platform team for topics that never expire"
	server, b := start(t, kfake.SeedTopics(1, "t"))
	enforce(server, kerr.PolicyViolation, func(key string, value int64) string {
		if key == "retention.ms" && value < 0 {
			return reason
		}
		return ""
	})
	err := setUp(t, b)
	testkit.Contains(t, fmt.Sprint(err), reason, "t.g.dlq", "g.weir.commands")
	testkit.Equal(t, "it is taken for a missing permission", errors.Is(err, broker.ErrDenied), false)

	findings, err := b.Diagnose(t.Context(), ops.Target{Group: "g", Topics: []broker.Topic{{Name: "t", DeadLetter: "t.g.dlq"}}})
	testkit.Must(t, err)
	testkit.Contains(t, fmt.Sprint(findings), reason)

	// Commands that cannot exist hold no pause.
	testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", 0)}))
	m := testkit.Start(t, config(b, testkit.Succeed))
	testkit.Wait(t, "the message and the reason", func() bool { return m.Count(weir.OutcomeDone) == 1 && m.Log.Has(reason) })
	testkit.Equal(t, "the log blames a permission", m.Log.Has("permission is missing"), false)
}

// codecOf returns the compression with which a driver publishes.
func codecOf(t *testing.T, server *embedded.Kafka, b broker.Broker) uint8 {
	testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{{Value: []byte(strings.Repeat("a", 1000))}}))
	fetches := newClient(t, server, kgo.ConsumeTopics("t")).PollRecords(t.Context(), 1)
	testkit.Must(t, fetches.Err())
	return fetches.Records()[0].Attrs.CompressionType()
}

func TestClientOptionsChooseTheCompression(t *testing.T) {
	t.Parallel()
	server, _ := start(t, kfake.SeedTopics(1, "t"))
	b := open(t, server.URL, kafka.WithClientOptions(kgo.ProducerBatchCompression(kgo.GzipCompression())))
	testkit.Equal(t, "codec", codecOf(t, server, b), uint8(kgo.CodecGzip))
}

func TestLimitsOfEventHubsAreKept(t *testing.T) {
	t.Parallel()
	server, _ := start(t, kfake.SeedTopics(1, "t"))
	// Each connection goes to the embedded broker, whatever the name.
	b := open(t, "kafka://example.servicebus.windows.net:9093", kafka.WithSettings(kafka.Settings{CommitInterval: 10 * time.Millisecond}),
		kafka.WithDialer(func(ctx context.Context, network, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, server.ListenAddrs()[0])
		}))
	testkit.Equal(t, "codec", codecOf(t, server, b), uint8(kgo.CodecNone))

	var mu sync.Mutex
	var commits []time.Time
	refuseCommits(server, func(kmsg.OffsetCommitRequestTopicPartition) *kerr.Error {
		mu.Lock()
		defer mu.Unlock()
		commits = append(commits, time.Now())
		return nil
	})
	m := testkit.Start(t, config(b, testkit.Succeed))
	testkit.Wait(t, "some commits", func() bool {
		testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", 0)}))
		mu.Lock()
		defer mu.Unlock()
		return len(commits) >= 6
	})
	m.Stop()
	for i := 4; i < len(commits); i++ {
		if took := commits[i].Sub(commits[i-4]); took < time.Second {
			t.Errorf("5 commits came within %v", took)
		}
	}
}
