package kafka_test

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/embedded"
	"github.com/weir/weir/internal/verify/testkit"
)

const parked = "t.g.parked"

// preparedLog returns the parking log of a topic's only partition, with these records.
func preparedLog(t *testing.T, b broker.Broker, records ...string) broker.ParkingLog {
	log := new(sink).consume(t, b).await(t, 1)[0].info.Parking
	testkit.Must(t, log.Prepare(t.Context()))
	for _, data := range records {
		_, err := log.Append(t.Context(), []byte(data))
		testkit.Must(t, err)
	}
	return log
}

// lastOf returns the text of a log's last record, or "none".
func lastOf(t *testing.T, log broker.ParkingLog) string {
	t.Helper()
	last, err := log.Last(t.Context())
	testkit.Must(t, err)
	if last == nil {
		return "none"
	}
	return string(last.Data)
}

func asksAboutParked(r kmsg.Request) bool {
	return slices.ContainsFunc(r.(*kmsg.MetadataRequest).Topics, func(t kmsg.MetadataRequestTopic) bool { return t.Topic != nil && *t.Topic == parked })
}

// refuseMetadata answers a question about the parked topic with an error, on the nodes for which on is true.
func refuseMetadata(t *testing.T, server *embedded.Kafka, refusal *kerr.Error, on func(node int32) bool) {
	cluster, err := kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), newClient(t, server))
	testkit.Must(t, err)
	server.ControlKey(kmsg.Metadata.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		resp := r.ResponseKind().(*kmsg.MetadataResponse)
		resp.Brokers = cluster.Brokers
		resp.Topics = []kmsg.MetadataResponseTopic{{Topic: new(parked), ErrorCode: refusal.Code}}
		return resp, nil, asksAboutParked(r) && on(server.CurrentNode())
	})
}

func TestStaleMetadataHidesNoParkedRecord(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.NumBrokers(3), kfake.SeedTopics(1, "t"))
	log := preparedLog(t, b, "a")
	refuseMetadata(t, server, kerr.UnknownTopicOrPartition, func(node int32) bool { return node != 2 })
	for range 6 { // each node is asked first in its turn
		testkit.Equal(t, "the last record", lastOf(t, log), "a")
	}
}

func TestANewLeadersLowWatermarkHidesNoParkedRecord(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(1, "t"))
	log := preparedLog(t, b, "a", "b")
	// The leader finds nothing to fetch, and refuses to name its end, until it has been asked for that three times.
	var refusals atomic.Int64
	server.ControlKey(kmsg.ListOffsets.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		resp := r.ResponseKind().(*kmsg.ListOffsetsResponse)
		resp.Topics = []kmsg.ListOffsetsResponseTopic{{Topic: parked, Partitions: []kmsg.ListOffsetsResponseTopicPartition{{ErrorCode: kerr.OffsetNotAvailable.Code}}}}
		return resp, nil, r.(*kmsg.ListOffsetsRequest).Topics[0].Topic == parked && refusals.Add(-1) >= 0
	})
	server.ControlKey(kmsg.Fetch.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		server.KeepControl()
		return r.ResponseKind(), nil, r.(*kmsg.FetchRequest).MaxWaitMillis == 0 && refusals.Load() > 0
	})

	refusals.Store(3)
	testkit.Equal(t, "the last record", lastOf(t, log), "b")
	refusals.Store(3)
	records, err := log.Read(t.Context(), 1)
	testkit.Must(t, err)
	testkit.Equal(t, "records from the second on", len(records), 1)
}

func TestAnAppendFailsOnceAfterItsTopicWasDeleted(t *testing.T) {
	t.Parallel()
	for name, versions := range map[string]*kversion.Versions{"with topic ids": kversion.Stable(), "without": kversion.V2_7_0()} {
		for _, madeAgain := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", made again: ", madeAgain), func(t *testing.T) {
				t.Parallel()
				server, b := start(t, kfake.MaxVersions(versions), kfake.SeedTopics(1, "t"))
				log := preparedLog(t, b, "a", "b")
				_, err := kadm.NewClient(newClient(t, server)).DeleteTopic(t.Context(), parked)
				testkit.Must(t, err)
				if madeAgain {
					testkit.Must(t, log.Prepare(t.Context()))
				}
				if _, err = log.Append(t.Context(), []byte("c")); !errors.Is(err, broker.ErrNoDestination) {
					t.Fatalf("the append gives %v", err)
				}
				testkit.Must(t, log.Prepare(t.Context()))
				_, err = log.Append(t.Context(), []byte("d"))
				testkit.Must(t, err)
				testkit.Equal(t, "the last record", lastOf(t, log), "d")
			})
		}
	}
}

