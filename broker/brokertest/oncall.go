package brokertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/seek"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

func (f *fixture) box(t *testing.T) *dlq.Client {
	box, err := dlq.Open(f.broker, f.topic, []broker.Topic{{Name: f.topic, DeadLetter: f.broker.Traits().DeadLetterName(f.topic, f.topic)}})
	testkit.Must(t, err)
	return box
}

func replay(ctx context.Context, box *dlq.Client) (int, error) {
	r, err := box.Replay(ctx, dlq.Filter{}, func(dlq.Listing) {})
	return int(r.Done), err
}

func replayIsFaithful(t *testing.T, f *fixture) {
	original := testkit.Event("a", 0)
	original.Time = time.Now().Add(-time.Hour).Truncate(time.Second) // old, but within any usual retention
	original.Headers = []broker.Header{{Name: "empty", Value: []byte{}}, {Name: "trace", Value: []byte("\xff1")}}
	original.Properties = []broker.Header{{Name: broker.ContentType, Value: []byte("text/json")}}
	f.fill(t, 3, original)
	var inbox testkit.Inbox
	cfg := f.config(func(ctx context.Context, m *weir.Message) error {
		_ = inbox.Handle(ctx, m)
		if testkit.Header(m, broker.HeaderReplays) != "2" {
			return weir.Permanent(errors.New("not yet"))
		}
		return nil
	})
	m := testkit.Start(t, cfg)
	box := f.box(t)
	for round := 1; round <= 2; round++ {
		testkit.Wait(t, "the dead letter", func() bool { return m.DeadLetters() == round })
		n, err := replay(t.Context(), box)
		testkit.Must(t, err)
		testkit.Equal(t, "replayed", n, 1)
	}
	got := inbox.Await(t, 3)
	text := func(m *weir.Message) string {
		headers := slices.DeleteFunc(m.Headers, func(h broker.Header) bool {
			return h.Name == broker.HeaderReplays || h.Name == broker.HeaderFirstFailedAt || h.Name == broker.HeaderReplayID
		})
		return fmt.Sprintf("%s %d %d %s %q %q %q %v %#v %q", m.Topic, m.Partition, m.Offset, m.ID, m.Key, m.BrokerKey, m.Value, m.Time.UTC(), headers, m.Properties)
	}
	testkit.Equal(t, "after two replays", text(got[2]), text(got[0]))
	m.Stop()

	if f.broker.Traits().Log {
		s, err := f.broker.(ops.GroupDescriber).DescribeGroup(t.Context(), f.topic, nil)
		testkit.Must(t, err)
		testkit.Equal(t, "partitions, of the source alone", len(s.Parts), 3)
		var stored int64
		for _, p := range s.Parts {
			stored += max(p.End-p.Start, p.Added)
		}
		testkit.Equal(t, "messages on the source", stored, 1)
	}
}

