package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A flood has, in each partition, more messages of a failing key than a member's buffer takes, with healthy ones between them.
type flood struct {
	*topic
	recorder  *history.Recorder
	mended    atomic.Bool
	published map[string]int
	healthy   int
}

const (
	floodRounds = 100
	badPerRound = 30
)

func newFlood(t *testing.T) *flood {
	return &flood{topic: newTopic(t, 1), recorder: history.NewRecorder(), published: map[string]int{}}
}

func (f *flood) parkedTopic() string { return f.name + "." + f.name + ".parked" }

// fill publishes a partition's next messages.
func (f *flood) fill(partition int32) {
	bad := fmt.Sprint("bad", partition)
	good := fmt.Sprint("good", partition)
	var records []*kgo.Record
	for range floodRounds {
		records = append(records, f.records(partition, bad, f.published[bad], f.published[bad]+badPerRound)...)
		records = append(records, f.records(partition, good, f.published[good], f.published[good]+1)...)
		f.published[bad] += badPerRound
		f.published[good]++
	}
	f.produce(records...)
	f.healthy += floodRounds
}

func (f *flood) memberConfig() weir.Config {
	cfg := f.config(testkit.Record(f.recorder, func(_ context.Context, m *weir.Message) error {
		if strings.HasPrefix(string(m.Key), "bad") && !f.mended.Load() {
			return errors.New("no")
		}
		return nil
	}))
	cfg.Prefetch = 100
	cfg.Attempts = 100_000
	cfg.Backoff = 10 * time.Millisecond
	cfg.MaxBackoff = 50 * time.Millisecond
	return cfg
}

func (f *flood) logs() []ops.ParkingLog {
	logs, err := f.broker.(ops.ParkingStore).ParkingLogs(f.t.Context(), f.name, f.name)
	testkit.Must(f.t, err)
	return logs
}

func (f *flood) parkedMessages() (n int) {
	for _, log := range f.logs() {
		count, err := parking.Totals(f.t.Context(), log)
		testkit.Must(f.t, err)
		n += int(count.Messages)
	}
	return n
}

// awaitStandstill waits until a member's buffer is full, and its bad key has gone on failing since.
func (f *flood) awaitStandstill(m *testkit.Member) {
	testkit.Wait(f.t, "a full buffer", func() bool { return m.Sum().Buffered >= 100 })
	attempts := len(f.recorder.Attempts())
	testkit.Wait(f.t, "more attempts", func() bool { return len(f.recorder.Attempts()) > attempts+floodRounds })
	testkit.Equal(f.t, "some healthy messages wait", f.recorder.Done() < f.healthy, true)
	testkit.Equal(f.t, "parked messages", f.parkedMessages(), 0)
}

func (f *flood) awaitHealthy() {
	f.t.Helper()
	testkit.Wait(f.t, "the healthy messages", func() bool { return f.recorder.Done() == f.healthy })
}

