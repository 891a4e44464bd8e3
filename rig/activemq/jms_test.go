package activemq_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// closing returns an event with JMSXGroupSeq=-1, which ends its message group.
func closing(m broker.Message) broker.Message {
	m.Properties = append(m.Properties, broker.Header{Name: "group-sequence", Value: []byte("-1")})
	return m
}

func TestAClosedGroupKeepsItsOrder(t *testing.T) {
	t.Parallel()
	tp := scenario.NewTopic(t, 1)
	record := history.NewRecorder()
	cfg := tp.Config(testkit.Record(record, func(context.Context, *weir.Message) error {
		time.Sleep(20 * time.Millisecond)
		return nil
	}))
	for range 2 {
		testkit.Start(t, cfg).WaitReady(t)
	}
	msgs, published := testkit.Events(3, 20)
	for i := range msgs {
		if i%4 == 0 {
			msgs[i] = closing(msgs[i])
		}
	}
	tp.Publish(msgs...)
	testkit.Wait(t, "every message", func() bool { return record.Done() == len(msgs) })
	h := history.History{Published: published, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

func TestSharingRefusesAClosedGroup(t *testing.T) {
	t.Parallel()
	only(t, "Artemis")
	tp := scenario.NewTopic(t, 1).Via(harness.URL() + "?share_groups=true")
	tp.Publish(closing(testkit.Event("a", 0)))
	testkit.Contains(t, testkit.RunError(t, tp.Config(testkit.Succeed)).Error(), "JMSXGroupSeq", "drop share_groups")
	testkit.Equal(t, "the message is still there", count(tp, tp.Name), 1)
}

func replay(tp *scenario.Topic) error {
	box, err := dlq.Open(tp.Broker, tp.Name, []broker.Topic{{Name: tp.Name, DeadLetter: tp.Name + ".dlq"}})
	testkit.Must(tp.T, err)
	_, err = box.Replay(tp.T.Context(), dlq.Filter{}, func(dlq.Listing) {})
	return err
}

// Of Classic's connectors in the rig, only the one with TLS has transformer=jms.
func TestAJMSConsumerIsNotReplayedBytes(t *testing.T) {
	t.Parallel()
	only(t, "Classic")
	control := harness.Own(t, "RIG_CONTROL")
	native := scenario.NewTopic(t, 1)
	mapping := native.Via("activemqs://" + harness.Own(t, "RIG_TLS") + "?" + harness.CertParams(t, false))
	harness.Run(t, "order\tshipped\nmap\tpaid\n", control, "produce", native.Name)
	m := testkit.Start(t, native.Config(func(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no")) }))
	testkit.Wait(t, "the dead letters", func() bool { return m.DeadLetters() == 2 })
	m.Stop()

	other, err := session(t).NewReceiver(t.Context(), "queue://"+native.Name, &amqp.ReceiverOptions{Credit: -1})
	testkit.Must(t, err)
	testkit.Contains(t, fmt.Sprint(replay(native)), "transport.transformer=jms")
	testkit.Equal(t, "dead letters", count(native, native.Name+".dlq"), 2)
	testkit.Contains(t, findings(native), "transport.transformer=jms")
	testkit.Equal(t, "doctor names the setting where it is set", strings.Contains(findings(mapping), "transformer"), false)

	testkit.Must(t, replay(mapping), other.Close(t.Context()))
	testkit.Contains(t, harness.Run(t, "", control, "consume", native.Name, "2"), "text shipped", "map paid")
}
