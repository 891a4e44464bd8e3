package brokertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/ops/dlq"
	"github.com/weir/weir/internal/ops/doctor"
	"github.com/weir/weir/internal/ops/keys"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// patternConfig has a pattern that matches all the fixture's topics, and all that weir creates for them.
func (f *fixture) patternConfig(handler weir.Handler) weir.Config {
	return weir.Config{Broker: f.broker, TopicPattern: f.topic + ".*", Group: f.topic, Handler: handler}
}

func (f *fixture) tenant(name string) string { return f.topic + "-" + name }

// addTenant creates a topic with these messages on it.
func (f *fixture) addTenant(t *testing.T, name string, partitions int, msgs ...broker.Message) {
	t.Helper()
	f.createTopic(t, f.tenant(name), partitions)
	f.publishTo(t, name, msgs...)
}

func (f *fixture) publishTo(t *testing.T, tenant string, msgs ...broker.Message) {
	t.Helper()
	testkit.Must(t, f.broker.Publish(t.Context(), f.tenant(tenant), msgs))
}

func (f *fixture) removeTenant(t *testing.T, name string) {
	t.Helper()
	testkit.Must(t, f.broker.(ops.Remover).Remove(t.Context(), f.tenant(name), f.tenant("nobody")))
	testkit.Wait(t, "the deletion", func() bool {
		all, err := f.broker.(broker.TopicLister).ListTopics(t.Context())
		return err == nil && !slices.Contains(all, f.tenant(name))
	})
}

// byTenant names the messages, by tenant and then in the order in which they came.
func (f *fixture) byTenant(msgs []*weir.Message) string {
	slices.SortStableFunc(msgs, func(a, b *weir.Message) int { return strings.Compare(a.Topic, b.Topic) })
	var names []string
	for _, m := range msgs {
		names = append(names, strings.TrimPrefix(m.Topic, f.tenant(""))+":"+testkit.Names([]*weir.Message{m}))
	}
	return strings.Join(names, " ")
}

func patternFollowsTopics(t *testing.T, f *fixture) {
	f.addTenant(t, "a", 2, testkit.Event("old", 0))
	f.addTenant(t, "b", 1, testkit.Event("old", 0))
	var inbox testkit.Inbox
	cfg := f.patternConfig(inbox.Handle)
	cfg.Start = weir.StartLatest()
	first := testkit.Start(t, cfg)
	testkit.Wait(t, "all partitions", func() bool { return len(first.Stats().Claims) == 3 && first.Ready() == nil })
	f.publishTo(t, "a", testkit.Event("k", 0))
	f.addTenant(t, "c", 1, testkit.Event("k", 0), testkit.Event("k", 1))
	inbox.Await(t, 3)

	// The new topic goes past the offset that the group has reached in the old one.
	f.removeTenant(t, "b")
	f.removeTenant(t, "c")
	if f.harness.FetchesByName {
		testkit.Wait(t, "the member to see them go", func() bool { return len(first.Stats().Claims) == 2 })
	}
	f.addTenant(t, "c", 1, testkit.Event("k", 2), testkit.Event("k", 3), testkit.Event("k", 4))
	inbox.Await(t, 6)
	testkit.Wait(t, "the deleted topic to be given up", func() bool { return len(first.Stats().Claims) == 3 && first.Ready() == nil })
	first.Stop()
	testkit.Equal(t, "errors in the log", first.Log.Count("level=ERROR"), 0)

	f.addTenant(t, "d", 1, testkit.Event("k", 0))
	second := testkit.Start(t, cfg)
	inbox.Await(t, 7)
	testkit.Wait(t, "all partitions", func() bool { return len(second.Stats().Claims) == 4 && second.Sum().Backlog == 0 })
	testkit.Equal(t, "handled", f.byTenant(inbox.Messages()), "a:k#0 c:k#0 c:k#1 c:k#2 c:k#3 c:k#4 d:k#0")
}

