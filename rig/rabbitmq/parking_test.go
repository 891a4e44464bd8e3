package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

const (
	badKey = "bad"

	// smallPrefetch is soon filled by the bad key, so the other keys go on only if that is parked.
	smallPrefetch = 16
)

// A mix is the traffic of a queue on which the bad key fails, until its handler is mended.
type mix struct {
	*queue
	*history.Recorder
	published map[string]int
	mended    atomic.Bool
}

func newMix(q *queue) *mix {
	return &mix{queue: q, Recorder: history.NewRecorder(), published: map[string]int{}}
}

// publishRounds publishes rounds of one bad message and a message of each of four healthy keys.
func (x *mix) publishRounds(rounds int) {
	var msgs []broker.Message
	for range rounds {
		for _, key := range []string{"a", "b", badKey, "c", "d"} {
			msgs = append(msgs, testkit.Event(key, x.published[key]))
			x.published[key]++
		}
	}
	x.publish(msgs...)
}

func (x *mix) bad() int     { return x.published[badKey] }
func (x *mix) healthy() int { return 4 * x.bad() }

func (x *mix) fails(m history.Message) bool { return m.Key == badKey && !x.mended.Load() }

func (x *mix) handle(_ context.Context, m *weir.Message) error {
	if x.fails(testkit.Parse(m.Value)) {
		return errors.New("no")
	}
	return nil
}

// memberConfig returns the Config of a member that never gives a message up.
func (x *mix) memberConfig() weir.Config {
	cfg := x.config(testkit.Record(x.Recorder, x.handle))
	cfg.Prefetch = smallPrefetch
	cfg.Attempts = 100_000
	cfg.MaxBackoff = 2 * time.Second
	return cfg
}

// awaitParked waits until the healthy messages are done, and a member has parked so many.
func (x *mix) awaitParked(m *testkit.Member, messages int) {
	x.t.Helper()
	testkit.Wait(x.t, "the healthy messages", func() bool { return x.Done() == x.healthy() })
	testkit.Wait(x.t, fmt.Sprint(messages, " parked messages"), func() bool { return x.storedMessages() == messages && parkedBy(m) == messages })
}

// finish starts a member with a mended handler, and returns the history once that has finished all and stopped.
func (x *mix) finish(cfg weir.Config) *history.History {
	x.t.Helper()
	x.mended.Store(true)
	m := testkit.Start(x.t, cfg)
	testkit.Wait(x.t, "every message", func() bool { return x.Done() == x.bad()+x.healthy() })
	m.Stop()
	testkit.Equal(x.t, "messages that are still parked", x.storedMessages(), 0)
	return &history.History{Published: x.published, Attempts: x.Attempts()}
}

// parkedBy counts the messages that a member says it has parked.
func parkedBy(m *testkit.Member) (messages int) {
	for _, c := range m.Stats().Claims {
		messages += int(c.ParkedMessages)
	}
	return messages
}

// storedMessages counts the unfinished messages in the queue's parking logs.
func (q *queue) storedMessages() (messages int) {
	q.t.Helper()
	for _, log := range q.parkingLogs() {
		count, err := parking.Totals(q.t.Context(), log)
		testkit.Must(q.t, err)
		messages += int(count.Messages)
	}
	return messages
}

func TestAParkedKeyRunsInOrderAfterARestart(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		x := newMix(newQueue(t, args))
		x.publishRounds(100)
		m := testkit.Start(t, x.memberConfig())
		x.awaitParked(m, x.bad())
		m.Stop()

		x.publishRounds(10) // these are still in the queue when the parked ones run
		h := x.finish(x.memberConfig())
		testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
		testkit.Equal(t, "left", len(x.remaining("")), 0)
	})
}

func TestAParkedKeyOfAShardRunsInOrderAfterARestart(t *testing.T) {
	t.Parallel()
	x := newMix(nameQueue(t))
	sharded := laidOut(t, x.name, rabbitmq.Declaration{Shards: 2, ShardHeader: "weir-key"}, nil)
	cfg := x.memberConfig()
	cfg.Broker = sharded.Broker
	cfg.Key = sharded.Key
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "both shards", func() bool { return len(m.Stats().Claims) == 2 })
	x.publishRounds(100)
	x.awaitParked(m, x.bad())
	m.Stop()

	x.publishRounds(10)
	h := x.finish(cfg)
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

