package route

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/expr"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

const buffer = 500

var (
	err500 = errors.New("HTTP 500")
	err503 = fmt.Errorf("HTTP 503: %w", weir.Postpone(0))

	waysToBeDown = map[string]error{"500": err500, "503": err503, "Retry-After": weir.Postpone(5 * time.Second), "429": weir.Throttled(0)}
)

// A service answers every message with its fault, while it has one, and otherwise fails only the keys that begin with "bad".
type service struct {
	fault atomic.Pointer[error]
	calls atomic.Int64
}

func (s *service) handle(_ context.Context, m *weir.Message) error {
	s.calls.Add(1)
	time.Sleep(time.Millisecond)
	if fault := s.fault.Load(); fault != nil {
		return *fault
	}
	if strings.HasPrefix(string(m.Key), "bad") {
		return err500
	}
	return nil
}

// A shop is a topic whose messages go to the route "pay" or "ship", by a header.
type shop struct {
	*memory.Broker
	t         *testing.T
	pay, ship service
	when      string // of pay
	recorder  *history.Recorder
	published map[string]int
	log       *testkit.Buffer // of the routes
}

func newShop(t *testing.T, partitions int) *shop {
	s := &shop{Broker: memory.New(), t: t, recorder: history.NewRecorder(), published: map[string]int{}, log: testkit.NewLog(t)}
	s.when = `headers["route"] == "pay"`
	testkit.Must(t, s.Ensure(t.Context(), broker.Destination{Name: "t", Partitions: partitions}))
	return s
}

func (s *shop) publish(route, key string) {
	m := testkit.Event(key, s.published[key])
	m.Headers = append(m.Headers, broker.Header{Name: "route", Value: []byte(route)})
	s.published[key]++
	testkit.Must(s.t, s.Publish(s.t.Context(), "t", []broker.Message{m}))
}

// publishBacklog publishes 4,000 messages. 400 are for ship, with keys of their own. 400 more are for ship
// after a payment of the same key, and the rest are payments.
func (s *shop) publishBacklog() {
	for i := range 4000 {
		switch i % 10 {
		case 0:
			s.publish("ship", fmt.Sprint("own", i))
		case 2:
			s.publish("ship", fmt.Sprint("order", (i-1)%2000))
		default:
			s.publish("pay", fmt.Sprint("order", i%2000))
		}
	}
}

// start starts a member, which has pay and ship for its services.
func (s *shop) start(pay, ship *service) *testkit.Member {
	when, err := expr.Compile(s.when)
	testkit.Must(s.t, err)
	log := slog.New(slog.NewTextHandler(s.log, nil))
	table := NewTable([]Route{{Name: "pay", When: when, Handle: pay.handle, Log: log}, {Name: "ship", Handle: ship.handle, Log: log}}, weir.DefaultAttempts)
	return testkit.Start(s.t, weir.Config{
		Broker: s.Broker, Topics: []string{"t"}, Group: "g", MaxBufferedMessages: buffer, Handler: testkit.Record(s.recorder, table.Handle),
	})
}

// mend ends all faults, and checks that each message is then soon handled, once and in order.
func (s *shop) mend() {
	s.t.Helper()
	s.pay.fault.Store(nil)
	s.ship.fault.Store(nil)
	pass(8 * time.Second)
	h := history.History{Published: s.published, Attempts: s.recorder.Attempts()}
	testkit.Must(s.t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func postponed(m *testkit.Member) (n int) {
	for _, c := range m.Stats().Claims {
		n += c.Postponed
	}
	return n
}

func atMost(t *testing.T, what string, got, limit int) {
	t.Helper()
	if got > limit {
		t.Errorf("%s: got %d, want at most %d", what, got, limit)
	}
}

func forEachWayToBeDown(t *testing.T, test func(t *testing.T, fault *error)) {
	for name, fault := range waysToBeDown {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, &fault) })
		})
	}
}

func TestARouteThatIsDownHoldsUpOnlyItsKeys(t *testing.T) {
	forEachWayToBeDown(t, func(t *testing.T, fault *error) {
		s := newShop(t, 1)
		s.pay.fault.Store(fault)
		s.publishBacklog()
		m := s.start(&s.pay, &s.ship)
		for range 100 {
			pass(100 * time.Millisecond)
			atMost(t, "buffered", m.Sum().Buffered, buffer+buffer/8+1)
		}
		testkit.Equal(t, "done in 10 s", s.recorder.Done(), 400)

		pass(2 * time.Minute)
		atMost(t, "calls of the service that is down", int(s.pay.calls.Load()), 200)
		atMost(t, "attempts, with or without a call", len(s.recorder.Attempts()), 2500)
		testkit.Equal(t, "outages", m.Log.Count("outage:"), 0)
		testkit.Equal(t, "keys were parked", m.Log.Has("keys are parked"), true)
		testkit.Equal(t, "logged", s.log.Count("a route is down"), 1)

		m.Stop()
		m = s.start(&s.pay, &s.ship)
		s.publish("ship", "late")
		pass(10 * time.Second)
		testkit.Equal(t, "done after a restart", s.recorder.Done(), 401)
		testkit.Equal(t, "postponed", postponed(m), 1600)
		s.mend()
		testkit.Equal(t, "postponed at the end", postponed(m), 0)
	})
}

