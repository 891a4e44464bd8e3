package activemq_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/proxy"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func startProxy(t *testing.T) *proxy.Proxy {
	link, err := proxy.Start(host())
	testkit.Must(t, err)
	t.Cleanup(link.Close)
	return link
}

// loseConnections cuts a member off again and again, each time once it has all of the queue's messages. Artemis does not count
// every lost connection, so there it goes on until messages have been copied in some rounds.
func loseConnections(tp *scenario.Topic, login string, order weir.Order, messages, rounds int) {
	t := tp.T
	link := startProxy(tp.T)
	var running atomic.Int32
	cfg := tp.Via("activemq://" + login + link.Addr()).Config(func(ctx context.Context, m *weir.Message) error {
		running.Add(1)
		defer running.Add(-1)
		return testkit.Hang(ctx, m)
	})
	cfg.Order = order
	m := testkit.Start(t, cfg)
	isClassic := column(t) == "Classic"
	copies := 0
	for n := 0; rounds > 0; n++ {
		testkit.Wait(t, "the messages", func() bool {
			return m.Log.Count("claim lost") == n && running.Load() > 0 && m.Sum().Buffered == messages
		})
		if now := m.Log.Count("copying messages"); now > copies || isClassic {
			copies = now
			rounds--
		}
		link.Drop()
	}
	link.Close()
	m.Stop()
}

// Artemis gives a message up after 10 failed deliveries. The shelf has that limit too, so an ordered queue gets a second round.
func TestLostConnectionsCostNoMessage(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		login  string
		order  weir.Order
		rounds int
	}{
		"ordered":                          {rounds: 2},
		"without the permission to manage": {login: "meek:rig-secret@", rounds: 1},
		"unordered":                        {order: weir.OrderNone, rounds: 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if c.login != "" {
				harness.Own(t, "RIG_CONTROL")
			}
			tp := scenario.NewTopic(t, 1)
			msgs, published := testkit.Events(3, 30)
			tp.Publish(msgs[:81]...)
			loseConnections(tp, c.login, c.order, 81, harness.Scaled(6, c.rounds))
			tp.Publish(msgs[81:]...)

			record := history.NewRecorder()
			m := testkit.Start(t, tp.Config(testkit.Record(record, testkit.Succeed)))
			testkit.Wait(t, "every message", func() bool { return record.Done() == len(msgs) })
			m.Stop()
			h := history.History{Published: published, Attempts: record.Attempts()}
			testkit.Must(t, h.NoLoss(), h.NoRepeats())
			if c.order != weir.OrderNone {
				testkit.Must(t, h.KeyOrder())
			}
			testkit.Equal(t, "left", testkit.Names(testkit.Remaining(t, tp.Broker, tp.Name, tp.Name)), "")
			if column(t) == "Artemis" {
				testkit.Equal(t, "the limit is lifted", isLifted(t, tp.Name), false)
			}
		})
	}
}

func isLifted(t *testing.T, address string) bool {
	return strings.Contains(manage(t, "getAddressSettingsAsJSON", address), `"maxDeliveryAttempts":-1`)
}

func TestKilledReadingsCostNoDeadLetter(t *testing.T) {
	t.Parallel()
	only(t, "Artemis")
	tp := scenario.NewTopic(t, 1)
	link := startProxy(t)
	tp.Publish(testkit.Event("a", 0))
	for range 12 {
		reader := tp.Via("activemq://meek:rig-secret@" + link.Addr()).Broker.(ops.DeadLetterStore)
		read := 0
		_ = reader.ReadDeadLetters(t.Context(), tp.Name, func(*broker.Message) error { // it fails, as its connection does
			read++
			link.Drop()
			return nil
		})
		testkit.Equal(t, "letters read", read, 1)
	}
	testkit.Equal(t, "left", testkit.Names(testkit.Remaining(t, tp.Broker, tp.Name, tp.Name)), "a#0")
}

func setUp(t *testing.T, url, queue string) {
	harness.Run(t, "", harness.Binary(), "setup", "--broker", url, "--topic", queue, "--group", queue, "--max-members", "1")
}

func TestSetupLiftsOnlyTheLimit(t *testing.T) {
	t.Parallel()
	only(t, "Artemis")
	family := testkit.Name()
	address := family + ".orders"
	tp := queueOn(t, testkit.Name(), address, "ANYCAST")
	manage(t, "addAddressSettings", family+".#", `{"maxRedeliveryDelay":111}`)
	manage(t, "addAddressSettings", address, `{"slowConsumerCheckPeriod":77}`)
	setUp(t, harness.URL(), tp.Name)
	manage(t, "addAddressSettings", family+".#", `{"maxRedeliveryDelay":222}`)
	testkit.Contains(t, manage(t, "getAddressSettingsAsJSON", address), `"maxDeliveryAttempts":-1`, `"slowConsumerCheckPeriod":77`, `"maxRedeliveryDelay":222`)

	// The consumers of another queue on the address rely on the limit.
	shared := testkit.Name()
	tp = queueOn(t, testkit.Name(), shared, "MULTICAST")
	queueOn(t, testkit.Name(), shared, "MULTICAST")
	setUp(t, harness.URL(), tp.Name)
	testkit.Equal(t, "the limit of a shared address is lifted", isLifted(t, shared), false)
}

func TestMembersThatShareGroupsStopShortOfTheLimit(t *testing.T) {
	t.Parallel()
	only(t, "Artemis")
	tp := scenario.NewTopic(t, 1)
	link := startProxy(t)
	tp.Publish(testkit.Event("a", 0))
	var calls atomic.Int32
	var repaired atomic.Bool
	url := fmt.Sprintf("activemq://%s?share_groups=true", link.Addr())
	m := testkit.Start(t, tp.Via(url).Config(func(ctx context.Context, m *weir.Message) error {
		calls.Add(1)
		if repaired.Load() {
			return nil
		}
		return testkit.Hang(ctx, m)
	}))
	var drops int32
	testkit.Wait(t, "the member to stop", func() bool {
		if calls.Load() > drops {
			drops++
			link.Drop()
		}
		return m.Log.Has("has stopped taking the queue")
	})
	testkit.Equal(t, "it has stopped too early", drops < 8, false)
	repaired.Store(true)
	setUp(t, harness.URL()+"?share_groups=true", tp.Name)
	testkit.Wait(t, "the member to go on", func() bool { return m.Count(weir.OutcomeDone) == 1 })
}