func membersSharePattern(t *testing.T, f *fixture) {
	const tenants, events = 8, 4
	published := map[string]int{}
	publish := func(seq int) {
		for tenant := range tenants {
			key := fmt.Sprint(tenant)
			f.publishTo(t, key, testkit.Event(key, seq))
			published[key]++
		}
	}
	for tenant := range tenants {
		f.createTopic(t, f.tenant(fmt.Sprint(tenant)), 1)
	}
	record := history.NewRecorder()
	cfg := f.patternConfig(testkit.Record(record, testkit.Succeed))
	publish(0)
	first := testkit.Start(t, cfg)
	testkit.Wait(t, "all topics", func() bool { return len(first.Stats().Claims) == tenants })
	second := testkit.Start(t, cfg)
	publish(1)
	testkit.Wait(t, "half of the topics for each", func() bool {
		return len(first.Stats().Claims) == tenants/2 && len(second.Stats().Claims) == tenants/2
	})
	publish(2)
	first.Stop()
	publish(3)
	testkit.Wait(t, "all messages", func() bool { return record.Done() >= tenants*events })
	h := history.History{Published: published, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
}

func patternTakesNoDeadLetters(t *testing.T, f *fixture) {
	var inbox testkit.Inbox
	cfg := f.patternConfig(inbox.Handle)
	reader := testkit.Start(t, cfg)
	testkit.Wait(t, "word that nothing matches", func() bool { return errors.Is(reader.Ready(), broker.ErrNoMatch) })

	f.awaitStatus(t, "the status to say so", func(s *status.Status) bool { return strings.Contains(s.Summary, broker.ErrNoMatch.Error()) })

	// Three other groups fail the message: with the default name for dead letters, with a pattern's, and with one of their own.
	f.addTenant(t, "a", 1, testkit.Event("k", 0))
	fail := func(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no rule for it")) }
	others := []*testkit.Member{
		testkit.Start(t, weir.Config{Broker: f.broker, Topics: []string{f.tenant("a")}, Group: f.tenant("named"), Handler: fail}),
		testkit.Start(t, weir.Config{Broker: f.broker, TopicPattern: f.tenant("a"), Group: f.tenant("shared"), Handler: fail}),
		testkit.Start(t, weir.Config{Broker: f.broker, TopicPattern: f.tenant("a.*"), Group: f.tenant("own"), Handler: fail, DeadLetter: f.tenant("all-failed")}),
	}
	for _, other := range others {
		testkit.Wait(t, "the dead letter", func() bool { return other.DeadLetters() == 1 })
	}
	testkit.Wait(t, "the other group's letter to be passed over", func() bool { return reader.Log.Has("passed over") })
	testkit.Equal(t, "handled", f.byTenant(inbox.Await(t, 1)), "a:k#0")
	for _, c := range reader.Stats().Claims {
		testkit.Equal(t, c.Topic+" is claimed, and has no default name", c.Topic == f.tenant("a") || c.Topic == f.tenant("all-failed"), true)
	}
	testkit.Equal(t, "claims of the group that has named it", len(others[2].Stats().Claims), 1)
}

func patternKeepsTopicsApart(t *testing.T, f *fixture) {
	// Both topics have the same keys, at the same offsets.
	for _, tenant := range []string{"a", "b"} {
		f.addTenant(t, tenant, 1, testkit.Event("held", 0), testkit.Event("held", 1), testkit.Event("good", 0))
	}
	f.addTenant(t, "c", 1, testkit.Event("good", 0))
	var inbox testkit.Inbox
	var mended atomic.Bool
	cfg := f.patternConfig(func(ctx context.Context, m *weir.Message) error {
		if string(m.Key) == "held" && !mended.Load() {
			return weir.Permanent(errors.New("no rule for it"))
		}
		return inbox.Handle(ctx, m)
	})
	cfg.OnExhausted = weir.ExhaustedHold
	m := testkit.Start(t, cfg)
	monitor, s := f.awaitStatus(t, "both held keys", func(s *status.Status) bool {
		return s.Lag == 4 && s.Parked.Messages == 4 && len(s.Parked.TopKeys) == 2 && s.Verdict == status.Degraded
	})
	testkit.Equal(t, "the topics", fmt.Sprint(len(s.Topics), s.Topics[0].Topic), "1/"+cfg.TopicPattern+"/")
	testkit.Equal(t, "the partitions", fmt.Sprint(s.Partitions[0].Parked, s.Partitions[1].Parked, s.Partitions[2].Parked), "2 2 0")
	one := status.Open(status.Target{Broker: f.broker, Group: f.topic, Topics: []string{f.tenant("b")}})
	defer one.Close()
	testkit.Wait(t, "the status of one topic", func() bool {
		s, err := one.Look(t.Context())
		return err == nil && s.Lag == 2 && s.Parked.Keys == 1 && len(s.Parked.TopKeys) == 1
	})
	for _, finding := range doctor.Diagnose(t.Context(), monitor, weir.Config{}) {
		testkit.Equal(t, "is a problem: "+finding.Text, finding.Level == ops.Problem, false)
	}

	waiting, err := keys.Open(t.Context(), monitor)
	testkit.Must(t, err)
	preview, err := waiting.Preview(t.Context(), keys.Request{Action: fleet.DeadLetterAll, Filter: keys.Filter{Error: "no rule"}})
	testkit.Must(t, err)
	_, err = waiting.Apply(t.Context(), preview.Plan)
	testkit.Must(t, err)
	f.awaitStatus(t, "the dead letters", func(s *status.Status) bool { return s.Lag == 0 && s.DeadLetters != nil && *s.DeadLetters == 4 })
	m.Stop()

	sources, err := monitor.DeadLetterSources(t.Context())
	testkit.Must(t, err)
	box, err := dlq.Open(f.broker, f.topic, sources)
	testkit.Must(t, err)
	testkit.Equal(t, "the destinations", fmt.Sprint(box.Destinations()), "["+f.broker.Traits().SharedDeadLetterName(f.topic)+"]")
	n, err := replay(t.Context(), box)
	testkit.Must(t, err)
	testkit.Equal(t, "replayed", n, 4)
	f.awaitStatus(t, "the replays", func(s *status.Status) bool { return s.Lag == 4 && s.Partitions[2].Lag == 0 })
	f.publishTo(t, "a", testkit.Event("held", 2))
	mended.Store(true)
	testkit.Start(t, cfg)
	got := slices.DeleteFunc(inbox.Await(t, 8), func(m *weir.Message) bool { return string(m.Key) == "good" })
	testkit.Equal(t, "handled", f.byTenant(got), "a:held#0 a:held#1 a:held#2 b:held#0 b:held#1")
	for _, m := range got {
		testkit.Equal(t, "the partition", m.Partition, 0)
	}
}

func parkedKeysOutlastPatternChange(t *testing.T, f *fixture) {
	hold := func(cfg weir.Config, parked int64) {
		cfg.OnExhausted = weir.ExhaustedHold
		m := testkit.Start(t, cfg)
		testkit.Wait(t, "the held keys to be parked", func() bool { return m.Sum().ParkedMessages == parked })
		m.Stop()
	}
	fail := func(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no rule for it")) }
	named := weir.Config{Broker: f.broker, Topics: []string{f.tenant("a")}, Group: f.topic, Handler: fail}
	f.addTenant(t, "a", 1, testkit.Event("k", 0), testkit.Event("k", 1))
	hold(named, 2)
	f.addTenant(t, "b", 1, testkit.Event("k", 0), testkit.Event("k", 1))
	f.publishTo(t, "a", testkit.Event("k", 2))
	hold(f.patternConfig(fail), 5)

	var inbox testkit.Inbox
	named.Topics = append(named.Topics, f.tenant("b"))
	named.Handler = inbox.Handle
	f.publishTo(t, "b", testkit.Event("k", 2))
	testkit.Start(t, named)
	testkit.Equal(t, "handled", f.byTenant(inbox.Await(t, 6)), "a:k#0 a:k#1 a:k#2 b:k#0 b:k#1 b:k#2")
}
