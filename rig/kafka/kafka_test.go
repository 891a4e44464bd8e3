// These tests need Apache Kafka: rig/with-server kafka -- go test -C rig ./kafka
package kafka_test

import (
	"context"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/broker/kafka"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/manual"
	"github.com/weir/weir/rig/scenario"
)

func TestMain(m *testing.M) { harness.Main(m, "kafka", "kafka") }

func hosts() string { return strings.Trim(strings.TrimPrefix(harness.URL(), "kafka://"), "/") }

func openURL(t *testing.T, url string, opts ...kafka.Option) broker.Broker {
	b, err := kafka.Open(url, opts...)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, b.Close()) })
	return b
}

func open(t *testing.T) broker.Broker { return openURL(t, harness.URL()) }

func newClient(t *testing.T, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(strings.Split(hosts(), ",")...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(1e8),
	}, opts...)...)
	testkit.Must(t, err)
	t.Cleanup(client.Close)
	return client
}

func remove(t *testing.T, prefix string) {
	admin := kadm.NewClient(newClient(t))
	topics, err := admin.ListTopics(context.Background())
	testkit.Must(t, err)
	for name := range topics {
		if strings.HasPrefix(name, prefix) {
			_, err := admin.DeleteTopic(context.Background(), name)
			testkit.Must(t, err)
		}
	}
}

// A topic is one of a test's own. Its group has the same name.
type topic struct {
	t      *testing.T
	name   string
	broker broker.Broker
	client *kgo.Client
	admin  *kadm.Client
}

func newTopic(t *testing.T, partitions int32, configs ...string) *topic {
	tp := &topic{t: t, name: testkit.Name(), broker: open(t), client: newClient(t)}
	tp.admin = kadm.NewClient(tp.client)
	tp.create(tp.name, partitions, configs...)
	t.Cleanup(func() { remove(t, tp.name) })
	return tp
}

func (tp *topic) create(name string, partitions int32, configs ...string) {
	settings := map[string]*string{}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		settings[key] = &value
	}
	_, err := tp.admin.CreateTopic(tp.t.Context(), partitions, 1, settings, name)
	testkit.Must(tp.t, err)
	testkit.Wait(tp.t, "the topic", func() bool {
		ends, err := tp.admin.ListEndOffsets(tp.t.Context(), name)
		return err == nil && ends.Error() == nil && len(ends[name]) == int(partitions)
	})
}

// records returns events from..to-1 of a key.
func (tp *topic) records(partition int32, key string, from, to int) []*kgo.Record {
	var records []*kgo.Record
	for seq := from; seq < to; seq++ {
		m := testkit.Event(key, seq)
		records = append(records, &kgo.Record{Topic: tp.name, Partition: partition, Key: m.Key, Value: m.Value})
	}
	return records
}

func (tp *topic) produce(records ...*kgo.Record) {
	tp.t.Helper()
	testkit.Must(tp.t, tp.client.ProduceSync(tp.t.Context(), records...).FirstErr())
}

func (tp *topic) config(handler weir.Handler) weir.Config {
	return weir.Config{Broker: tp.broker, Topics: []string{tp.name}, Group: tp.name, Handler: handler}
}

func (tp *topic) committed(partition int32) int64 {
	commits, _ := tp.admin.FetchOffsets(tp.t.Context(), tp.name) // a group that is not there yet has none
	if commit, ok := commits.Lookup(tp.name, partition); ok {
		return commit.At
	}
	return -1
}

func (tp *topic) awaitCommit(partition int32, offset int64) {
	tp.t.Helper()
	testkit.Wait(tp.t, "a commit", func() bool { return tp.committed(partition) == offset })
}

var target = scenario.Target{
	Open:   open,
	Create: func(t *testing.T) string { return newTopic(t, 3).name },
	Foreign: func(t *testing.T, topic string, lines []string) {
		var input strings.Builder
		for _, line := range lines {
			input.WriteString(testkit.Parse([]byte(line)).Key + "\t" + line + "\n")
		}
		harness.Run(t, input.String(), "kcat", "-P", "-b", hosts(), "-t", topic, "-K", "\t", "-X", "enable.idempotence=true")
	},
}

func TestChaos(t *testing.T) { target.Chaos(t) }

func TestParking(t *testing.T) { target.Parking(t, 100_000, 10) }

func TestScreening(t *testing.T) { target.Screening(t) }

func TestTenants(t *testing.T) {
	onePartition := target
	onePartition.Create = func(t *testing.T) string { return newTopic(t, 1).name }
	onePartition.Tenants(t)
}

func TestSurvive(t *testing.T) {
	t.Parallel()
	target.Survive(t)
}

func TestLedger(t *testing.T) {
	t.Parallel()
	target.Ledger(t, 100_000)
}

func TestStandby(t *testing.T) {
	t.Parallel()
	target.Standby(t)
}

func TestDaemon(t *testing.T) {
	t.Parallel()
	target.Daemon(t)
}

func TestConformance(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, brokertest.Harness{Open: open, Remove: remove, FetchesByName: fetchesByName(t), Stated: harness.Stated(t, "Kafka")})
}

func TestLogins(t *testing.T) {
	t.Parallel()
	tls := harness.Own(t, "RIG_TLS")
	mtls := harness.Own(t, "RIG_MTLS")
	sasl := harness.Own(t, "RIG_SASL")
	ca := harness.CertParams(t, false)
	for name, url := range map[string]string{
		"TLS":           tls + "?" + ca,
		"mTLS":          mtls + "?" + harness.CertParams(t, true),
		"PLAIN":         "weir:rig-secret@" + sasl + "?sasl=plain&" + ca,
		"SCRAM-SHA-256": "weir:rig-secret@" + sasl + "?sasl=scram-sha-256&" + ca,
		"SCRAM-SHA-512": "weir:rig-secret@" + sasl + "?sasl=scram-sha-512&" + ca,
	} {
		tp := newTopic(t, 1)
		tp.produce(tp.records(0, "a", 0, 1)...)
		testkit.Equal(t, name, testkit.Names(testkit.Remaining(t, openURL(t, "kafka://"+url), tp.name, tp.name)), "a#0")
	}

	tp := newTopic(t, 1)
	for url, fix := range map[string]string{
		"weir:hunter2@" + sasl + "?sasl=plain&" + ca:         "check the user and password",
		"weir:hunter2@" + sasl + "?sasl=scram-sha-512&" + ca: "check the user and password",
		"weir:hunter2@" + tls + "?sasl=plain&" + ca:          "check the URL's sasl",
		tls + "?tls=true":               "cacertfile",
		mtls + "?" + ca:                 "certfile and keyfile",
		hosts() + "?session_timeout=2s": "session_timeout",
	} {
		cfg := tp.config(nil)
		cfg.Broker = openURL(t, "kafka://"+url)
		text := testkit.RunError(t, cfg).Error()
		testkit.Contains(t, text, fix)
		testkit.Equal(t, "the error has the password", strings.Contains(text, "hunter2"), false)
	}
}

func TestManual(t *testing.T) {
	t.Parallel()
	manual.Commands(t, target.Open(t))
}
