package rabbitmq_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A bareClaim is a Sink and the one claim that it takes. It wants no messages.
type bareClaim struct {
	broker.Sink
	broker.Claim
	log    broker.ParkingLog
	opened atomic.Bool
	lost   atomic.Bool
	end    func()
	ended  chan struct{}
}

func (c *bareClaim) Open(info broker.ClaimInfo, source broker.Source) broker.Claim {
	if !c.opened.Load() {
		c.log = info.Parking
	}
	source.Credit(broker.Credit{})
	c.opened.Store(true)
	return c
}

func (*bareClaim) Confirm(time.Time) {}
func (c *bareClaim) Lose(error)      { c.lost.Store(true) }

func (c *bareClaim) Revoke()                                   { c.end() }
func (c *bareClaim) Ended() <-chan struct{}                    { return c.ended }
func (*bareClaim) Backlog(int64)                               {}
func (*bareClaim) Waiting(string, error)                       {}
func (*bareClaim) PermissionMissing(broker.Use, string, error) {}
func (*bareClaim) EmptyPoll()                                  {}
func (*bareClaim) Rebalanced()                                 {}

// claimBare takes a claim on the queue through a driver, until the test ends.
func (q *queue) claimBare(b broker.Broker, ordered bool) *bareClaim {
	c := &bareClaim{ended: make(chan struct{})}
	c.end = sync.OnceFunc(func() { close(c.ended) })
	var consuming sync.WaitGroup
	q.t.Cleanup(consuming.Wait)
	consuming.Go(func() {
		err := b.Consume(q.t.Context(), broker.Subscription{
			Group: q.name, Member: testkit.Name(), Topics: []broker.Topic{{Name: q.name}}, Ordered: ordered, Logger: slog.New(slog.DiscardHandler),
			Share: func(string) (broker.Share, <-chan struct{}) { return broker.Share{Weight: 1, Turns: 1}, nil },
		}, c)
		if err != nil {
			q.t.Error(err)
		}
	})
	testkit.Wait(q.t, "a claim", c.opened.Load)
	return c
}

func (q *queue) parkingLogs() []ops.ParkingLog {
	q.t.Helper()
	logs, err := q.broker.(ops.ParkingStore).ParkingLogs(q.t.Context(), q.name, q.name)
	testkit.Must(q.t, err)
	return logs
}

func appendText(t *testing.T, log broker.ParkingLog, text string) int64 {
	t.Helper()
	position, err := log.Append(t.Context(), []byte(text))
	testkit.Must(t, err)
	return position
}

func lastText(t *testing.T, log broker.ParkingLog) string {
	t.Helper()
	last, err := log.Last(t.Context())
	testkit.Must(t, err)
	if last == nil {
		return ""
	}
	return string(last.Data)
}

func TestSentinelsAreNoRecords(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	declare(t, q.name+".weir.parked", amqp.Table{"x-queue-type": "stream"}) // with no message at all
	log := q.claimBare(q.broker, true).log
	testkit.Equal(t, "the last record of an empty stream", lastText(t, log), "")
	for round := range 3 {
		text := fmt.Sprint("record ", round)
		position := appendText(t, log, text)
		var tools sync.WaitGroup
		for range 4 {
			tool := q.parkingLogs()[0]
			tools.Go(func() {
				for range 4 {
					if last, err := tool.Last(t.Context()); err != nil || last == nil || string(last.Data) != text {
						t.Errorf("a tool finds %+v, want %q: %v", last, text, err)
					}
				}
			})
		}
		tools.Wait()
		records, err := log.Read(t.Context(), position)
		testkit.Must(t, err)
		testkit.Equal(t, "the record", string(records[len(records)-1].Data), text)
	}
	records, err := log.Read(t.Context(), 0)
	testkit.Must(t, err)
	testkit.Equal(t, "records", len(records), 3)
}

func TestALogThatWasMadeAgainIsNoticed(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	log := q.claimBare(q.broker, true).log
	testkit.Must(t, log.Prepare(t.Context()))
	for range 1000 {
		appendText(t, log, "old")
	}
	deleteQueues(t, log.Name())
	declare(t, log.Name(), amqp.Table{"x-queue-type": "stream"})
	testkit.Wait(t, "an append to fail", func() bool {
		_, err := log.Append(t.Context(), []byte("astray"))
		return errors.Is(err, broker.ErrNoDestination)
	})
	records, err := log.Read(t.Context(), appendText(t, log, "new"))
	testkit.Must(t, err)
	testkit.Equal(t, "the record", string(records[len(records)-1].Data), "new")
}

