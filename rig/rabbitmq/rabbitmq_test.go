// These tests need RabbitMQ: rig/with-server rabbitmq -- go test -C rig ./rabbitmq
package rabbitmq_test

import (
	"cmp"
	"net/url"
	"os"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/brokertest"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/verify/proxy"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/manual"
	"github.com/weir/weir/rig/scenario"
)

func TestMain(m *testing.M) { harness.Main(m, "rabbitmq", "amqp") }

// kinds are the queues that users bring.
var kinds = map[string]amqp.Table{
	"classic": {"x-queue-type": "classic"},
	"quorum":  {"x-queue-type": "quorum"},
}

func eachKind(t *testing.T, test func(t *testing.T, args amqp.Table)) {
	t.Parallel()
	for name, args := range kinds {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, args)
		})
	}
}

func openURL(t *testing.T, url string) broker.Broker {
	b, err := rabbitmq.Open(url)
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, b.Close()) })
	return b
}

func open(t *testing.T) broker.Broker { return openURL(t, harness.URL()) }

// openProxied returns a driver whose link can be broken.
func openProxied(t *testing.T) (broker.Broker, *proxy.Proxy) {
	u, err := url.Parse(harness.URL())
	testkit.Must(t, err)
	p, err := proxy.Start(u.Hostname() + ":" + cmp.Or(u.Port(), "5672"))
	testkit.Must(t, err)
	t.Cleanup(p.Close)
	u.Host = p.Addr()
	return openURL(t, u.String()), p
}

// onChannel uses a new connection, so it works across a restart.
func onChannel(t *testing.T, fn func(*amqp.Channel) error) {
	t.Helper()
	conn, err := amqp.Dial(harness.URL())
	testkit.Must(t, err)
	defer func() { _ = conn.Close() }()
	ch, err := conn.Channel()
	testkit.Must(t, err)
	testkit.Must(t, fn(ch))
}

func declare(t *testing.T, name string, args amqp.Table) {
	t.Helper()
	onChannel(t, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, args)
		return err
	})
}

func deleteQueues(t *testing.T, names ...string) {
	t.Helper()
	onChannel(t, func(ch *amqp.Channel) error {
		for _, name := range names {
			if _, err := ch.QueueDelete(name, false, false, false); err != nil {
				return err
			}
		}
		return nil
	})
}

// remove goes by the names that tests use, since AMQP cannot list queues.
func remove(t *testing.T, name string) {
	var names []string
	for _, queue := range []string{"", ".dlq", "-other"} {
		for _, helper := range []string{
			"", ".dlq", ".unused", ".weir.shelf", ".weir.commands", ".weir.heartbeats", ".weir.reader.v2", ".weir.retry",
			".weir.lock.v2", ".weir.lock.v2.1", ".weir.lock.v2.2", ".weir.lock.v2.3", ".weir.parked", ".weir.parked.1", ".weir.parked.2", ".weir.parked.3",
		} {
			names = append(names, name+queue+helper)
		}
	}
	deleteQueues(t, names...)
}

// A queue is one of a test's own.
type queue struct {
	t      *testing.T
	name   string
	broker broker.Broker
}

func nameQueue(t *testing.T) *queue {
	q := &queue{t, testkit.Name(), open(t)}
	t.Cleanup(func() { remove(t, q.name) })
	return q
}

func newQueue(t *testing.T, args amqp.Table, msgs ...broker.Message) *queue {
	q := nameQueue(t)
	declare(t, q.name, args)
	q.publish(msgs...)
	return q
}

func (q *queue) publish(msgs ...broker.Message) {
	q.t.Helper()
	testkit.Must(q.t, q.broker.Publish(q.t.Context(), q.name, msgs))
}

func (q *queue) config(handler weir.Handler) weir.Config {
	return weir.Config{Broker: q.broker, Topics: []string{q.name}, Key: testkit.EventKey, Handler: handler}
}