func TestARouteIsReachedBehindMoreThanABufferOfOneThatIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, 1)
		s.pay.fault.Store(&err500)
		for i := range 3 * buffer {
			s.publish("pay", fmt.Sprint("order", i))
		}
		s.publish("ship", "own")
		s.start(&s.pay, &s.ship)
		pass(10 * time.Second)
		testkit.Equal(t, "done", s.recorder.Done(), 1)
		s.mend()
	})
}

func TestAnEarlyMessageWaitsAsLongAsARouteIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, 1)
		s.pay.fault.Store(&err503)
		s.ship.fault.Store(&weir.NotYet)
		s.publish("ship", "own")
		for i := range 20 {
			s.publish("pay", fmt.Sprint("order", i))
		}
		m := s.start(&s.pay, &s.ship)
		pass(12 * time.Minute)
		testkit.Equal(t, "dead letters", m.DeadLetters(), 0)
		s.pay.fault.Store(nil)
		pass(12 * time.Minute)
		testkit.Equal(t, "dead letters once the route is back", m.DeadLetters(), 1)
	})
}

func TestAllRoutesDownIsAnOutage(t *testing.T) {
	forEachWayToBeDown(t, func(t *testing.T, fault *error) {
		s := newShop(t, 1)
		s.pay.fault.Store(fault)
		s.ship.fault.Store(fault)
		s.publishBacklog()
		m := s.start(&s.pay, &s.ship)
		pass(2 * time.Minute)
		stats := m.Stats().Topics[0]
		testkit.Equal(t, "an outage", stats.Outage || stats.Throttled, true)
		testkit.Equal(t, "logged", m.Log.Has("outage:") || m.Log.Has("throttled:"), true)
		testkit.Equal(t, "keys were parked", m.Log.Has("keys are parked"), false)
		atMost(t, "calls", int(s.pay.calls.Load()+s.ship.calls.Load()), 400)

		s.ship.fault.Store(nil)
		pass(15 * time.Second)
		testkit.Equal(t, "done once one route is back", s.recorder.Done(), 400)
		testkit.Equal(t, "an outage by then", m.Stats().Topics[0].Outage, false)
		s.mend()
	})
}

func TestARouteThatIsDownEverywhereMakesNoGhost(t *testing.T) {
	forEachWayToBeDown(t, func(t *testing.T, fault *error) {
		s := newShop(t, 4)
		a, b := s.start(&s.pay, &s.ship), s.start(&s.pay, &s.ship)
		pass(10 * time.Second)
		s.pay.fault.Store(fault)
		s.publishBacklog()
		for i := range 60 {
			s.publish("ship", "steady") // so one member succeeds, while the other has only payments
			s.publish("pay", fmt.Sprint("later", i))
			pass(time.Second)
		}
		testkit.Equal(t, "done", s.recorder.Done(), 460)
		testkit.Equal(t, "a ghost", a.Log.Has("ghost") || b.Log.Has("ghost"), false)
		s.mend()
	})
}

func TestAMemberWhoseOnlyBusyRouteIsDownHandsItsWorkOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, 4)
		var broken service
		broken.fault.Store(&err503)
		s.start(&s.pay, &s.ship)
		m := s.start(&broken, &broken)
		pass(10 * time.Second)
		for i := range 1000 {
			s.publish("pay", fmt.Sprint("order", i))
			pass(10 * time.Millisecond)
		}
		testkit.Equal(t, "a ghost", m.Log.Has("ghost"), true)
		s.mend()
	})
}

func TestBadMessagesInARowDoNotKeepTheirRouteDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, 1)
		for i := range 30 {
			s.publish("pay", fmt.Sprint("bad", i))
		}
		m := s.start(&s.pay, &s.ship)
		pass(5 * time.Second)
		testkit.Equal(t, "taken to be down", s.log.Has("a route is down"), true)
		for i := range 900 {
			s.publish("pay", fmt.Sprint("order", i))
			pass(100 * time.Millisecond)
			if i > 50 {
				atMost(t, "good messages that wait", i+1-s.recorder.Done(), 0)
			}
		}
		testkit.Equal(t, "dead letters", m.DeadLetters(), 30)
	})
}

func TestAMistypedWhenMakesNoFloodOfDeadLetters(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, 1)
		s.when = `headers["rout"] == "pay"`
		s.publishBacklog()
		m := s.start(&s.pay, &s.ship)
		pass(10 * time.Minute)
		letters := 0
		for _, n := range m.Stats().Topics[0].DeadLetters {
			letters += int(n)
		}
		atMost(t, "dead letters", letters, 1)
	})
}
