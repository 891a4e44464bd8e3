package scenario

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// Native is the Target of a broker with keys of its own, whose server script can produce through its Java client.
var Native = Target{
	Open:    func(t *testing.T) broker.Broker { return harness.Open(t, harness.URL()) },
	Create:  func(t *testing.T) string { return NewTopic(t, 3).Name },
	Foreign: produce,
}

func produce(t *testing.T, topic string, lines []string) {
	var input strings.Builder
	for _, line := range lines {
		input.WriteString(testkit.Parse([]byte(line)).Key + "\t" + line + "\n")
	}
	harness.Run(t, input.String(), harness.Own(t, "RIG_CONTROL"), "produce", topic)
}

// NativeDrill is Drill with a restart of the broker, and a part of the input from its Java client.
// On a pair of brokers, a failover takes the place of the restart.
func NativeDrill(t *testing.T) {
	control := harness.Own(t, "RIG_CONTROL")
	verb := "restart"
	if os.Getenv("RIG_PAIR") != "" {
		verb = "failover"
	}
	Drill(t, "--restart", control+" "+verb, "--producer", control+" produce")
}

// A Topic is one of a test's own. Its group has the same name.
type Topic struct {
	T      *testing.T
	Name   string
	Broker broker.Broker
}

// NewTopic creates one through the driver.
func NewTopic(t *testing.T, partitions int) *Topic {
	tp := &Topic{T: t, Name: testkit.Name(), Broker: harness.Open(t, harness.URL())}
	testkit.Must(t, tp.Broker.Ensure(t.Context(), broker.Destination{Name: tp.Name, Partitions: partitions}))
	t.Cleanup(func() { Remove(t, tp.Name) })
	return tp
}

// Remove clears a topic away, unless the whole server goes after the tests.
func Remove(t *testing.T, topic string) {
	if harness.IsOwn() {
		return
	}
	b := harness.Open(t, harness.URL())
	for _, name := range []string{topic, b.Traits().DeadLetterName(topic, topic)} {
		_ = b.(ops.Remover).Remove(context.Background(), name, topic) // Classic cannot
	}
}

// Publish publishes through the driver.
func (tp *Topic) Publish(msgs ...broker.Message) {
	tp.T.Helper()
	testkit.Must(tp.T, tp.Broker.Publish(tp.T.Context(), tp.Name, msgs))
}

// Produce publishes events through the broker's Java client.
func (tp *Topic) Produce(msgs ...broker.Message) { produce(tp.T, tp.Name, linesOf(msgs)) }

// Config is that of a member.
func (tp *Topic) Config(handler weir.Handler) weir.Config {
	return weir.Config{Broker: tp.Broker, Topics: []string{tp.Name}, Group: tp.Name, Handler: handler}
}

// Via returns the same topic, through another URL.
func (tp *Topic) Via(url string) *Topic { return &Topic{tp.T, tp.Name, harness.Open(tp.T, url)} }

// FailAndReplay makes dead letters of the topic's n messages, and replays them. It returns what the handler saw each time, by key.
func (tp *Topic) FailAndReplay(n int) (first, again map[string]*weir.Message) {
	var inbox testkit.Inbox
	m := testkit.Start(tp.T, tp.Config(func(ctx context.Context, m *weir.Message) error {
		if _ = inbox.Handle(ctx, m); testkit.Header(m, broker.HeaderReplays) == "" {
			return weir.Permanent(errors.New("not the first time"))
		}
		return nil
	}))
	defer m.Stop()
	testkit.Wait(tp.T, "the dead letters", func() bool { return m.DeadLetters() == n })
	box, err := dlq.Open(tp.Broker, tp.Name, []broker.Topic{{Name: tp.Name, DeadLetter: tp.Broker.Traits().DeadLetterName(tp.Name, tp.Name)}})
	testkit.Must(tp.T, err)
	_, err = box.Replay(tp.T.Context(), dlq.Filter{}, func(dlq.Listing) {})
	testkit.Must(tp.T, err)
	first, again = map[string]*weir.Message{}, map[string]*weir.Message{}
	for i, m := range inbox.Await(tp.T, 2*n) {
		[]map[string]*weir.Message{first, again}[i/n][string(m.Key)] = m
	}
	return first, again
}

// SeekByTime moves a group back with the command.
func SeekByTime(t *testing.T) {
	tp := NewTopic(t, 2)
	msgs, _ := testkit.Events(10, 2)
	tp.Publish(msgs[:10]...)
	between := time.Now().Truncate(time.Second).Add(time.Second)
	testkit.Wait(t, "the clock", func() bool { return time.Since(between) > time.Millisecond })
	tp.Publish(msgs[10:]...)
	consume := func(n int) (names []string) {
		var inbox testkit.Inbox
		m := testkit.Start(t, tp.Config(inbox.Handle))
		inbox.Await(t, n)
		m.Stop()
		return slices.Sorted(strings.FieldsSeq(testkit.Names(inbox.Messages())))
	}
	consume(20)
	testkit.Contains(t, harness.Run(t, "", harness.Binary(), "seek", "--group", tp.Name, "--to", between.Format(time.RFC3339), "--yes"), "10 messages will be repeated, and 0 skipped")
	testkit.Equal(t, "repeated", strings.Join(consume(10), " "), "k0#1 k1#1 k2#1 k3#1 k4#1 k5#1 k6#1 k7#1 k8#1 k9#1")
}

// Carries checks that a message can be published and consumed through b, and closes that.
func Carries(t *testing.T, b broker.Broker) {
	t.Helper()
	tp := NewTopic(t, 1)
	tp.Broker = b
	tp.Publish(testkit.Event("a", 0))
	testkit.Equal(t, "what it carries", testkit.Names(testkit.Remaining(t, b, tp.Name, tp.Name)), "a#0")
	testkit.Must(t, b.Close())
}

// Logins checks that each of the good URLs carries a message, and that each of the bad ones is refused with its fix, and without the password hunter2.
func Logins(t *testing.T, good []string, bad map[string]string) {
	tp := NewTopic(t, 1)
	for _, url := range good {
		b, err := drivers.Open(url)
		testkit.Must(t, err)
		Carries(t, b)
	}
	for url, fix := range bad {
		text := testkit.RunError(t, tp.Via(url).Config(nil)).Error()
		testkit.Contains(t, text, fix)
		testkit.Equal(t, "the error has the password", strings.Contains(text, "hunter2"), false)
	}
}
