// These tests need a server: rig/with-server activemq -- go test -C rig ./activemq, and likewise artemis.
package activemq_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/activemq"
	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/oncall"
	"github.com/weir/weir/rig/scenario"
)

func TestMain(m *testing.M) { harness.Main(m, "activemq", "activemq") }

func TestDrill(t *testing.T) { scenario.NativeDrill(t) }

func TestCommands(t *testing.T) { oncall.WithAllScenarios(t, scenario.Native) }

// A log on Classic takes 128 MiB, which is about 260,000 of these messages.
func TestParking(t *testing.T) {
	scenario.Native.Parking(t, 10_000, map[string]int{"Classic": 2, "Artemis": 10}[column(t)])
}

func TestConformance(t *testing.T) {
	t.Parallel()
	brokertest.Run(t, brokertest.Harness{Open: scenario.Native.Open, Remove: scenario.Remove, Stated: harness.Stated(t, column(t))})
}

// column names the kind of server.
func column(t *testing.T) string {
	findings, err := scenario.Native.Open(t).(ops.Diagnoser).Diagnose(t.Context(), ops.Target{})
	testkit.Must(t, err)
	if strings.Contains(findings[0].Text, "artemis") {
		return "Artemis"
	}
	return "Classic"
}

func host() string { return strings.TrimPrefix(harness.URL(), "activemq://") }

func TestSetupWithOtherNames(t *testing.T) {
	t.Parallel()
	scenario.Native.Renamed(t, "heartbeats", "summaries", "history", "commands", "seat", "shelf", "retry", "parked")
}

func TestLogins(t *testing.T) {
	t.Parallel()
	tls := harness.Own(t, "RIG_TLS")
	ca := "?" + harness.CertParams(t, false)
	scenario.Logins(t, []string{"activemq://weir@" + host() + "?passwordfile=" + harness.File(t, "rig-secret\n"), "activemqs://weir:rig-secret@" + tls + ca, "activemqs://" + tls + ca + "&sasl=anonymous"}, map[string]string{
		"activemq://weir:hunter2@" + host(): "check the user and password",
		"activemqs://" + tls:                "cacertfile",
	})

	b, err := activemq.Open("activemqs://weir:hunter2@"+tls, activemq.WithTLS(harness.TLS(t)),
		activemq.WithClientOptions(func(o *amqp.ConnOptions) { o.SASLType = amqp.SASLTypePlain("weir", "rig-secret") }))
	testkit.Must(t, err)
	scenario.Carries(t, b)
}

func TestWhatJavaSendsArrivesAndIsReplayedAsItWas(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	harness.Run(t, "order\tshipped\nmap\tpaid\nmap-char\tx\n", harness.Own(t, "RIG_CONTROL"), "produce", tp.Name)
	first, again := tp.FailAndReplay(3)
	for key, want := range map[string]string{"order": "text shipped", "map": `value {"count":7,"text":"paid"}`, "map-char": "amqp "} {
		kind, _ := first[key].Property("body-type")
		testkit.Contains(t, fmt.Sprintf("%s %s", kind, first[key].Value), want)
		testkit.Equal(t, "id", again[key].ID, first[key].ID)
		testkit.Equal(t, "body", string(again[key].Value), string(first[key].Value))
		i := slices.IndexFunc(again[key].Headers, func(h broker.Header) bool { return h.Name == "length" })
		testkit.Equal(t, "the integer keeps its type", i >= 0 && again[key].Headers[i].Typed != nil, true)
	}
}

func TestMoreGroupsThanClassicRemembers(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1).Via(harness.URL() + "?share_groups=true")
	record := history.NewRecorder()
	cfg := tp.Config(testkit.Record(record, func(context.Context, *weir.Message) error {
		time.Sleep(rand.N(10 * time.Millisecond))
		return nil
	}))
	members := []*testkit.Member{testkit.Start(t, cfg), testkit.Start(t, cfg), testkit.Start(t, cfg)}
	for _, m := range members {
		m.WaitReady(t)
	}
	msgs, published := testkit.Events(1500, 3)
	tp.Publish(msgs...)
	testkit.Wait(t, "every message", func() bool { return record.Done() == len(msgs) })
	h := history.History{Published: published, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
	idle := len(slices.DeleteFunc(members, func(m *testkit.Member) bool { return m.Count(weir.OutcomeDone) > 0 }))
	testkit.Equal(t, "members with no work", idle, map[string]int{"Classic": 2, "Artemis": 0}[column(t)])
}

func TestABrokerAsItComes(t *testing.T) {
	t.Parallel()
	url := map[string]string{"Classic": "activemq://", "Artemis": "activemq://meek:rig-secret@"}[column(t)] + harness.Own(t, "RIG_STOCK")
	tp := &scenario.Topic{T: t, Name: testkit.Name(), Broker: harness.Open(t, url)}
	tp.Publish(testkit.Event("a", 0), testkit.Event("b", 0))
	description, err := tp.Broker.(ops.GroupDescriber).DescribeGroup(t.Context(), tp.Name, nil)
	testkit.Must(t, err)
	testkit.Equal(t, "lag, and what is not known", fmt.Sprint(description.Parts[0].Lag, len(description.Unknown)), "2 1")
	tp.FailAndReplay(2)

	cfg := tp.Config(testkit.Succeed)
	m := testkit.Start(t, cfg)
	m.WaitReady(t)
	testkit.Contains(t, m.Log.String(), "cannot see the queue's backlog", "for a takeover within 10 s, set ")
	cfg.SessionTimeout = 10 * time.Second
	testkit.Contains(t, testkit.RunError(t, cfg).Error(), "the session timeout is 10s, but the broker keeps")
}

func TestOldCommandsHoldAndTakeNoRoom(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	m := testkit.Start(t, tp.Config(testkit.Succeed))
	testkit.Wait(t, "the control plane", func() bool { return m.Stats().Fleet.Connected })
	m.Stop()
	control := tp.Broker.(broker.Controller).Control(tp.Name, "")
	defer control.Close()
	_, err := fleet.Send(t.Context(), control, fleet.Command{Mode: fleet.Pause})
	for n := 1; err == nil && n < 12; n++ {
		_, err = fleet.Send(t.Context(), control, fleet.Command{Concurrency: &n})
	}
	mode, failure := member.ModeOf(t.Context(), control)
	testkit.Must(t, err, failure)
	testkit.Equal(t, "the first command", mode, fleet.Pause)
	records, err := tp.Broker.(ops.DeadLetterStore).CountDeadLetters(t.Context(), tp.Name+".weir.commands")
	testkit.Must(t, err)
	testkit.Equal(t, "some records are dropped", records < 12, true)
}

// The primary of a pair is silent, and refuses nothing, when its machine is gone.
func TestASilentFirstHostIsPassedOver(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", "127.0.0.1:0") // it never accepts
	testkit.Must(t, err)
	defer func() { testkit.Must(t, silent.Close()) }()
	own, err := url.Parse(harness.URL())
	testkit.Must(t, err)
	own.Host = silent.Addr().String() + "," + own.Host
	tp := scenario.NewTopic(t, 1).Via(own.String())
	testkit.Wait(t, "a publish that cannot wait for the first host", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		return tp.Broker.Publish(ctx, tp.Name, []broker.Message{testkit.Event("a", 0)}) == nil
	})
}