func replayResumes(t *testing.T, f *fixture) {
	// The first replay takes one batch, which is not all of them.
	msgs, published := testkit.Events(300, 4)
	f.fill(t, 2)
	record := history.NewRecorder()
	succeed := testkit.Record(record, testkit.Succeed)
	cfg := f.config(func(ctx context.Context, m *weir.Message) error {
		if testkit.Header(m, broker.HeaderReplays) != "" {
			return succeed(ctx, m)
		}
		if testkit.Parse(m.Value).Seq < 0 {
			return nil
		}
		return weir.Permanent(errors.New("no"))
	})
	cfg.Concurrency = 1
	first := testkit.Start(t, cfg)
	for round := range 4 {
		// Successes between them keep the failures from looking like an outage.
		var mixed []broker.Message
		for i, m := range msgs[300*round:][:300] {
			mixed = append(mixed, m, testkit.Event(fmt.Sprint("good", i), -1))
		}
		f.publish(t, mixed...)
		testkit.Wait(t, "the dead letters", func() bool {
			return first.DeadLetters() == 300*(round+1) && first.Count(weir.OutcomeDone) == 300*(round+1)
		})
	}
	first.Stop()

	box := f.box(t)
	_, err := box.Show(t.Context(), "000000")
	testkit.Contains(t, fmt.Sprint(err), "no dead letter has the id")
	interrupted, interrupt := context.WithCancel(t.Context())
	box.Progress = func(stage string, _, _ int64) {
		if stage == "replaying" {
			interrupt()
		}
	}
	sent, err := replay(interrupted, box)
	testkit.Equal(t, "it was interrupted part of the way", errors.Is(err, context.Canceled) && sent > 0 && sent < len(msgs), true)
	box.Progress = nil
	cfg.Concurrency = 0

	second := testkit.Start(t, cfg)
	testkit.Wait(t, "the first part", func() bool { return record.Done() == sent })
	second.Stop()
	for _, want := range []int{len(msgs) - sent, 0} {
		n, err := replay(t.Context(), box)
		testkit.Must(t, err)
		testkit.Equal(t, "replayed", n, want)
	}
	testkit.Start(t, cfg)
	testkit.Wait(t, "the rest", func() bool { return record.Done() >= len(msgs) })
	h := history.History{Published: published, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

// holdOne starts a member that holds the first of 30 events, and so the two others of its key.
func (f *fixture) holdOne(t *testing.T) *testkit.Member {
	msgs, _ := testkit.Events(10, 3)
	f.fill(t, 1, msgs...)
	cfg := f.config(func(_ context.Context, m *weir.Message) error {
		if testkit.Parse(m.Value) == (history.Message{Key: "k0"}) {
			return errors.New("no rule for it")
		}
		return nil
	})
	cfg.Attempts = 1
	cfg.OnExhausted = weir.ExhaustedHold
	return testkit.Start(t, cfg)
}

func (f *fixture) awaitStatus(t *testing.T, what string, cond func(*status.Status) bool) (*status.Monitor, status.Status) {
	t.Helper()
	monitor := status.Open(status.Target{Broker: f.broker, Group: f.topic})
	t.Cleanup(monitor.Close)
	var s status.Status
	testkit.Wait(t, what, func() bool {
		var err error
		time.Sleep(100 * time.Millisecond)
		s, err = monitor.Look(t.Context())
		return err == nil && cond(&s)
	})
	return monitor, s
}

func stuckIsSeenAndSkipped(t *testing.T, f *fixture) {
	m := f.holdOne(t)
	testkit.Wait(t, "the control plane", func() bool { return m.Stats().Fleet.Summary != nil })
	verdict, parked := status.Stuck, int64(0)
	if _, parks := f.broker.(ops.ParkingStore); parks {
		verdict, parked = status.Degraded, 3
	}
	monitor, s := f.awaitStatus(t, "a held key, and a lag of only its messages", func(s *status.Status) bool {
		return s.Verdict == verdict && s.Lag == 3 && s.Parked.Messages == parked && len(s.Stuck) > 0
	})
	testkit.Contains(t, s.Summary, "key k0 on ", "has been stuck for", "attempt 1, held, no rule for it")
	testkit.Must(t, monitor.Skip(t.Context(), s.Stuck[0].Member, s.Stuck[0].Serial))
	f.awaitStatus(t, "health", func(s *status.Status) bool { return s.Verdict == status.Healthy && s.Lag == 0 && *s.DeadLetters == 1 })

	r, err := f.box(t).Purge(t.Context(), dlq.Filter{Reason: "skipped"}, func(dlq.Listing) {})
	testkit.Must(t, err)
	testkit.Equal(t, "purged", r.Done, 1)
	m.Stop()
	f.awaitStatus(t, "nobody", func(s *status.Status) bool { return s.Verdict == status.NoMembers && *s.DeadLetters == 0 })
}

func seekClearsProgress(t *testing.T, f *fixture) {
	m := f.holdOne(t)
	seeks := f.broker.(ops.Seeker)
	testkit.Wait(t, "the other keys", func() bool { return m.Count(weir.OutcomeDone) == 27 && m.Stats().Fleet.Connected })
	to := []ops.Position{{Topic: f.topic, Offset: 5}}
	testkit.Contains(t, fmt.Sprint(seeks.Seek(t.Context(), f.topic, to)), "asks for partitions")

	testkit.Wait(t, "the held key to be parked", func() bool { return m.Sum().ParkedMessages == 3 })
	f.send(t, fleet.Command{Mode: fleet.Drain})
	var s ops.GroupDescription
	testkit.Wait(t, "an idle member", func() bool {
		s, _ = seeks.DescribeGroup(t.Context(), f.topic, nil)
		return len(s.Consumers) == 1 && s.Consumers[0].Idle
	})
	first := s.Parts[0].Start
	preview, err := seek.NewPreview(t.Context(), seeks, seek.Request{Group: f.topic, Goal: seek.Goal{Offsets: map[int32]int64{0: first + 5}}})
	testkit.Must(t, err)
	testkit.Must(t, preview.Apply(t.Context(), seeks, f.topic))
	// The position has passed the parked messages, so it is the undo that must lead back to the first.
	move := preview.Moves[0]
	testkit.Equal(t, "the move", move, seek.Move{
		Topic: f.topic, From: move.From, To: first + 5, Undo: first, Repeated: 23, Skipped: 1, Forgotten: 27,
		Parked: seek.Parked{Keys: 1, Messages: 3, Skipped: 1, Reread: 2},
	})
	f.send(t, fleet.Command{Mode: fleet.Run})
	testkit.Wait(t, "all from offset 5", func() bool { return m.Count(weir.OutcomeDone) == 27+25 && m.Sum().Backlog == 0 })
	testkit.Equal(t, "parked after the seek", m.Sum().ParkedMessages, 0)
}

func diagnosisFindsProblems(t *testing.T, f *fixture) {
	f.fill(t, 1, testkit.Event("a", 0))
	m := testkit.Start(t, f.config(testkit.Succeed))
	testkit.Wait(t, "a member at work", func() bool { return m.Count(weir.OutcomeDone) == 1 && m.Stats().Fleet.Connected })
	problems := func(topic string) (texts []string) {
		patient := ops.Target{Group: f.topic, Timeout: weir.DefaultTimeout, Topics: []broker.Topic{{Name: topic, DeadLetter: f.broker.Traits().DeadLetterName(topic, f.topic)}}}
		findings, err := f.broker.(ops.Diagnoser).Diagnose(t.Context(), patient)
		testkit.Must(t, err)
		for _, one := range findings {
			if one.Level == ops.Problem {
				texts = append(texts, one.Text)
			}
		}
		return texts
	}
	testkit.Wait(t, "no problem", func() bool { return len(problems(f.topic)) == 0 })
	testkit.Contains(t, fmt.Sprint(problems(f.topic+"-typo")), f.topic+"-typo")
}
