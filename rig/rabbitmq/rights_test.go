package rabbitmq_test

import (
	"context"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/broker/rabbitmq"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func urlAs(t *testing.T, user *url.Userinfo) string {
	u, err := url.Parse(harness.URL())
	testkit.Must(t, err)
	u.User = user
	return u.String()
}

func lockedTarget() scenario.Locked {
	return scenario.Locked{
		Target: targetOf(kinds["quorum"]),
		User: func(t *testing.T) (name, login string) {
			name = testkit.Name()
			harness.Control(t, "ctl", "add_user", name, "secret")
			return name, urlAs(t, url.UserPassword(name, "secret"))
		},
		Close: func(*testing.T, string) {},
		Grant: func(t *testing.T, command []string) {
			testkit.Equal(t, "the right to configure", command[len(command)-3], "^$")
			harness.Control(t, append([]string{"ctl"}, command[1:]...)...)
		},
		ReadOnly: func(user, queue string) []string {
			return []string{"rabbitmqctl", "set_permissions", user, "^$", "^$", "^" + queue + "$"}
		},
		Reduced: map[string]string{
			"dead letters": "write on queue @-dead, write on exchange amq.default", "quarantine": "read on queue @-lock.v2.1",
			"delivery limit": "read on queue @-shelf", "heartbeats": "write on exchange @-heartbeat-exchange", "commands": "read on queue @-commands",
			"parking": "read on queue @-parked.1",
		},
		OrderNeedsRights: true,
		Roles:            []string{"lock", "shelf", "parked", "retry", "reader", "heartbeats", "summaries", "commands", "heartbeat-exchange", "command-exchange"},
	}
}

func TestFewRights(t *testing.T) {
	t.Parallel()
	lockedTarget().FewRights(t)
}

func TestDrill(t *testing.T) {
	t.Parallel()
	lockedTarget().Drill(t)
}

func TestPasswordFileIsReadAgain(t *testing.T) {
	t.Parallel()
	l := lockedTarget()
	user, _ := l.User(t)
	harness.Control(t, "ctl", "set_permissions", user, ".*", ".*", ".*")
	l.Rotation(t, urlAs(t, url.User(user))+"?", func(password string) { harness.Control(t, "ctl", "change_password", user, password) })
}

func TestOptionsMakeTheLogin(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["classic"], testkit.Event("a", 0))
	b, err := rabbitmq.Open("amqps://nobody:wrong@"+harness.Own(t, "RIG_MTLS"), rabbitmq.WithTLS(harness.TLS(t)),
		rabbitmq.WithClientOptions(func(c *amqp.Config) {
			c.SASL = []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}
		}))
	testkit.Must(t, err)
	t.Cleanup(func() { testkit.Must(t, b.Close()) })
	testkit.Equal(t, "messages", testkit.Names(testkit.Remaining(t, b, q.name, "")), "a#0")
}

func TestMemberWithNoShelfStopsShortOfTheDeliveryLimit(t *testing.T) {
	t.Parallel()
	l, q := lockedTarget(), newQueue(t, kinds["quorum"], testkit.Event("a", 0))
	user, login := l.User(t)
	l.Grant(t, l.ReadOnly(user, q.name))
	var cured atomic.Bool
	var calls atomic.Int32
	cfg := q.config(func(context.Context, *weir.Message) error {
		if calls.Add(1); cured.Load() {
			return nil
		}
		return weir.Postpone(time.Hour)
	})
	var cut func()
	cfg.Key = nil
	cfg.Broker, cut = harness.OpenCuttable(t, login)
	m := testkit.Start(t, cfg)
	for seen := int32(0); !m.Log.Has("stopped taking the queue"); seen = calls.Load() {
		testkit.Wait(t, "a delivery", func() bool { return calls.Load() > seen || m.Log.Has("stopped taking the queue") })
		cut()
	}
	testkit.Wait(t, "it not to be ready", func() bool { return m.Ready() != nil && strings.Contains(m.Ready().Error(), "weir setup") })
	testkit.Equal(t, "it has stopped within 11 deliveries", calls.Load() <= 11, true)

	cured.Store(true)
	harness.Control(t, "ctl", "set_permissions", user, ".*", ".*", ".*")
	testkit.Wait(t, "the message", func() bool { return m.Count(weir.OutcomeDone) == 1 })
}

func TestMembersWithAndWithoutTheRightToConfigureShareALock(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	t.Cleanup(func() { deleteQueues(t, q.name+".weir.summaries") })
	cfg := q.config(testkit.Succeed)
	full := testkit.Start(t, cfg)
	testkit.Wait(t, "a claim", func() bool { return len(full.Stats().Claims) == 1 })
	plan, err := cfg.Plan(1)
	testkit.Must(t, err, plan.Provide(t.Context(), func(*ops.Resource, error) {}))
	cfg.Broker = openURL(t, urlOfUser(t, "^$", ".*", ".*"))
	bare := testkit.Start(t, cfg)
	testkit.Wait(t, "a standby", func() bool { return bare.Log.Has("standing by") })
	full.Stop()
	q.publish(testkit.Event("a", 0))
	testkit.Wait(t, "the takeover", func() bool { return bare.Count(weir.OutcomeDone) == 1 })
	testkit.Equal(t, "it lacks a right", bare.Log.Has("permission is missing"), false)
}

func TestDoctorFindsRightsThatLackTheLock(t *testing.T) {
	t.Parallel()
	q := newQueue(t, kinds["quorum"])
	declare(t, q.name+".weir.lock", kinds["classic"]) // as weir setup made it in format 1
	t.Cleanup(func() { deleteQueues(t, q.name+".weir.lock", q.name+".weir.summaries") })
	setup := func(flags ...string) {
		harness.Run(t, "", harness.Binary(), append([]string{"setup", "--queue", q.name, "--max-members", "1"}, flags...)...)
	}
	login := urlOfUser(t, "^$", ".*", "^"+q.name+`(\.weir\.(shelf|lock|lock\.v2\.1))?$`)
	doctor := func(want string) {
		t.Helper()
		p := harness.Weir(t, "doctor", "--broker", login, "--queue", q.name)
		testkit.Equal(t, "the exit code", p.Wait(t), 1)
		testkit.Contains(t, p.Log.String(), "with the members' flags", want)
	}
	setup()
	doctor("may not create weir's own queues")
	setup("--key", "json:key")
	doctor("weir's own queue")
}
