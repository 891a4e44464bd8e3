package brokertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}

func arrivesWhole(t *testing.T, f *fixture) {
	stamp := time.Now().Truncate(time.Second)
	headers := []broker.Header{{Name: "a b", Value: []byte("\x00\xff\r\n")}, {Name: "empty", Value: []byte{}}}
	sent := []broker.Message{
		{Key: []byte("\x00\xffkey"), Value: noise(300), Headers: headers, Time: stamp},
		{Value: []byte{}},
		{Value: noise(950_000)},
		{Value: []byte("last")},
	}
	if f.broker.Traits().KeyedQueue {
		sent[0].Key = []byte("a key that is text, ü")
	}
	f.fill(t, 1, sent...)

	got := testkit.Remaining(t, f.broker, f.topic, f.topic)
	if len(got) != len(sent) {
		t.Fatalf("got %d messages, want %d", len(got), len(sent))
	}
	for i, m := range got {
		testkit.Equal(t, "topic", m.Topic, f.topic)
		testkit.Equal(t, "attempt", m.Attempt, 1)
		testkit.Equal(t, fmt.Sprint("body ", i, " is whole"), bytes.Equal(m.Value, sent[i].Value), true)
		if hasKeys(f.broker) {
			testkit.Equal(t, "key", string(m.Key), string(sent[i].Key))
		}
		if f.broker.Traits().Log {
			testkit.Equal(t, "offset", m.Offset, got[0].Offset+int64(i))
		}
	}
	testkit.Equal(t, "time", got[0].Time.Unix(), stamp.Unix())
	for _, h := range headers {
		if value, ok := got[0].Header(h.Name); !ok || !bytes.Equal(value, h.Value) {
			t.Errorf("header %q is %q (found: %v)", h.Name, value, ok)
		}
	}
}

func idsAreStable(t *testing.T, f *fixture) {
	msgs, _ := testkit.Events(20, 1)
	f.fill(t, 3, msgs...)

	var first, second testkit.Inbox
	cfg := f.config(func(ctx context.Context, m *weir.Message) error {
		_ = first.Handle(ctx, m)
		return weir.Postpone(time.Hour)
	})
	cfg.NoParking = true // so that the broker delivers them again
	m := testkit.Start(t, cfg)
	first.Await(t, 10)
	m.Stop()
	testkit.Start(t, f.config(second.Handle))

	bodies := map[string]string{}
	for _, m := range second.Await(t, len(msgs)) {
		bodies[m.ID] = string(m.Value)
	}
	testkit.Equal(t, "distinct ids", len(bodies), len(msgs))
	for _, m := range first.Messages() {
		testkit.Equal(t, "the message with id "+m.ID, bodies[m.ID], string(m.Value))
	}
}

func publishNeedsTopic(t *testing.T, f *fixture) {
	err := f.broker.Publish(t.Context(), f.topic, []broker.Message{testkit.Event("lost", 0)})
	if !errors.Is(err, broker.ErrNoDestination) {
		t.Fatalf("Publish to a missing topic gave %v", err)
	}
	f.fill(t, 1, testkit.Event("a", 0))
	testkit.Must(t, f.broker.Ensure(t.Context(), broker.Destination{Name: f.topic, Partitions: 5}))
	testkit.Equal(t, "after Ensure of a topic that exists", f.remaining(t), "a#0")
}

func missingTopicIsAwaited(t *testing.T, f *fixture) {
	var inbox testkit.Inbox
	cfg := f.config(inbox.Handle)
	if f.broker.Traits().Log {
		cfg.Start = weir.StartLatest() // all of a topic that is made later is new
	}
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "a line in the log", func() bool { return m.Log.Has("does not exist") })
	testkit.Contains(t, fmt.Sprint(m.Ready()), f.topic, "does not exist")
	if err := f.broker.Publish(t.Context(), f.topic, []broker.Message{{}}); !errors.Is(err, broker.ErrNoDestination) {
		t.Fatalf("the topic was created by accident: %v", err)
	}

	f.fill(t, 1, testkit.Event("a", 0))
	testkit.Equal(t, "handled", testkit.Names(inbox.Await(t, 1)), "a#0")
	m.WaitReady(t)
}

