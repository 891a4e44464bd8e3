package rabbitmq_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A quorum queue with default settings deletes a message at its 21st return.
func TestRestartsStayUnderTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"key", "none"} {
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			msgs, published := testkit.Events(10, 30)
			q := newQueue(t, kinds["quorum"], msgs...)
			flow := make(chan struct{})
			service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
				select {
				case <-flow:
				case <-ctx.Done():
				}
				return http.StatusOK
			})
			start := func() *harness.Process {
				before := len(service.Attempts())
				p := harness.Weir(t, "run", "--queue", q.name, "--key", "json:key", "--order", order, "--concurrency", "8",
					"--http", service.URL, "--drain-timeout", "10ms")
				testkit.Wait(t, "the handlers", func() bool { return len(service.Attempts()) >= before+8 })
				return p
			}
			start().Kill()
			for range 24 {
				start().Stop(t)
			}
			close(flow)
			start()
			testkit.Wait(t, "every message", func() bool { return service.Done() == len(msgs) })
			h := history.History{Published: published, Attempts: service.Attempts()}
			if testkit.Must(t, h.NoLoss()); order == "key" {
				testkit.Must(t, h.KeyOrder())
			}
			testkit.Equal(t, "dead letters", len(q.remaining(".dlq")), 0)
		})
	}
}

func TestShelvedMessageLooksAsItDid(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	onChannel(t, func(ch *amqp.Channel) error {
		return errors.Join(ch.QueueBind(q.name, q.name+".paid", "amq.topic", false, nil), ch.Publish("amq.topic", q.name+".paid", false, false, amqp.Publishing{
			Headers: amqp.Table{"n": int32(7), "CC": []any{"nowhere"}}, Priority: 2, Expiration: "600000", UserId: "guest", MessageId: "m", Body: []byte("body"),
		}))
	})
	describe := func(m *weir.Message) string {
		text := fmt.Sprintf("%s %s %s %s", m.Topic, m.ID, m.Key, m.Value)
		for _, h := range append(m.Headers, m.Properties...) {
			if !strings.Contains(h.Name, "deliver") {
				text += fmt.Sprintf(" %s=%s(%v)", h.Name, h.Value, h.Typed != nil)
			}
		}
		return text
	}

	var inbox testkit.Inbox
	cfg := q.config(func(ctx context.Context, m *weir.Message) error {
		return errors.Join(inbox.Handle(ctx, m), weir.Postpone(time.Hour))
	})
	cfg.Key = weir.RoutingKeyField
	cfg.NoParking = true // so each stop returns the message
	var logs string
	for i := range 5 {
		m := testkit.Start(t, cfg)
		seen := inbox.Await(t, i+1)
		m.Stop()
		logs += m.Log.String()
		testkit.Equal(t, "the message", describe(seen[i]), describe(seen[0]))
	}
	testkit.Equal(t, "moves to the shelf", strings.Count(logs, "moved messages"), 1)
}

// Jobs of 20 minutes under a timeout of 30, with a second for five minutes.
func TestLongJobsFinishUnderTheAckTimeout(t *testing.T) {
	harness.Own(t, "RIG_CONTROL")
	eachKind(t, func(t *testing.T, args amqp.Table) {
		for name, c := range map[string]struct {
			keys, perKey int
			order        weir.Order
			params       string
		}{
			"unordered, with the timeout unknown": {12, 1, weir.OrderNone, ""},
			"with keys that wait for each other":  {2, 3, weir.OrderKey, "?consumer_timeout=6s"},
		} {
			msgs, published := testkit.Events(c.keys, c.perKey)
			q := newQueue(t, with(args, "x-consumer-timeout", 6000), msgs...)
			recorder := history.NewRecorder()
			cfg := q.config(testkit.Record(recorder, func(ctx context.Context, _ *weir.Message) error {
				select {
				case <-time.After(4 * time.Second):
				case <-ctx.Done():
				}
				return ctx.Err()
			}))
			cfg.Broker, cfg.Order, cfg.Concurrency = openURL(t, harness.URL()+c.params), c.order, 4
			m := testkit.Start(t, cfg)
			testkit.Wait(t, "every job", func() bool { return recorder.Done() == len(msgs) })
			m.Stop()
			h := history.History{Published: published, Attempts: recorder.Attempts()}
			testkit.Must(t, h.NoLoss(), h.KeyOrder())
			testkit.Equal(t, name+": attempts", len(h.Attempts), len(msgs))
			testkit.Equal(t, name+": a claim was lost", m.Log.Has("claim lost"), false)
		}
	})
}

func TestAttemptsLastThroughHandBacks(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"], testkit.Event("a", 0))
	var calls atomic.Int32
	cfg := q.config(func(context.Context, *weir.Message) error {
		calls.Add(1)
		return errors.New("no")
	})
	cfg.Broker, cfg.Backoff, cfg.Attempts = openURL(t, harness.URL()+"?consumer_timeout=500ms"), time.Hour, 5
	cfg.NoParking = true // a parked message is acknowledged, and so never handed back
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "a dead letter", func() bool { return m.DeadLetters() == 1 })
	testkit.Equal(t, "calls", calls.Load(), 5)
}

