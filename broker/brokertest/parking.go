package brokertest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

func floodIsParked(t *testing.T, f *fixture) {
	const bad, badPerGood = 3000, 10
	good, published := testkit.Events(30, bad/badPerGood/30)
	published["bad"] = bad
	var msgs []broker.Message
	for seq := range bad {
		if seq%badPerGood == 0 {
			msgs = append(msgs, good[seq/badPerGood])
		}
		msgs = append(msgs, testkit.Event("bad", seq))
	}
	f.fill(t, 1, msgs...)

	record := history.NewRecorder()
	cfg := f.config(testkit.Record(record, func(_ context.Context, m *weir.Message) error {
		if string(m.Key) == "bad" {
			return errors.New("no rule for it")
		}
		return nil
	}))
	cfg.MaxBufferedMessages = bad / 6
	cfg.Attempts = 1000
	first := testkit.Start(t, cfg)
	testkit.Wait(t, "the other keys", func() bool { return record.Done() == len(good) })
	first.Stop()

	cfg.Handler = testkit.Record(record, testkit.Succeed)
	second := testkit.Start(t, cfg)
	testkit.Wait(t, "the parked messages", func() bool { return record.Done() >= len(msgs) })
	f.publish(t, testkit.Event("bad", bad))
	published["bad"]++
	testkit.Wait(t, "the key's return to the source", func() bool { return record.Done() > len(msgs) && second.Sum() == weir.ClaimStats{} })
	h := history.History{Published: published, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

func attemptsOutlastStop(t *testing.T, f *fixture) {
	sent := testkit.Event("a", 0)
	sent.Headers = []broker.Header{{Name: "empty", Value: []byte{}}, {Name: "trace", Value: []byte("\xff1")}}
	f.fill(t, 1, sent)
	const delay = 8 * time.Second
	var inbox testkit.Inbox
	var due, ran atomic.Int64
	cfg := f.config(func(ctx context.Context, m *weir.Message) error {
		_ = inbox.Handle(ctx, new(m.Clone()))
		switch len(inbox.Messages()) {
		case 1, 2:
			return errors.New("no rule for it")
		case 3:
			due.Store(time.Now().Add(delay).UnixMilli())
			return weir.Postpone(delay)
		}
		ran.Store(time.Now().UnixMilli())
		return nil
	})
	cfg.Backoff = time.Millisecond
	first := testkit.Start(t, cfg)
	testkit.Wait(t, "the delay", func() bool { return first.Count(weir.OutcomePostponed) == 1 })
	first.Stop()
	testkit.Start(t, cfg)
	testkit.Wait(t, "the next attempt", func() bool { return ran.Load() != 0 })

	testkit.Equal(t, "the delay was heeded", ran.Load() >= due.Load(), true)
	text := func(m *weir.Message) string {
		return fmt.Sprintf("attempt %d: %s %d %d %s %q %q %q %v %#v %q",
			m.Attempt, m.Topic, m.Partition, m.Offset, m.ID, m.Key, m.BrokerKey, m.Value, m.Time.UTC(), m.Headers, m.Properties)
	}
	got := inbox.Messages()
	testkit.Equal(t, "the message from the parking log", text(got[3]), text(got[2]))
}

func replayGoesFirst(t *testing.T, f *fixture) {
	f.fill(t, 1, testkit.Event("a", 0), testkit.Event("a", 1))
	var handled testkit.Inbox
	cfg := f.config(func(ctx context.Context, m *weir.Message) error {
		if testkit.Parse(m.Value).Seq == 1 && testkit.Header(m, broker.HeaderReplays) == "" {
			return weir.Permanent(errors.New("no rule for it"))
		}
		return handled.Handle(ctx, m)
	})
	m := testkit.Start(t, cfg)
	testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == 1 && m.Stats().Fleet.Connected })
	f.send(t, fleet.Command{Mode: fleet.Pause})
	testkit.Wait(t, "the pause", func() bool { return m.Stats().Fleet.Status == fleet.Paused })
	f.publish(t, testkit.Event("a", 2))
	n, err := replay(t.Context(), f.box(t))
	testkit.Must(t, err)
	testkit.Equal(t, "replayed", n, 1)
	f.send(t, fleet.Command{Mode: fleet.Run})
	testkit.Equal(t, "the order", testkit.Names(handled.Await(t, 3)), "a#0 a#1 a#2")
}
