package pulsar_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func admin(t *testing.T, args ...string) string {
	return harness.Run(t, "", harness.Own(t, "RIG_CONTROL"), append([]string{"admin"}, args...)...)
}

// inNamespace returns a topic in a namespace of its own, which has one policy set. Its Broker is an administrator's.
func inNamespace(t *testing.T, policy, value string) (tp *scenario.Topic, namespace string) {
	namespace = "public/" + testkit.Name()
	admin(t, "namespaces/"+namespace, "-X", "PUT")
	admin(t, "namespaces/"+namespace+"/"+policy, "--json", value)
	admin(t, "namespaces/"+namespace+"/permissions/member", "--json", `["produce","consume"]`)
	tp = &scenario.Topic{T: t, Name: testkit.Name(), Broker: harness.Open(t, harness.URL()+"/"+namespace)}
	testkit.Must(t, tp.Broker.Ensure(t.Context(), broker.Destination{Name: tp.Name}))
	return tp, namespace
}

// asMember returns the topic as a user who may only produce and consume.
func asMember(tp *scenario.Topic, namespace string) *scenario.Topic {
	token := harness.Run(tp.T, "", harness.Own(tp.T, "RIG_CONTROL"), "token", "member")
	return tp.Via("pulsar://token:" + token + "@127.0.0.1:6650/" + namespace)
}

func deadLettersOf(tp *scenario.Topic) string {
	return tp.Broker.Traits().DeadLetterName(tp.Name, tp.Name)
}

// findings returns what weir doctor says under one check.
func findings(tp *scenario.Topic, check ops.Check) string {
	patient := ops.Target{Group: tp.Name, Topics: []broker.Topic{{Name: tp.Name, DeadLetter: deadLettersOf(tp)}}}
	all, err := tp.Broker.(ops.Diagnoser).Diagnose(tp.T.Context(), patient)
	testkit.Must(tp.T, err)
	var text strings.Builder
	for _, f := range all {
		if f.Check == check {
			fmt.Fprintf(&text, "%s: %s\n", f.Level, f.Text)
		}
	}
	return text.String()
}

func reject(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no")) }

// The broker looks for idle subscriptions once a minute, so only the full run sees it delete one.
func TestSubscriptionExpirySparesWhatWeirStores(t *testing.T) {
	t.Parallel()
	tp, namespace := inNamespace(t, "subscriptionExpirationTime", "1")
	path := func(topic string) string { return "persistent/" + namespace + "/" + topic }

	// An earlier release has made the dead letters' subscription.
	letters := deadLettersOf(tp)
	admin(t, path(letters), "-X", "PUT")
	admin(t, path(letters)+"/subscription/weir-dlq", "-X", "PUT")
	testkit.Contains(t, findings(tp, ops.CheckDeadLetters), "problem: ", "deletes the subscription")

	tp.Publish(testkit.Event("a", 0))
	m := testkit.Start(t, asMember(tp, namespace).Config(reject))
	testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == 1 && m.Stats().Fleet.Connected })
	m.Stop()
	testkit.Contains(t, findings(tp, ops.CheckRetention), "warning: ", "deletes the subscription")
	testkit.Contains(t, findings(tp, ops.CheckDeadLetters), "ok: ")

	if harness.Scaled(1, 0) == 1 {
		admin(t, path(letters)+"/subscription/idle", "-X", "PUT")
		testkit.WaitUpTo(t, 3*time.Minute, "the broker to delete an idle subscription", func() bool {
			return !strings.Contains(admin(t, path(letters)+"/subscriptions"), `"idle"`)
		})
	}
	count, err := tp.Broker.(ops.DeadLetterStore).CountDeadLetters(t.Context(), letters)
	testkit.Must(t, err)
	testkit.Equal(t, "dead letters", count, 1)
	testkit.Must(t, tp.Broker.(ops.DeadLetterStore).ReadDeadLetters(t.Context(), letters, func(*broker.Message) error { return nil }))
	for _, topic := range []string{letters, tp.Name + "." + tp.Name + ".weir.state", tp.Name + ".weir.commands"} {
		testkit.Contains(t, admin(t, path(topic)+"/stats"), `"isReplicated":true`)
	}
}

const orderSchema = `{"type":"record","name":"Order","fields":[{"name":"id","type":"int"}]}`

func TestDeadLettersKeepTheirSchemaWhereThatIsEnforced(t *testing.T) {
	t.Parallel()
	tp, namespace := inNamespace(t, "schemaValidationEnforced", "true")
	client := goClient(t)
	schema := pulsar.NewJSONSchema(orderSchema, nil)
	url := func(topic string) string { return "persistent://" + namespace + "/" + topic }
	audit, err := client.Subscribe(pulsar.ConsumerOptions{Topic: url(deadLettersOf(tp)), SubscriptionName: "audit", Schema: schema})
	testkit.Must(t, err)
	testkit.Contains(t, findings(tp, ops.CheckDeadLetters), "problem: ", "enforces a schema")

	type order struct {
		ID int `json:"id"`
	}
	p, err := client.CreateProducer(pulsar.ProducerOptions{Topic: url(tp.Name), Schema: schema})
	testkit.Must(t, err)
	_, err = p.Send(t.Context(), &pulsar.ProducerMessage{Key: "a", Value: order{ID: 7}})
	testkit.Must(t, err)
	testkit.Contains(t, findings(tp, ops.CheckDeadLetters), "ok: ")
	_, again := asMember(tp, namespace).FailAndReplay(1)
	testkit.Equal(t, "the replayed body", string(again["a"].Value), `{"id":7}`)

	letter, err := audit.Receive(t.Context())
	testkit.Must(t, err)
	var got order
	testkit.Must(t, letter.GetSchemaValue(&got))
	testkit.Equal(t, "what a reader with the schema sees", got, order{ID: 7})
}