func TestPrefetchCanBeCapped(t *testing.T) {
	eachKind(t, func(t *testing.T, args amqp.Table) {
		msgs, _ := testkit.Events(2000, 1)
		q := newQueue(t, args, msgs...)
		var running, peak atomic.Int32
		cfg := q.config(func(context.Context, *weir.Message) error {
			peak.Store(max(peak.Load(), running.Add(1)))
			defer running.Add(-1)
			time.Sleep(5 * time.Millisecond)
			return nil
		})
		cfg.Prefetch = 10
		m, buffered := testkit.Start(t, cfg), 0
		testkit.Wait(t, "the messages", func() bool {
			buffered = max(buffered, m.Sum().Buffered)
			return m.Count(weir.OutcomeDone) == len(msgs)
		})
		if most := max(buffered, int(peak.Load())); most > 10 || most < 5 {
			t.Errorf("it had up to %d messages, with a cap of 10", most)
		}
	})
}

// A prefetch counts messages, so one that was sized for small ones takes all the large ones that follow.
func TestMemoryStaysBoundedWhenMessagesGrow(t *testing.T) {
	t.Parallel()
	for name, order := range map[string]string{"ordered": "key", "unordered": "none"} {
		t.Run(name, func(t *testing.T) {
			small, _ := testkit.Events(100, 200)
			q := newQueue(t, kinds["quorum"], small...)
			large := harness.Scaled(200, 80)
			for i := range large {
				m := testkit.Event(fmt.Sprint("large", i), 0)
				m.Value = append(m.Value, bytes.Repeat([]byte(" "), 5_000_000)...)
				q.publish(m)
			}
			release := make(chan struct{})
			service := harness.Serve(t, func(ctx context.Context, m history.Message) int {
				if strings.HasPrefix(m.Key, "large") {
					select {
					case <-release:
					case <-ctx.Done():
					}
				}
				return http.StatusOK
			})
			p := harness.Weir(t, "run", "--queue", q.name, "--key", "json:key", "--order", order, "--http", service.URL, "--timeout", "10m",
				"--buffer", fmt.Sprint(harness.Scaled(64, 24), "MiB")) // the first is the default
			testkit.Wait(t, "the member to have been sent everything", func() bool { return service.Done() == len(small) && p.BytesRead() > int64(large)*5_000_000 })
			close(release)
			testkit.Wait(t, "every message", func() bool { return service.Done() == len(small)+large })
			peak := p.PeakMemory()
			t.Logf("the peak was %d MB", peak/1_000_000)
			testkit.Equal(t, "the peak is under 300 MB", peak < 300_000_000, true)
			p.Stop(t)
			h := history.History{Attempts: service.Attempts()}
			testkit.Must(t, h.NoRepeats())
		})
	}
}

func TestAConnectionLimitIsWaitedOut(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["classic"], testkit.Event("a", 0))
	user, login := lockedTarget().User(t)
	harness.Control(t, "ctl", "set_permissions", user, ".*", ".*", ".*")
	harness.Control(t, "ctl", "set_user_limits", user, `{"max-connections": 0}`)
	var inbox testkit.Inbox
	cfg := q.config(inbox.Handle)
	cfg.Broker = openURL(t, login)
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the broker's reason", func() bool { return m.Log.Has("connection limit") })
	testkit.Equal(t, "it blames a right", m.Log.Has("permissions"), false)
	harness.Control(t, "ctl", "clear_user_limits", user, "all")
	inbox.Await(t, 1)
}

func TestNoStreamIsCreatedWhereThatIsUnsafe(t *testing.T) {
	t.Parallel()
	q, url := newQueue(t, kinds["quorum"], testkit.Event("a", 0)), harness.URL()+"?streams=false"
	harness.Run(t, "", harness.Binary(), "setup", "--broker", url, "--queue", q.name, "--max-members", "1")
	var inbox testkit.Inbox
	cfg := q.config(inbox.Handle)
	cfg.Broker = openURL(t, url)
	m := testkit.Start(t, cfg)
	inbox.Await(t, 1)
	testkit.Wait(t, "both feeds and parking to be given up", func() bool { return m.Log.Count("creates none on Amazon MQ") >= 3 })
	testkit.Contains(t, m.Log.String(), "a permission is missing for parking")
	harness.Weir(t, "pause", "--broker", url, "--queue", q.name).Await(t, "creates none on Amazon MQ")
	status := func() bool {
		p := harness.Weir(t, "status", "--broker", url, "--queue", q.name, "--management", harness.Own(t, "RIG_MANAGEMENT"))
		return p.Wait(t) == 0 && p.Log.Has("HEALTHY")
	}
	testkit.Wait(t, "the group to be healthy by the broker's view", status)
	for _, role := range []string{"heartbeats", "commands", "summaries", "parked", "parked.1"} {
		onChannel(t, func(ch *amqp.Channel) error {
			_, err := ch.QueueDeclarePassive(q.name+".weir."+role, false, false, false, false, nil)
			testkit.Contains(t, fmt.Sprint(err), "NOT_FOUND")
			return nil
		})
	}
}

// Another prefetch takes another channel, which hands back all that the first one has.
func TestGrowingThePrefetchLosesNothingToALowDeliveryLimit(t *testing.T) {
	t.Parallel()
	for _, limit := range []int64{0, 1} {
		msgs, published := testkit.Events(100, 60)
		q := newQueue(t, with(kinds["quorum"], "x-delivery-limit", limit), msgs...)
		recorder := history.NewRecorder()
		cfg := q.config(testkit.Record(recorder, testkit.Succeed))
		cfg.Concurrency = 256
		m := testkit.Start(t, cfg)
		last := testkit.Parse(msgs[len(msgs)-1].Value)
		testkit.Wait(t, "the last message", func() bool { return recorder.Succeeded(last) && m.Sum().Buffered == 0 })
		m.Stop()
		h := history.History{Published: published, Attempts: recorder.Attempts()}
		testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoRepeats())
	}
}
