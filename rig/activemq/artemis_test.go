package activemq_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// only leaves a test out on the other kind of server.
func only(t *testing.T, kind string) {
	harness.Own(t, "RIG_CONTROL")
	if column(t) != kind {
		t.Skip("is about " + kind)
	}
}

// session is that of another program.
func session(t *testing.T) *amqp.Session {
	conn, err := amqp.Dial(t.Context(), "amqp://"+host(), &amqp.ConnOptions{SASLType: amqp.SASLTypeAnonymous()})
	testkit.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() }) // the test may have closed it
	s, err := conn.NewSession(t.Context(), nil)
	testkit.Must(t, err)
	return s
}

// manage calls an operation of Artemis's, as its administrator would.
func manage(t *testing.T, operation string, args ...string) string {
	s := session(t)
	replies, err := s.NewReceiver(t.Context(), "", &amqp.ReceiverOptions{DynamicAddress: true, SourceCapabilities: []string{"temporary-queue"}})
	testkit.Must(t, err)
	sender, err := s.NewSender(t.Context(), "activemq.management", nil)
	testkit.Must(t, err)
	body, err := json.Marshal(args)
	testkit.Must(t, err, sender.Send(t.Context(), &amqp.Message{
		Value: string(body), Properties: &amqp.MessageProperties{ReplyTo: new(replies.Address())},
		ApplicationProperties: map[string]any{"_AMQ_ResourceName": "broker", "_AMQ_OperationName": operation},
	}, nil))
	reply, err := replies.Receive(t.Context(), nil)
	testkit.Must(t, err)
	if reply.ApplicationProperties["_AMQ_OperationSucceeded"] != true {
		t.Fatalf("%s: %v", operation, reply.Value)
	}
	return strings.ReplaceAll(fmt.Sprint(reply.Value), `\"`, `"`)
}

// queueOn makes a queue on an address.
func queueOn(t *testing.T, name, address, routing string) *scenario.Topic {
	manage(t, "createQueue", fmt.Sprintf(`{"name":%q,"address":%q,"routing-type":%q,"durable":"true","auto-create-address":"true"}`, name, address, routing))
	return &scenario.Topic{T: t, Name: name, Broker: harness.Open(t, harness.URL())}
}

// unprivileged returns the queue as a user who may not manage.
func unprivileged(tp *scenario.Topic) *scenario.Topic {
	return tp.Via("activemq://meek:rig-secret@" + host())
}

func count(tp *scenario.Topic, queue string) int64 {
	n, err := tp.Broker.(ops.DeadLetterStore).CountDeadLetters(context.Background(), queue)
	testkit.Must(tp.T, err)
	return n
}

func findings(tp *scenario.Topic) string {
	patient := ops.Target{Group: tp.Name, Topics: []broker.Topic{{Name: tp.Name, DeadLetter: tp.Name + ".dlq"}}}
	all, err := tp.Broker.(ops.Diagnoser).Diagnose(tp.T.Context(), patient)
	testkit.Must(tp.T, err)
	return fmt.Sprint(all)
}

func TestAQueueIsReachedOnItsOwnAddress(t *testing.T) {
	t.Parallel()
	only(t, "Artemis")
	for _, routing := range []string{"ANYCAST", "MULTICAST"} {
		for address, suffix := range map[string]string{"another name": ".address", "the same name": ""} {
			t.Run(routing+" on "+address, func(t *testing.T) {
				t.Parallel()
				name := testkit.Name()
				tp := queueOn(t, name, name+suffix, routing)
				sibling := queueOn(t, testkit.Name(), name+suffix, routing)
				queueOn(t, name+".dlq", name+".failures", routing)
				tp.Publish(testkit.Event("a", 0), testkit.Event("b", 0))
				testkit.Equal(t, "published", count(tp, name), 2)
				testkit.Equal(t, "doctor finds a problem", strings.Contains(findings(tp), "problem"), false)
				tp.FailAndReplay(2)
				testkit.Equal(t, "messages in the address's other queue", count(tp, sibling.Name), 0)
			})
		}
	}
}

func TestNothingIsSentToAnAddressThatIsNotKnown(t *testing.T) {
	t.Parallel()
	only(t, "Artemis")
	for _, routing := range []string{"ANYCAST", "MULTICAST"} {
		name := testkit.Name()
		tp := queueOn(t, name, name+".address", routing)
		err := unprivileged(tp).Broker.Publish(t.Context(), name, []broker.Message{testkit.Event("a", 0)})
		testkit.Contains(t, fmt.Sprint(err), "its address", "grant this user manage")
	}

	// An address of the queue's own name needs no permission, and its other queues get nothing.
	for _, routing := range []string{"ANYCAST", "MULTICAST"} {
		name := testkit.Name()
		tp := queueOn(t, name, name, routing)
		sibling := queueOn(t, testkit.Name(), name, routing)
		for range 2 {
			unprivileged(tp).Publish(testkit.Event("a", 0), testkit.Event("b", 0))
		}
		testkit.Equal(t, "messages in the two "+routing+" queues", fmt.Sprint(count(tp, name), count(tp, sibling.Name)), "4 0")
	}
}
