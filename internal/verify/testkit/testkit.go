// Package testkit has what weir's own tests share, in this module and in the rig.
package testkit

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/history"
)

// patience is far beyond what any wait needs, so that a slow machine fails nothing.
const patience = 2 * time.Minute

// Wait polls until cond holds.
func Wait(t testing.TB, what string, cond func() bool) {
	t.Helper()
	WaitUpTo(t, patience, what, cond)
}

// WaitUpTo is Wait for the long runs.
func WaitUpTo(t testing.TB, limit time.Duration, what string, cond func() bool) {
	t.Helper()
	for start := time.Now(); !cond(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > limit {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Must fails the test on any error.
func Must(t testing.TB, errs ...error) {
	t.Helper()
	for _, err := range errs {
		if err != nil {
			t.Fatal(err)
		}
	}
}

// Lacks leaves a test out, for something that a contributor's machine may not have. In CI that is a failure.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatal("the test needs " + what)
	}
	t.Skip("needs " + what)
}

// Name returns a name for a topic or group that nothing else has.
func Name() string { return "weir-test-" + strings.ToLower(rand.Text()[:10]) }

// A Buffer collects text from many goroutines.
type Buffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *Buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *Buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}

// Has reports whether text has been written.
func (b *Buffer) Has(text string) bool { return strings.Contains(b.String(), text) }

// Count returns how often text has been written.
func (b *Buffer) Count(text string) int { return strings.Count(b.String(), text) }

// NewLog returns a Buffer whose end is shown if the test fails.
func NewLog(t testing.TB) *Buffer {
	b := &Buffer{}
	t.Cleanup(func() {
		if text := b.String(); t.Failed() {
			t.Logf("a member's log:\n%s", text[max(0, len(text)-5000):])
		}
	})
	return b
}

// A Member is a running Consumer.
type Member struct {
	*weir.Consumer
	Log *Buffer

	// Stop drains it, and fails the test if Run did. The test's end calls it too.
	Stop func()
}

// Start runs a Consumer.
func Start(t testing.TB, cfg weir.Config) *Member {
	t.Helper()
	m := &Member{Log: NewLog(t)}
	cfg.Logger = slog.New(slog.NewTextHandler(m.Log, nil))
	var err error
	m.Consumer, err = weir.New(cfg)
	Must(t, err)

	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- m.Run(ctx) }()
	m.Stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil {
			t.Errorf("Run: %v", err)
		}
	})
	t.Cleanup(m.Stop)
	return m
}

// RunError returns the error with which a Consumer refuses to run.
func RunError(t testing.TB, cfg weir.Config) error {
	t.Helper()
	cfg.Logger = slog.New(slog.NewTextHandler(NewLog(t), nil))
	cfg.Handler = func(context.Context, *weir.Message) error {
		t.Error("a message was handled")
		return nil
	}
	c, err := weir.New(cfg)
	Must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	if err = c.Run(ctx); err == nil {
		t.Fatal("Run did not fail")
	}
	return err
}

// WaitReady waits until the member is ready.
func (m *Member) WaitReady(t testing.TB) {
	t.Helper()
	Wait(t, "the member to be ready", func() bool { return m.Ready() == nil })
}

// Sum adds up the member's claims.
func (m *Member) Sum() (sum weir.ClaimStats) {
	for _, c := range m.Stats().Claims {
		sum.Backlog += c.Backlog
		sum.Buffered += c.Buffered
		sum.BufferedBytes += c.BufferedBytes
		sum.Running += c.Running
		sum.ParkedMessages += c.ParkedMessages
	}
	return sum
}

// Count returns how many attempts at the first topic had this outcome.
func (m *Member) Count(o weir.Outcome) int { return int(m.Stats().Topics[0].Attempts[o]) }

// DeadLetters returns how many dead letters of the first topic it has stored.
func (m *Member) DeadLetters() (n int) {
	for _, count := range m.Stats().Topics[0].DeadLetters {
		n += int(count)
	}
	return n
}