func TestTheParkedTopicGrowsWithItsSource(t *testing.T) {
	t.Parallel()
	_, b := start(t, kfake.SeedTopics(3, "t"), kfake.SeedTopics(1, parked))
	log := new(sink).consume(t, b).await(t, 3)[2].info.Parking
	testkit.Equal(t, "the last record of a partition that is missing", lastOf(t, log), "none")
	records, err := log.Read(t.Context(), 0)
	testkit.Must(t, err)
	testkit.Equal(t, "its records", len(records), 0)
	_, err = log.Append(t.Context(), []byte("a"))
	testkit.Equal(t, "an append finds it missing", errors.Is(err, broker.ErrNoDestination), true)

	testkit.Must(t, log.Prepare(t.Context()))
	_, err = log.Append(t.Context(), []byte("a"))
	testkit.Must(t, err)
	logs, err := b.ParkingLogs(t.Context(), "g", "t")
	testkit.Must(t, err)
	testkit.Equal(t, "the logs' last records", lastOf(t, logs[0])+" "+lastOf(t, logs[2]), "none a")
}

func TestClaimsThatStartTogetherShareTheirLookups(t *testing.T) {
	t.Parallel()
	const partitions = 300
	server, b := start(t, kfake.NumBrokers(3), kfake.SeedTopics(partitions, "t"))
	claims := new(sink).consume(t, b).await(t, partitions)
	var asked, requests atomic.Int64
	server.ControlKey(kmsg.Metadata.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		if asksAboutParked(r) {
			requests.Add(1)
			// The network is slow enough for all claims to ask meanwhile.
			server.SleepControl(func() {
				for asked.Load() < partitions {
					time.Sleep(time.Millisecond)
				}
			})
		}
		return nil, nil, false
	})
	var starting sync.WaitGroup
	for _, c := range claims {
		starting.Go(func() {
			asked.Add(1)
			if _, err := c.info.Parking.Last(t.Context()); !errors.Is(err, broker.ErrNoDestination) {
				t.Errorf("a log that does not exist gives %v", err)
			}
		})
	}
	starting.Wait()
	if n := requests.Load(); n > partitions/10 {
		t.Errorf("%d claims made %d requests", partitions, n)
	}
}

func TestAParkingLogWithoutPermissions(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(1, "t"))
	log := preparedLog(t, b, "a", "b")
	server.ControlKey(kmsg.DeleteRecords.Int16(), func(r kmsg.Request) (kmsg.Response, error, bool) {
		resp := r.ResponseKind().(*kmsg.DeleteRecordsResponse)
		refused := kmsg.DeleteRecordsResponseTopicPartition{ErrorCode: kerr.TopicAuthorizationFailed.Code}
		resp.Topics = []kmsg.DeleteRecordsResponseTopic{{Topic: parked, Partitions: []kmsg.DeleteRecordsResponseTopicPartition{refused}}}
		return resp, nil, true
	})
	testkit.Equal(t, "trimming is unsupported", errors.Is(log.Trim(t.Context(), 1), errors.ErrUnsupported), true)

	refuseMetadata(t, server, kerr.TopicAuthorizationFailed, func(int32) bool { return true })
	_, err := log.Last(t.Context())
	testkit.Equal(t, "Last is denied", errors.Is(err, broker.ErrDenied), true)
	testkit.Equal(t, "Prepare is denied", errors.Is(log.Prepare(t.Context()), broker.ErrDenied), true)
}

func TestALogThatIsTrimmedToItsEndIsEmpty(t *testing.T) {
	t.Parallel()
	_, b := start(t, kfake.SeedTopics(1, "t"))
	log := preparedLog(t, b, "a", "b")
	testkit.Must(t, log.Trim(t.Context(), -1))
	testkit.Equal(t, "the last record", lastOf(t, log), "b")
	testkit.Must(t, log.Trim(t.Context(), 2))
	testkit.Equal(t, "the last record", lastOf(t, log), "none")
}

func TestAParkedTopicWithOtherSettings(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(1, "t"))
	settings := map[string]*string{"retention.ms": new("3600000"), "cleanup.policy": new("compact,delete"), "max.message.bytes": new("100000")}
	_, err := kadm.NewClient(newClient(t, server)).CreateTopic(t.Context(), 1, 1, settings, parked)
	testkit.Must(t, err)
	testkit.Equal(t, "the retention", preparedLog(t, b).Retention(t.Context()), time.Hour)

	findings, err := b.Diagnose(t.Context(), ops.Target{Group: "g", Topics: []broker.Topic{{Name: "t", DeadLetter: "t.g.dlq"}}})
	testkit.Must(t, err)
	fix := "--topic " + parked + " --add-config "
	testkit.Contains(t, fmt.Sprint(findings), fix+"retention.ms=-1", fix+"cleanup.policy=delete", fix+"max.message.bytes=1048576")
}

func TestWeirsOwnParkedTopicKeepsRecordsForGood(t *testing.T) {
	t.Parallel()
	server, b := start(t, kfake.SeedTopics(1, "t"))
	enforce(server, kerr.PolicyViolation, func(key string, _ int64) string {
		if key == "segment.bytes" {
			return "not allowed"
		}
		return ""
	})
	testkit.Equal(t, "the retention", preparedLog(t, b).Retention(t.Context()), 0)
	testkit.Equal(t, "its setting", settingOf(t, server, parked, "retention.ms"), "-1")

	group, err := b.DescribeGroup(t.Context(), "g", nil)
	testkit.Must(t, err)
	testkit.Equal(t, "the group is on its source only", len(group.Parts) == 1 && group.Parts[0].Topic == "t", true)
}
