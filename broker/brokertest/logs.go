package brokertest

import (
	"context"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

func starts(t *testing.T, f *fixture) {
	// Some brokers go by when they stored a message, and none by less than a millisecond.
	f.fill(t, 1, testkit.Event("old", 0))
	between := time.Now().Add(5 * time.Millisecond)
	testkit.Wait(t, "the clock", func() bool { return time.Since(between) > 5*time.Millisecond })
	f.publish(t, testkit.Event("recent", 0))

	cfg := f.config(nil)
	cfg.Start = weir.StartNone()
	testkit.Contains(t, testkit.RunError(t, cfg).Error(), "no position", f.topic)

	// Each member only fixes its group's position. It must last, or what is
	// published before the next start would be skipped.
	wants := map[string]string{}
	for want, start := range map[string]weir.Start{
		"old#0 recent#0 new#0": weir.StartEarliest(),
		"recent#0 new#0":       weir.StartAt(between),
		"new#0":                weir.StartLatest(),
	} {
		cfg := f.config(func(context.Context, *weir.Message) error { return weir.Postpone(time.Hour) })
		cfg.Start = start
		cfg.NoParking = true // so that the messages stay at the source
		cfg.Group = testkit.Name()
		m := testkit.Start(t, cfg)
		m.WaitReady(t)
		m.Stop()
		wants[cfg.Group] = want
	}
	f.publish(t, testkit.Event("new", 0))
	for group, want := range wants {
		var inbox testkit.Inbox
		cfg := f.config(inbox.Handle)
		cfg.Start = weir.StartNone()
		cfg.Group = group
		cfg.Order = weir.OrderPartition
		testkit.Start(t, cfg)
		testkit.Wait(t, "the new message", func() bool {
			got := inbox.Messages()
			return len(got) > 0 && testkit.Parse(got[len(got)-1].Value).Key == "new"
		})
		testkit.Equal(t, "handled", testkit.Names(inbox.Messages()), want)
	}
}

func groupsAreApart(t *testing.T, f *fixture) {
	f.fill(t, 1, testkit.Event("a", 0))
	testkit.Equal(t, "the first group", f.remaining(t), "a#0")
	testkit.Equal(t, "the first group again", f.remaining(t), "")
	testkit.Equal(t, "another group", testkit.Names(testkit.Remaining(t, f.broker, f.topic, f.topic+"-2")[:1]), "a#0")
}

func keylessInOrder(t *testing.T, f *fixture) {
	msgs, published := testkit.Events(1, 200)
	for i := range msgs {
		msgs[i].Key = nil
	}
	f.fill(t, 1, msgs...)
	recorder := history.NewRecorder()
	testkit.Start(t, f.config(testkit.Record(recorder, func(context.Context, *weir.Message) error {
		time.Sleep(100 * time.Microsecond)
		return nil
	})))
	testkit.Wait(t, "every message", func() bool { return recorder.Done() == len(msgs) })
	h := history.History{Published: published, Attempts: recorder.Attempts()}
	testkit.Must(t, h.KeyOrder(), h.NoOverlap())
}
