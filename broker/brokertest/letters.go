package brokertest

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/verify/testkit"
)

func lettersAreFoundAsShown(t *testing.T, f *fixture) {
	const traceback = "exit status 1: Traceback (most recent call last):\n  File \"bill.py\", line 8, in charge\nKeyError: '库存'"
	keys := map[string]string{"a": "\x00\x00\x00\x80", "b": "\x00\x00\x00\xc8"}
	box := f.box(t)
	list := func(filter dlq.Filter, opts dlq.ListOptions) dlq.Listing {
		t.Helper()
		l, err := box.List(t.Context(), filter, opts)
		testkit.Must(t, err)
		return l
	}
	f.fill(t, 1, testkit.Event("a", 0), testkit.Event("b", 0))
	testkit.Equal(t, "dead letters before a member has run", list(dlq.Filter{}, dlq.ListOptions{}).Count, 0)

	cfg := f.config(func(context.Context, *weir.Message) error { return weir.Permanent(errors.New(traceback)) })
	cfg.Key = func(m *weir.Message) ([]byte, error) { return []byte(keys[testkit.Parse(m.Value).Key]), nil }
	cfg.AppVersion = "1.5"
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the dead letters", func() bool { return m.DeadLetters() == 2 })
	m.Stop()
	first := list(dlq.Filter{Version: "1.5"}, dlq.ListOptions{Latest: 1})
	second := list(dlq.Filter{Version: "1.5"}, dlq.ListOptions{Latest: 1, After: first.Next})
	testkit.Equal(t, "the listing", fmt.Sprintln(first.Versions, first.Errors[0].Pattern, second.Next == ""), "[{1.5 2}] exit status 1: KeyError: '库存' true\n")
	testkit.Contains(t, first.Latest[0].Key+second.Latest[0].Key, "base64:AAAAgA==", "base64:AAAAyA==")

	// One fails again, on a member that has no version.
	replayed, err := box.Replay(t.Context(), dlq.Filter{Key: new("base64:AAAAgA==")}, func(dlq.Listing) {})
	testkit.Must(t, err)
	cfg.AppVersion = ""
	m = testkit.Start(t, cfg)
	testkit.Wait(t, "the new dead letter", func() bool { return m.DeadLetters() == 1 })
	m.Stop()
	again := list(dlq.Filter{ReplayID: replayed.ReplayID}, dlq.ListOptions{Latest: 2})
	testkit.Equal(t, "what has failed again", fmt.Sprintln(again.FailedAgain, again.Versions, again.Latest[0].Key), "1 [{ 1}] base64:AAAAgA==\n")

	f.repeatLetter(t)
	all := list(dlq.Filter{}, dlq.ListOptions{Latest: 5})
	testkit.Equal(t, "counted, listed and repeated", fmt.Sprint(all.Count, len(all.Latest), all.Repeats), "2 2 1")
}

// repeatLetter stores one of the dead letters a second time, as a member does that has crashed after the first.
func (f *fixture) repeatLetter(t *testing.T) {
	t.Helper()
	destination := f.box(t).Destinations()[0]
	var letter broker.Message
	testkit.Must(t, f.broker.(ops.DeadLetterStore).ReadDeadLetters(t.Context(), destination, func(m *broker.Message) error {
		letter = m.Clone()
		return nil
	}))
	for i, h := range letter.Headers {
		if h.Name == broker.HeaderFailedAt {
			letter.Headers[i].Value = []byte(time.Now().Format(time.RFC3339Nano))
		}
	}
	repeat := broker.Message{Key: letter.Key, Value: letter.Value, Headers: letter.Headers, Properties: letter.Properties}
	testkit.Must(t, f.broker.Publish(t.Context(), destination, []broker.Message{repeat}))
}