func TestAQueueInTheLogsPlaceIsNamed(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	declare(t, q.name+".weir.parked", kinds["quorum"])
	_, err := q.claimBare(q.broker, true).log.Last(t.Context())
	testkit.Contains(t, fmt.Sprint(err), q.name+".weir.parked", "not a stream")
}

func TestOnlyTheLocksHolderDropsALog(t *testing.T) {
	t.Parallel()
	for name, ordered := range map[string]bool{"ordered": true, "unordered": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := newQueue(t, kinds["quorum"])
			b, cut := harness.OpenCuttable(t, harness.URL())
			old := q.claimBare(b, ordered)
			drop := old.log.(broker.DroppableLog).Drop
			testkit.Must(t, old.log.Prepare(t.Context()))
			appendText(t, old.log, "first")
			testkit.Must(t, drop(t.Context()))
			_, err := old.log.Append(t.Context(), []byte("astray"))
			testkit.Equal(t, "the log is gone", errors.Is(err, broker.ErrNoDestination), true)

			testkit.Must(t, old.log.Prepare(t.Context()))
			testkit.Equal(t, "the last record of the new log", lastText(t, old.log), "")
			appendText(t, old.log, "second")
			cut()
			testkit.Wait(t, "the claim to be lost", old.lost.Load)
			briefly, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			testkit.Equal(t, "the lost claim is refused", drop(briefly) != nil, true)
			testkit.Equal(t, "the last record", lastText(t, q.parkingLogs()[0]), "second")
		})
	}
}

func TestALogIsNeitherMadeNorDroppedWithoutThePermission(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	plan, err := q.config(testkit.Succeed).Plan(1)
	testkit.Must(t, err, plan.Provide(t.Context(), func(*ops.Resource, error) {}))
	t.Cleanup(func() { deleteQueues(t, q.name+".weir.summaries") })
	log := q.claimBare(openURL(t, urlOfUser(t, "^$", ".*", ".*")), true).log
	testkit.Must(t, log.Prepare(t.Context()))
	appendText(t, log, "kept")
	testkit.Equal(t, "a drop is denied", errors.Is(log.(broker.DroppableLog).Drop(t.Context()), broker.ErrDenied), true)
	testkit.Equal(t, "the last record", lastText(t, log), "kept")

	deleteQueues(t, log.Name())
	testkit.Equal(t, "creating is denied", errors.Is(log.Prepare(t.Context()), broker.ErrDenied), true)
}

// Only consuming ends an alarm, and no handler starts before the log has been read.
func TestALogIsReadUnderAMemoryAlarm(t *testing.T) {
	q := newQueue(t, kinds["quorum"])
	log := q.claimBare(q.broker, true).log
	testkit.Must(t, log.Prepare(t.Context()))
	appendText(t, log, "before")
	harness.Control(t, "ctl", "set_vm_memory_high_watermark", "0")
	defer harness.Control(t, "ctl", "set_vm_memory_high_watermark", "0.6")
	testkit.Wait(t, "the alarm", func() bool {
		briefly, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		return q.broker.Publish(briefly, q.name, []broker.Message{testkit.Event("a", 0)}) != nil
	})
	for range 2 {
		testkit.Equal(t, "the last record", lastText(t, log), "before")
	}
	_, err := log.Append(t.Context(), []byte("during"))
	testkit.Contains(t, fmt.Sprint(err), "alarm")
}

func TestDoctorFindsAPolicyThatTruncatesTheLog(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	t.Cleanup(func() { deleteQueues(t, q.name+".weir.summaries") })
	harness.Control(t, "ctl", "set_policy", "--apply-to", "queues", q.name, "^"+q.name+`\.weir\.parked`, `{"max-age":"1D"}`)
	doctor := func(code int, text string) {
		testkit.Wait(t, text, func() bool {
			p := harness.Weir(t, "doctor", "--queue", q.name, "--management", harness.Own(t, "RIG_MANAGEMENT"))
			return p.Wait(t) == code && p.Log.Has(text)
		})
	}
	doctor(0, "its max-age may delete parked messages")
	plan, err := q.config(testkit.Succeed).Plan(1)
	testkit.Must(t, err, plan.Provide(t.Context(), func(*ops.Resource, error) {}))
	doctor(1, "deletes parked messages at its max-age")
	harness.Control(t, append([]string{"ctl"}, plan.Shield(plan.Resources)[0][1:]...)...)
	doctor(0, "deletes no message for its age")
}