func TestParkedMessagesOfAnUnorderedQueueRunAfterARestart(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		x := newMix(newQueue(t, args))
		x.publishRounds(3 * smallPrefetch)
		cfg := x.memberConfig()
		cfg.Key = nil
		m := testkit.Start(t, cfg)
		testkit.Wait(t, "the healthy messages", func() bool { return x.Done() == x.healthy() })
		m.Stop()
		testkit.Equal(t, "all but one prefetch are parked", x.storedMessages() >= x.bad()-smallPrefetch, true)

		h := x.finish(cfg)
		testkit.Must(t, h.NoLoss(), h.NoRepeats())
		testkit.Equal(t, "left", len(x.remaining("")), 0)
	})
}

func TestADeadMembersLogIsAdopted(t *testing.T) {
	t.Parallel()
	x := newMix(newQueue(t, kinds["quorum"]))
	service := harness.Serve(t, func(_ context.Context, m history.Message) int {
		if x.fails(m) {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	start := func(name string) *harness.Process {
		p := harness.Weir(t, "run", "--queue", x.name, "--http", service.URL+name, "--prefetch", fmt.Sprint(smallPrefetch), "--attempts", "100000", "--max-backoff", "2s")
		p.Await(t, "msg=ready")
		return p
	}

	x.publishRounds(3 * smallPrefetch)
	dead := start("dead")
	testkit.Wait(t, "the healthy messages", func() bool { return service.Done() == x.healthy() })
	survivor := start("survivor")
	dead.Kill()
	x.mended.Store(true)

	survivor.Await(t, "finishing the parked messages of a member that has left")
	testkit.Wait(t, "every message", func() bool { return service.Done() == x.bad()+x.healthy() })
	testkit.Wait(t, "the adopter to let go", func() bool { return consumersOf(t, x.name+".weir.lock.v2.1") == 0 })
	testkit.Equal(t, "messages that are still parked", x.storedMessages(), 0)
	testkit.Equal(t, "adoptions", survivor.Log.Count("finishing the parked messages"), 1)
}

func consumersOf(t *testing.T, queue string) (consumers int) {
	onChannel(t, func(ch *amqp.Channel) error {
		found, err := ch.QueueDeclarePassive(queue, false, false, false, false, nil)
		consumers = found.Consumers
		return err
	})
	return consumers
}

// Each user may do all but one of the things that parking needs.
func TestAMemberThatMayNotParkKeepsTheKeyInTheQueue(t *testing.T) {
	t.Parallel()
	const allButTheLog = `^(?!.*\.weir\.parked)`
	for name, rights := range map[string][]string{
		"create": {allButTheLog, ".*", ".*"},
		"read":   {".*", ".*", allButTheLog},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			x := newMix(newQueue(t, kinds["quorum"]))
			x.publishRounds(2 * smallPrefetch)
			cfg := x.memberConfig()
			cfg.Broker = openURL(t, urlOfUser(t, rights...))
			m := testkit.Start(t, cfg)
			testkit.Wait(t, "the member to say so", func() bool { return m.Log.Has("a permission is missing for parking") })
			testkit.Equal(t, "it is ready", m.Ready(), nil)
			testkit.Equal(t, "parked messages", parkedBy(m), 0)
			testkit.Equal(t, "healthy messages wait behind the bad key", x.Done() < x.healthy(), true)

			x.mended.Store(true)
			testkit.Wait(t, "every message", func() bool { return x.Done() == x.bad()+x.healthy() })
			m.Stop()
			h := history.History{Published: x.published, Attempts: x.Attempts()}
			testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoRepeats())
			testkit.Equal(t, "lines about it", m.Log.Count("a permission is missing for parking"), 1)
		})
	}
}

// The member may not make the stream again, so each write fails from then on.
func TestADeletedLogLosesNothingThatWasUnsettled(t *testing.T) {
	t.Parallel()
	x := newMix(newQueue(t, kinds["quorum"]))
	declare(t, x.name+".weir.parked", amqp.Table{"x-queue-type": "stream"})
	x.publishRounds(40)
	cfg := x.memberConfig()
	cfg.Broker = openURL(t, urlOfUser(t, `^(?!.*\.weir\.parked)`, ".*", ".*"))
	m := testkit.Start(t, cfg)
	x.awaitParked(m, x.bad())
	settled := x.bad()

	deleteQueues(t, x.name+".weir.parked")
	x.publishRounds(5)
	testkit.Wait(t, "the healthy messages", func() bool { return x.Done() == x.healthy() })
	testkit.Wait(t, "the report", func() bool { return m.Log.Has("a permission is missing for parking") })
	testkit.Contains(t, fmt.Sprint(m.Stats().Claims[0].ParkingError), x.name+".weir.parked")
	m.Stop()

	var unsettled []string
	for seq := settled; seq < x.bad(); seq++ {
		unsettled = append(unsettled, history.Message{Key: badKey, Seq: seq}.String())
	}
	testkit.Equal(t, "left", testkit.Names(x.remaining("")), strings.Join(unsettled, " "))
}

