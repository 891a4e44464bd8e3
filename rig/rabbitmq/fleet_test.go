package rabbitmq_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestFleetDrill(t *testing.T) { scenario.FleetDrill(t) }

func TestSteering(t *testing.T) {
	t.Parallel()
	targetOf(kinds["quorum"]).Steering(t)
}

func startConnected(t *testing.T, q *queue) *testkit.Member {
	m := testkit.Start(t, q.config(testkit.Succeed))
	testkit.Wait(t, "the control plane", func() bool { return m.Stats().Fleet.Summary != nil })
	return m
}

func TestHeartbeatsOnTheWire(t *testing.T) {
	t.Parallel()
	m := startConnected(t, newQueue(t, kinds["classic"]))
	id := m.Stats().Fleet.ID
	onChannel(t, func(ch *amqp.Channel) error {
		listener, err := ch.QueueDeclare("", false, true, true, false, nil)
		testkit.Must(t, err, ch.QueueBind(listener.Name, "consumer.*."+id, "system.heartbeat", false, nil))
		deliveries, err := ch.Consume(listener.Name, "", true, false, false, false, nil)
		testkit.Must(t, err)

		d := <-deliveries
		testkit.Equal(t, "key and expiry", d.RoutingKey+" "+d.Expiration, "consumer.heartbeat."+id+" 15000")
		want := `^\{"timestamp":\d{13},"instanceId":"` + id + `","version":"","status":"idle","load":[\d.]+,"host":".*"\}$`
		if !regexp.MustCompile(want).Match(d.Body) {
			t.Errorf("the body is %s", d.Body)
		}
		for m.Stop(); d.RoutingKey != "consumer.offline."+id; {
			d = <-deliveries
		}
		return nil
	})
}

// The script is the one in the docs.
func TestConsumerInAnotherLanguageIsSeen(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["classic"])
	m := startConnected(t, q)
	page, err := os.ReadFile(harness.Root("docs", "reference", "formats.md"))
	testkit.Must(t, err)
	script := regexp.MustCompile("(?s)```python\n(.*?)```").FindStringSubmatch(string(page))[1]
	connect := fmt.Sprintf("import pika\nchannel = pika.BlockingConnection(pika.URLParameters(%q)).channel()\nchannel.confirm_delivery()\n", strings.TrimSuffix(harness.URL(), "/"))
	harness.Run(t, connect+strings.ReplaceAll(script, "billing", q.name), python(), "-")
	testkit.Wait(t, "two members", func() bool { return m.Stats().Fleet.Summary.Alive == 2 })
	harness.Weir(t, "members", "--queue", q.name).Await(t, "prod-"+q.name+`-\w+ +(alive|suspect) +working`)
}

func TestCommandPastTheExchangeIsIgnored(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["classic"])
	m := startConnected(t, q)
	body, err := json.Marshal(fleet.Command{Format: 1, Seq: time.Now().UnixMilli(), Mode: fleet.Pause})
	testkit.Must(t, err, q.broker.Publish(t.Context(), q.name+".weir.commands", []broker.Message{{Value: body}}))
	testkit.Wait(t, "it to be counted", func() bool { return m.Stats().Fleet.Ignored[fleet.Malformed] == 1 })
	q.publish(testkit.Event("a", 0))
	testkit.Wait(t, "work to go on", func() bool { return m.Count(weir.OutcomeDone) == 1 })
}

// urlOfUser returns the URL of a new user with these rights to configure, write and read.
func urlOfUser(t *testing.T, rights ...string) string {
	name := testkit.Name()
	harness.Control(t, "ctl", "add_user", name, "secret")
	harness.Control(t, append([]string{"ctl", "set_permissions", name}, rights...)...)
	return urlAs(t, url.UserPassword(name, "secret"))
}

func TestRightsToTheControlPlane(t *testing.T) {
	t.Parallel()
	startConnected(t, newQueue(t, kinds["classic"])) // so that the exchanges exist
	run := func(t *testing.T, q *queue, url string) *testkit.Member {
		cfg := q.config(testkit.Succeed)
		cfg.Broker = openURL(t, url)
		m := testkit.Start(t, cfg)
		q.publish(testkit.Event("a", 0))
		testkit.Wait(t, "the message", func() bool { return m.Count(weir.OutcomeDone) == 1 })
		return m
	}

	t.Run("none", func(t *testing.T) {
		q := newQueue(t, kinds["classic"])
		own := "^" + q.name
		m := run(t, q, urlOfUser(t, own, own+`|^amq\.default$`, own))
		testkit.Wait(t, "the warnings", func() bool { return m.Log.Has("reduced=takeover") && m.Log.Has("reduced=commands") })
		m.Stop()
		testkit.Equal(t, "lines about it", strings.Count(m.Log.String(), "permission is missing"), 2)
	})
	t.Run("a member's, as in the docs", func(t *testing.T) {
		q := newQueue(t, kinds["classic"])
		own := "^" + q.name
		url := urlOfUser(t, own, own+`|^amq\.default$|^system\.heartbeat$`, own+`|^system\.`)
		m := run(t, q, url)
		testkit.Wait(t, "the control plane", func() bool { return m.Stats().Fleet.Summary != nil && m.Stats().Fleet.Connected })
		harness.Weir(t, "pause", "--broker", url, "--queue", q.name).Await(t, "the broker denies it")
		operator := urlOfUser(t, "^$", `^system\.control$`, own+`\.weir\.(commands|heartbeats)$`)
		harness.Weir(t, "pause", "--broker", operator, "--queue", q.name).Await(t, "confirmed by 1 member")
	})
}

func TestMemberStartsUnderAMemoryAlarm(t *testing.T) {
	q := newQueue(t, kinds["classic"])
	startConnected(t, q).Stop()
	q.publish(testkit.Event("a", 0))
	harness.Control(t, "ctl", "set_vm_memory_high_watermark", "0")
	lift := sync.OnceFunc(func() { harness.Control(t, "ctl", "set_vm_memory_high_watermark", "0.6") })
	defer lift()

	m := testkit.Start(t, q.config(testkit.Succeed))
	testkit.Wait(t, "the message", func() bool { return m.Count(weir.OutcomeDone) == 1 })
	testkit.Equal(t, "it has read the commands", m.Stats().Fleet.Connected, true)
	lift()
	testkit.Wait(t, "its heartbeats to get through", func() bool { return m.Stats().Fleet.Summary != nil })
}

// The members have a user of their own, by which their channels are known.
func TestSoak(t *testing.T) {
	t.Parallel()
	user, login := lockedTarget().User(t)
	harness.Control(t, "ctl", "set_permissions", user, ".*", ".*", ".*")
	scenario.Soak(t, targetOf(kinds["quorum"]).Open(t), login, drill.Gauge{Name: "channels", Read: func() float64 {
		return float64(strings.Count(harness.Run(t, "", harness.Own(t, "RIG_CONTROL"), "ctl", "list_channels", "user"), user))
	}})
}