// mend lets the bad keys succeed, and checks that all messages have then run once, in order.
func (f *flood) mend() {
	f.t.Helper()
	f.mended.Store(true)
	testkit.Wait(f.t, "all messages", func() bool { return f.recorder.Done() == f.healthy*(1+badPerRound) })
	h := history.History{Published: f.published, Attempts: f.recorder.Attempts()}
	testkit.Must(f.t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

func TestAMemberThatMayNotParkSaysSoAndLosesNothing(t *testing.T) {
	t.Parallel()
	f := newFlood(t)
	f.fill(0)
	user, url := locked.User(t)
	locked.Close(t, f.name)
	grant(t, locked.ReadOnly(user, f.name))
	cfg := f.memberConfig()
	cfg.Broker = openURL(t, url)
	m := testkit.Start(t, cfg)
	parked := f.parkedTopic()
	testkit.Wait(t, "the warning", func() bool { return m.Log.Has("permission is missing for parking") })
	testkit.Contains(t, m.Log.String(), "Read and Write and Delete on topic "+parked)
	f.awaitStandstill(m)
	m.Stop()
	testkit.Equal(t, "the position", f.committed(0), 0)

	// Without Delete it parks all the same.
	f.create(parked, 1, "retention.ms=-1")
	createACLs(t, kadm.NewACLs().Topics(parked).ResourcePatternType(kadm.ACLPatternLiteral).Allow("User:"+user).Operations(kadm.OpRead, kadm.OpWrite))
	m = testkit.Start(t, cfg)
	f.awaitHealthy()
	testkit.Equal(t, "it still warns", m.Log.Has("permission is missing for parking"), false)
	f.mend()
}

func TestNothingIsParkedBesideAForeignConsumer(t *testing.T) {
	t.Parallel()
	f := newFlood(t)
	m := testkit.Start(t, f.memberConfig())
	testkit.Wait(t, "the claim", func() bool { return len(m.Stats().Claims) == 1 })
	// The sticky assignor leaves the only partition with weir.
	joined := make(chan struct{}, 1)
	other := newClient(t, kgo.ConsumerGroup(f.name), kgo.ConsumeTopics(f.name), kgo.DisableAutoCommit(),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { pause.Nudge(joined) }))
	testkit.Wait(t, "the other consumer to join", func() bool { return len(joined) > 0 })
	testkit.Wait(t, "weir to notice", func() bool { return m.Log.Has("knows nothing of parked keys") })
	f.fill(0)
	f.awaitStandstill(m)

	other.Close()
	f.awaitHealthy()
	testkit.Equal(t, "messages are parked", f.parkedMessages() > 0, true)
	f.mend()
}

func TestANewPartitionIsParkedToo(t *testing.T) {
	t.Parallel()
	f := newFlood(t)
	f.fill(0)
	testkit.Start(t, f.memberConfig())
	f.awaitHealthy()

	grown, err := f.admin.UpdatePartitions(t.Context(), 2, f.name)
	testkit.Must(t, err, grown.Error())
	testkit.Wait(t, "the new partition", func() bool {
		f.client.ForceMetadataRefresh()
		ends, _ := f.admin.ListEndOffsets(t.Context(), f.name) // it is asked again
		return len(ends[f.name]) == 2 && ends.Error() == nil
	})
	f.client = newClient(t)
	f.fill(1)
	f.awaitHealthy()
	testkit.Equal(t, "parking logs", len(f.logs()), 2)
	f.mend()
}

// setLargestRecord changes the parked topic's max.message.bytes.
func (f *flood) setLargestRecord(bytes string) {
	altered, err := f.admin.AlterTopicConfigs(f.t.Context(), []kadm.AlterConfig{{Name: "max.message.bytes", Value: &bytes}}, f.parkedTopic())
	testkit.Must(f.t, err)
	testkit.Must(f.t, altered[0].Err)
}

func TestAParkedTopicThatRefusesWritesLosesNothing(t *testing.T) {
	t.Parallel()
	f := newFlood(t)
	f.create(f.parkedTopic(), 1, "retention.ms=-1", "max.message.bytes=1")
	f.fill(0)
	m := testkit.Start(t, f.memberConfig())
	testkit.Wait(t, "the report", func() bool { return m.Log.Has("cannot write to the parking log") })
	testkit.Contains(t, m.Log.String(), "max.message.bytes")
	f.awaitStandstill(m)
	testkit.Equal(t, "the position", f.committed(0), 0)

	f.setLargestRecord("1048576")
	f.awaitHealthy()
	f.mend()
}

func TestADeletedParkedTopicHoldsItsKeysAndIsReported(t *testing.T) {
	t.Parallel()
	f := newFlood(t)
	f.fill(0)
	m := testkit.Start(t, f.memberConfig())
	f.awaitHealthy()
	lost := f.published["bad0"]
	f.awaitCommit(0, int64(lost+f.healthy))
	_, err := f.admin.DeleteTopic(t.Context(), f.parkedTopic())
	testkit.Must(t, err)
	testkit.Wait(t, "the topic to go", func() bool {
		ends, err := f.admin.ListEndOffsets(t.Context(), f.parkedTopic())
		return err == nil && ends.Error() != nil
	})

	f.fill(0)
	testkit.Wait(t, "the report", func() bool { return m.Log.Has("the parking log has been deleted") })
	f.awaitHealthy()

	// What had not been parked is in the new topic, behind the key's lost messages.
	f.awaitCommit(0, int64(f.published["bad0"]+f.healthy))
	testkit.Equal(t, "parked messages, with those that are lost", f.parkedMessages(), f.published["bad0"])
	h := history.History{Attempts: f.recorder.Attempts()}
	testkit.Must(t, h.KeyOrder())
}

func TestAReplayRunsBeforeTheUnstartedMessagesOfItsKey(t *testing.T) {
	t.Parallel()
	const created, paid, shipped = 0, 1, 2
	tp := newTopic(t, 1)
	tp.produce(tp.records(0, "order", created, shipped+1)...)
	var mended atomic.Bool
	service := harness.Serve(t, func(_ context.Context, m history.Message) int {
		if m.Seq == paid && !mended.Load() {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	member := target.Run(t, tp.name, "--http", service.URL, "--attempts", "100000", "--max-backoff", "250ms")
	run := func(command string) bool {
		return harness.Weir(t, append(strings.Fields(command), "--group", tp.name)...).Wait(t) == 0
	}
	testkit.Wait(t, "a failure", func() bool { return len(service.Attempts()) > 1 })
	testkit.Equal(t, "pause succeeds", run("pause"), true)
	testkit.Wait(t, "the message to be skipped", func() bool { return run("skip --yes") })
	member.Await(t, "dead letter stored")
	mended.Store(true)
	testkit.Equal(t, "replay succeeds", run("dlq replay --yes"), true)
	testkit.Equal(t, "resume succeeds", run("resume"), true)

	testkit.Wait(t, "all three", func() bool { return service.Done() == 3 })
	var order []int
	for _, a := range service.Attempts() {
		if a.OK {
			order = append(order, a.Seq)
		}
	}
	if !slices.Equal(order, []int{created, paid, shipped}) {
		t.Errorf("the messages succeeded in the order %v", order)
	}
}