func (q *queue) remaining(suffix string) []*weir.Message {
	q.t.Helper()
	return testkit.Remaining(q.t, q.broker, q.name+suffix, "")
}

func python() string { return cmp.Or(os.Getenv("RIG_PYTHON"), "python3") }

func pika(t *testing.T, queue string, lines []string, args ...string) {
	url := strings.TrimSuffix(harness.URL(), "/")
	harness.Run(t, strings.Join(lines, "\n"), python(), append([]string{"testdata/publish.py", url, queue}, args...)...)
}

func targetOf(args amqp.Table) scenario.Target {
	return scenario.Target{
		Open:    open,
		Create:  func(t *testing.T) string { return newQueue(t, args).name },
		Foreign: func(t *testing.T, queue string, lines []string) { pika(t, queue, lines) },
		Flags:   []string{"--key", "json:key"},
	}
}

func TestChaos(t *testing.T) {
	for name, args := range kinds {
		t.Run(name, targetOf(args).Chaos)
	}
}

func TestSurvive(t *testing.T) {
	t.Parallel()
	targetOf(kinds["quorum"]).Survive(t)
}

func TestLedger(t *testing.T) {
	t.Parallel()
	targetOf(kinds["quorum"]).Ledger(t, 100_000)
}

func TestParking(t *testing.T) { targetOf(kinds["quorum"]).Parking(t, 10_000, 10) }

func TestScreening(t *testing.T) { targetOf(kinds["quorum"]).Screening(t) }

func TestStandby(t *testing.T) {
	t.Parallel()
	targetOf(kinds["quorum"]).Standby(t)
}

func TestDaemon(t *testing.T) {
	t.Parallel()
	targetOf(kinds["quorum"]).Daemon(t)
}

func TestConformance(t *testing.T) {
	t.Parallel()
	all := map[string]amqp.Table{
		"classic": kinds["classic"], "quorum": kinds["quorum"],
		"classic with a single active consumer": {"x-queue-type": "classic", "x-single-active-consumer": true},
		"quorum with a single active consumer":  {"x-queue-type": "quorum", "x-single-active-consumer": true},
	}
	for name, args := range all {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			brokertest.Run(t, brokertest.Harness{
				Open: open, Remove: remove, Stated: harness.Stated(t, "RabbitMQ"),
				Create:    func(t *testing.T, name string, _ int) { declare(t, name, args) },
				Exclusive: args["x-single-active-consumer"] != nil,
			})
		})
	}
}

func TestLogins(t *testing.T) {
	t.Parallel()
	secure := "amqps://guest:guest@" + harness.Own(t, "RIG_MTLS") + "/?"
	q := newQueue(t, nil, testkit.Event("a", 0))
	q.broker = openURL(t, secure+harness.CertParams(t, true))
	testkit.Equal(t, "over TLS", testkit.Names(q.remaining("")), "a#0")

	for url, fix := range map[string]string{
		strings.Replace(harness.URL(), ":guest@", ":hunter2@", 1): "check the user and password",
		harness.URL() + "nowhere":                                 "check the virtual host",
		harness.URL() + "?auth_mechanism=external":                "auth_mechanism",
		strings.Replace(harness.URL(), "amqp:", "amqps:", 1):      "does not speak TLS",
		secure:                                "cacertfile",
		secure + harness.CertParams(t, false): "certfile and keyfile",
	} {
		cfg := q.config(nil)
		cfg.Broker = openURL(t, url)
		text := testkit.RunError(t, cfg).Error()
		testkit.Contains(t, text, fix)
		testkit.Equal(t, "the error has the password", strings.Contains(text, "hunter2"), false)
	}
}

func TestManual(t *testing.T) {
	t.Parallel()
	harness.Own(t, "RIG_CONTROL")
	onChannel(t, func(ch *amqp.Channel) error {
		return cmp.Or(ch.ExchangeDeclare("shop", "topic", true, false, false, false, nil), ch.ExchangeDeclare("dlx", "topic", true, false, false, false, nil))
	})
	manual.Commands(t, open(t))
}