// Event returns a message whose body names it.
func Event(key string, seq int) broker.Message {
	body, _ := json.Marshal(history.Message{Key: key, Seq: seq})
	return broker.Message{Key: []byte(key), Value: body, ID: rand.Text()}
}

// Events returns perKey events of each of the keys "k0", "k1" and so on, mixed.
func Events(keys, perKey int) (msgs []broker.Message, published map[string]int) {
	published = map[string]int{}
	for seq := range perKey {
		for k := range keys {
			key := fmt.Sprint("k", k)
			msgs, published[key] = append(msgs, Event(key, seq)), perKey
		}
	}
	return msgs, published
}

// Parse returns the name in an Event's body.
func Parse(body []byte) (m history.Message) {
	_ = json.Unmarshal(body, &m) // any other body has the zero name
	return m
}

// EventKey takes an Event's key from its body, which works on any broker.
var EventKey = weir.JSONField("key")

// Record returns a handler that records each attempt of next at an Event.
func Record(r *history.Recorder, next weir.Handler) weir.Handler {
	return func(ctx context.Context, m *weir.Message) (err error) {
		end := r.Begin(Parse(m.Value), "")
		defer func() { end(err == nil) }()
		return next(ctx, m)
	}
}

// Succeed is a handler that does nothing.
func Succeed(context.Context, *weir.Message) error { return nil }

// Hang is a handler that waits until it is cancelled.
func Hang(ctx context.Context, _ *weir.Message) error {
	<-ctx.Done()
	return ctx.Err()
}

// An Inbox keeps the messages that it is handed.
type Inbox struct {
	mu   sync.Mutex
	msgs []*weir.Message
}

// Handle is a weir.Handler.
func (i *Inbox) Handle(_ context.Context, m *weir.Message) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.msgs = append(i.msgs, m)
	return nil
}

// Messages returns what has come so far.
func (i *Inbox) Messages() []*weir.Message {
	i.mu.Lock()
	defer i.mu.Unlock()
	return slices.Clone(i.msgs)
}

// Await returns what has come, once that is at least n.
func (i *Inbox) Await(t testing.TB, n int) []*weir.Message {
	t.Helper()
	Wait(t, fmt.Sprint(n, " messages"), func() bool { return len(i.Messages()) >= n })
	return i.Messages()
}

// Remaining consumes all that a group has left on a topic of one partition, or
// on a queue. It publishes a last message, to know when it has seen everything.
func Remaining(t testing.TB, b broker.Broker, topic, group string) []*weir.Message {
	t.Helper()
	last := Name()
	Must(t, b.Publish(t.Context(), topic, []broker.Message{{Value: []byte(last)}}))
	var inbox Inbox
	m := Start(t, weir.Config{
		Broker: b, Topics: []string{topic}, Group: group, Order: weir.OrderPartition,
		DeadLetter: b.Traits().Join(strings.TrimSuffix(topic, ".dlq"), "unused"), Handler: inbox.Handle,
	})
	defer m.Stop()
	var msgs []*weir.Message
	Wait(t, "the end of "+topic, func() bool {
		msgs = inbox.Messages()
		return len(msgs) > 0 && string(msgs[len(msgs)-1].Value) == last
	})
	return msgs[:len(msgs)-1]
}

// Names returns the names of Events, as in "a#0 b#0".
func Names(msgs []*weir.Message) string {
	names := make([]string, len(msgs))
	for i, m := range msgs {
		names[i] = Parse(m.Value).String()
	}
	return strings.Join(names, " ")
}

// Header returns a header's text, or "".
func Header(m *weir.Message, name string) string {
	value, _ := m.Header(name)
	return string(value)
}

// Equal reports a difference as an error of the test.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300s, want %.300s", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

// Contains reports an error of the test unless text has each part.
func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in %.2000q", part, text)
		}
	}
}