func TestAKeyWhoseLogWasDeletedIsHeld(t *testing.T) {
	t.Parallel()
	x := newMix(newQueue(t, kinds["quorum"]))
	x.publishRounds(40)
	m := testkit.Start(t, x.memberConfig())
	x.awaitParked(m, x.bad())
	lost := x.bad()

	deleteQueues(t, x.name+".weir.parked")
	x.publishRounds(40)
	testkit.Wait(t, "the report", func() bool { return m.Log.Has("the parking log has been deleted") })
	x.awaitParked(m, x.bad())
	m.Stop()

	x.mended.Store(true)
	m = testkit.Start(t, x.memberConfig())
	testkit.Wait(t, "the key to be held", func() bool { return len(m.Stats().Claims) == 1 && m.Stats().Claims[0].Held == 1 })
	testkit.Equal(t, "a later message has run", x.Succeeded(history.Message{Key: badKey, Seq: lost}), false)
}

// Not parallel: the alarm stops every publisher.
func TestALogThatRefusesWritesLosesNothing(t *testing.T) {
	harness.Own(t, "RIG_CONTROL")
	x := newMix(newQueue(t, kinds["quorum"]))
	x.publishRounds(2 * smallPrefetch)
	m := testkit.Start(t, x.memberConfig())
	x.awaitParked(m, x.bad())
	m.Stop()
	parked := x.bad()

	x.publishRounds(2 * smallPrefetch)
	harness.Control(t, "ctl", "set_vm_memory_high_watermark", "0")
	calm := sync.OnceFunc(func() { harness.Control(t, "ctl", "set_vm_memory_high_watermark", "0.6") })
	defer calm()
	cfg := x.memberConfig()
	cfg.Broker = open(t) // the alarm blocks the connection on which it publishes
	m = testkit.Start(t, cfg)
	testkit.Wait(t, "the report", func() bool { return m.Log.Has("cannot write to the parking log") })
	testkit.Equal(t, "stored messages", x.storedMessages(), parked)

	calm()
	x.awaitParked(m, x.bad())
	m.Stop()
	h := x.finish(x.memberConfig())
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoRepeats())
}

func TestAParkedMessageKeepsItsTypesAndProperties(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	stamp := time.Unix(1_700_000_000, 0)
	headers := amqp.Table{
		"int": int32(-7), "short": int16(3), "bytes": []byte{0, 255}, "when": stamp, "price": amqp.Decimal{Scale: 2, Value: 1999},
		"nothing": nil, "text": "7", "table": amqp.Table{"list": []any{true, 1.5}},
	}
	onChannel(t, func(ch *amqp.Channel) error {
		return ch.Publish("", q.name, false, false, amqp.Publishing{
			Headers: headers, Body: testkit.Event("a", 0).Value, ContentType: "text/x", Priority: 3,
			CorrelationId: "c", MessageId: "m", Timestamp: stamp, Expiration: "600000",
		})
	})
	q.publish(testkit.Event("b", 0))

	// A stop parks a key that has used attempts while others succeed.
	var inbox testkit.Inbox
	cfg := q.config(func(ctx context.Context, m *weir.Message) error {
		if string(m.Key) == "b" {
			return nil
		}
		return errors.Join(inbox.Handle(ctx, m), errors.New("no"))
	})
	cfg.Attempts = 100_000
	m := testkit.Start(t, cfg)
	inbox.Await(t, 2)
	q.publish(testkit.Event("b", 1))
	testkit.Wait(t, "the healthy messages", func() bool { return m.Count(weir.OutcomeDone) == 2 })
	m.Stop()
	testkit.Equal(t, "parked messages", q.storedMessages(), 1)
	before := len(inbox.Messages())

	m = testkit.Start(t, q.config(func(ctx context.Context, m *weir.Message) error {
		return errors.Join(inbox.Handle(ctx, m), reject(ctx, m))
	}))
	seen := inbox.Await(t, before+1)
	describe := func(m *weir.Message) string {
		return fmt.Sprintf("%s %s %s %v %#v %q", m.ID, m.Key, m.Value, m.Time, m.Headers, m.Properties)
	}
	if got, want := describe(seen[before]), describe(seen[0]); got != want {
		t.Errorf("the message is\n%s\nand was\n%s", got, want)
	}

	testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == 1 })
	onChannel(t, func(ch *amqp.Channel) error {
		d, _, err := ch.Get(q.name+".dlq", true)
		for name, want := range headers {
			if got := d.Headers[name]; !reflect.DeepEqual(got, want) {
				t.Errorf("the dead letter's header %s is %#v, want %#v", name, got, want)
			}
		}
		return err
	})
}