func deadLetterIsFaithful(t *testing.T, f *fixture) {
	bad := testkit.Event("a", 0)
	bad.Headers = []broker.Header{{Name: "tenant", Value: []byte("\xffblue")}}
	f.fill(t, 1, bad, testkit.Event("a", 1))

	var seen testkit.Inbox
	cfg := f.config(func(ctx context.Context, m *weir.Message) error {
		_ = seen.Handle(ctx, new(m.Clone()))
		if testkit.Parse(m.Value).Seq == 1 {
			return nil
		}
		clear(m.Value)
		clear(m.Headers[0].Value)
		return errors.New("no such customer")
	})
	cfg.Attempts = 3
	cfg.Backoff = time.Millisecond
	cfg.DeadLetter = f.broker.Traits().Join(f.topic, "dlq")
	m := testkit.Start(t, cfg)
	testkit.Equal(t, "attempts", testkit.Names(seen.Await(t, 4)), "a#0 a#0 a#0 a#1")
	m.Stop()
	testkit.Equal(t, "left on the topic", f.remaining(t), "")

	// A dead-letter topic may have several partitions, so wait for the one letter.
	var letters testkit.Inbox
	testkit.Start(t, weir.Config{Broker: f.broker, Topics: []string{cfg.DeadLetter}, Group: f.topic + "-audit", Handler: letters.Handle})
	letter := letters.Await(t, 1)[0]
	testkit.Equal(t, "body", string(letter.Value), string(bad.Value))
	for name, want := range map[string]string{
		"tenant": "\xffblue", "weir-format": "1", "weir-reason": "exhausted", "weir-error": "no such customer",
		"weir-attempts": "3", "weir-topic": f.topic, "weir-group": f.topic, "weir-id": seen.Messages()[0].ID,
	} {
		testkit.Equal(t, name, testkit.Header(letter, name), want)
	}
	if f.broker.Traits().Log {
		testkit.Equal(t, "weir-offset", testkit.Header(letter, "weir-offset"), fmt.Sprint(seen.Messages()[0].Offset))
	}
}

func keyIsKept(t *testing.T, f *fixture) {
	m := testkit.Event("in the body", 0)
	m.Key = []byte("the broker's")
	f.fill(t, 2, m)
	var seen, letters testkit.Inbox
	cfg := f.config(func(ctx context.Context, m *weir.Message) error {
		_ = seen.Handle(ctx, m)
		return weir.Permanent(errors.New("no"))
	})
	cfg.DeadLetter = f.broker.Traits().Join(f.topic, "dlq")
	member := testkit.Start(t, cfg)
	testkit.Equal(t, "key", string(seen.Await(t, 1)[0].Key), string(m.Key))
	testkit.Wait(t, "the dead letter", func() bool { return member.DeadLetters() == 1 })
	testkit.Start(t, weir.Config{Broker: f.broker, Topics: []string{cfg.DeadLetter}, Group: f.topic + "-audit", Handler: letters.Handle})
	testkit.Equal(t, "the letter's key", string(letters.Await(t, 1)[0].Key), string(m.Key))
}

func severalTopics(t *testing.T, f *fixture) {
	other := f.topic + "-other"
	f.fill(t, 1, testkit.Event("a", 0))
	f.createTopic(t, other, 1)
	testkit.Must(t, f.broker.Publish(t.Context(), other, []broker.Message{testkit.Event("b", 0)}))

	var inbox testkit.Inbox
	cfg := f.config(inbox.Handle)
	cfg.Topics = append(cfg.Topics, other)
	testkit.Start(t, cfg)
	topics := map[string]string{}
	for _, m := range inbox.Await(t, 2) {
		topics[testkit.Parse(m.Value).Key] = m.Topic
	}
	testkit.Equal(t, "a's topic", topics["a"], f.topic)
	testkit.Equal(t, "b's topic", topics["b"], other)
}
