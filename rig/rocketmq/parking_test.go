package rocketmq_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// A logTap is a driver whose parking logs go to a test, and not to its Consumer.
type logTap struct {
	broker.Broker
	broker.Sink
	claims chan broker.ClaimInfo
}

func (l *logTap) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	l.Sink = sink
	return l.Broker.Consume(ctx, sub, l)
}

func (l *logTap) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	l.claims <- info
	info.Parking = nil
	return l.Sink.Open(info, source)
}

// parkingLogOf starts a member, and returns its log of one partition.
func parkingLogOf(tp *scenario.Topic, partition int32) broker.ParkingLog {
	tap := &logTap{Broker: tp.Broker, claims: make(chan broker.ClaimInfo, 100)}
	cfg := tp.Config(testkit.Succeed)
	cfg.Broker = tap
	testkit.Start(tp.T, cfg)
	for {
		if info := <-tap.claims; info.Partition == partition {
			return info.Parking
		}
	}
}

func mustAppend(t *testing.T, log broker.ParkingLog, data string) {
	t.Helper()
	_, err := log.Append(t.Context(), []byte(data))
	testkit.Must(t, err)
	last, err := log.Last(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, "the last record", string(last.Data), data)
}

func expectMissing(t *testing.T, log broker.ParkingLog) {
	t.Helper()
	if _, err := log.Append(t.Context(), []byte("x")); !errors.Is(err, broker.ErrNoDestination) {
		t.Fatalf("the append gives %v", err)
	}
}

func TestAnAppendFailsOnceAfterItsTopicWasDeleted(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	log := parkingLogOf(tp, 0)
	expectMissing(t, log)
	for _, madeAgain := range []bool{false, true} {
		testkit.Must(t, log.Prepare(t.Context()))
		mustAppend(t, log, "a")
		mustAppend(t, log, "b")
		// RocketMQ 5 with its timer wheel off deletes a topic, and then answers with an error.
		_ = tp.Broker.(ops.Remover).Remove(t.Context(), log.Name(), testkit.Name())
		if madeAgain {
			testkit.Must(t, log.Prepare(t.Context()))
		}
		expectMissing(t, log)
	}
	mustAppend(t, log, "c")
}

func TestTheParkedTopicGrowsWithItsSource(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 3)
	testkit.Must(t, tp.Broker.Ensure(t.Context(), broker.Destination{Name: tp.Name + "-" + tp.Name + "-parked", Partitions: 1}))
	log := parkingLogOf(tp, 2)
	last, err := log.Last(t.Context())
	testkit.Must(t, err)
	testkit.Equal(t, "the last record of a queue that is missing", last, nil)
	expectMissing(t, log)

	testkit.Must(t, log.Prepare(t.Context()))
	mustAppend(t, log, "a")
	testkit.Equal(t, "the retention", log.Retention(t.Context()), 72*time.Hour)
	logs, err := tp.Broker.(ops.ParkingStore).ParkingLogs(t.Context(), tp.Name, tp.Name)
	testkit.Must(t, err)
	testkit.Equal(t, "a tool finds that log", len(logs) == 1 && logs[0].Partition == 2, true)
	group, err := tp.Broker.(ops.GroupDescriber).DescribeGroup(t.Context(), tp.Name, nil)
	testkit.Must(t, err)
	testkit.Equal(t, "the group's partitions", len(group.Parts), 3)
}

func TestAParkedTopicThatMayNotBeUsedIsDenied(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	log := parkingLogOf(tp, 0)
	harness.Control(t, "admin", "updateTopic", "-b", "127.0.0.1:10911", "-t", log.Name(), "-r", "1", "-w", "1", "-p", "2")
	_, err := log.Last(t.Context())
	testkit.Equal(t, "Last is denied", errors.Is(err, broker.ErrDenied), true)
	testkit.Equal(t, "Prepare is denied", errors.Is(log.Prepare(t.Context()), broker.ErrDenied), true)
}
