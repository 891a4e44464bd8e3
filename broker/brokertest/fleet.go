package brokertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

func (f *fixture) control(t *testing.T, member string) broker.Control {
	controller, ok := f.broker.(broker.Controller)
	if !ok {
		t.Fatal("the driver has no control plane")
	}
	control := controller.Control(f.topic, member)
	t.Cleanup(control.Close)
	return control
}

func (f *fixture) send(t *testing.T, c fleet.Command) {
	t.Helper()
	_, err := fleet.Send(t.Context(), f.control(t, ""), c)
	testkit.Must(t, err)
}

func awaitSummary(t *testing.T, m *testkit.Member, what string, cond func(*fleet.Summary) bool) {
	t.Helper()
	testkit.Wait(t, what, func() bool {
		s := m.Stats().Fleet.Summary
		return s != nil && cond(s)
	})
}

func membersAreSeen(t *testing.T, f *fixture) {
	_, err := fleet.Send(t.Context(), f.control(t, ""), fleet.Command{Mode: fleet.Pause})
	testkit.Equal(t, "a command for a group that never ran", errors.Is(err, broker.ErrNoDestination), true)

	f.fill(t, 2)
	cfg := f.config(testkit.Succeed)
	cfg.AppVersion = "1.2"
	stays := testkit.Start(t, cfg)
	leaves := testkit.Start(t, cfg)
	awaitSummary(t, stays, "both members", func(s *fleet.Summary) bool { return s.Alive == 2 })
	leaves.Stop()

	// This one has no place in the group, and falls silent.
	const dies = "test-service-abcdef"
	body := fmt.Appendf(nil, `{"timestamp":%d,"instanceId":%q}`, time.Now().UnixMilli(), dies)
	testkit.Must(t, f.control(t, dies).Post(t.Context(), broker.Heartbeats, broker.Note{Body: body, Detail: []byte(`{"format":1,"seq":1,"every":100}`)}))

	w, err := member.Watch(t.Context(), f.control(t, ""), f.topic, broker.HeartbeatHistory)
	testkit.Must(t, err)
	defer w.Close()
	testkit.Wait(t, "one alive, one gone and one dead", func() bool {
		peers, err := w.Peers(t.Context())
		testkit.Must(t, err)
		has := func(id, version string, v member.Verdict) bool {
			return slices.ContainsFunc(peers, func(p member.Peer) bool { return p.ID == id && p.Version == version && p.Verdict == v })
		}
		return len(peers) == 3 && has(stays.Stats().Fleet.ID, "1.2", member.Alive) && has(leaves.Stats().Fleet.ID, "1.2", member.Left) && has(dies, "", member.Dead)
	})
	absent, err := f.control(t, "").Absent(t.Context(), []string{stays.Stats().Fleet.ID})
	testkit.Must(t, err)
	testkit.Equal(t, "a live member is absent", len(absent), 0)
}

func pauseOutlivesMembersAndNoise(t *testing.T, f *fixture) {
	f.fill(t, 1)
	var inbox testkit.Inbox
	first := testkit.Start(t, f.config(inbox.Handle))
	testkit.Wait(t, "the control plane", func() bool { return first.Stats().Fleet.Connected })
	f.send(t, fleet.Command{Mode: fleet.Pause})
	first.Stop()

	noise := f.control(t, "test-noise-abcdef")
	for _, body := range []string{"\xff{", `{"format":1,"seq":1,"mode":"run"}`, strings.Repeat(" ", broker.MaxNote+1)} {
		testkit.Must(t, noise.Post(t.Context(), broker.Commands, broker.Note{Body: []byte(body)}))
	}
	f.publish(t, testkit.Event("a", 0))
	second := testkit.Start(t, f.config(inbox.Handle))
	testkit.Wait(t, "a paused member with the message", func() bool { return second.Stats().Fleet.Status == fleet.Paused && second.Sum().Buffered == 1 })
	testkit.Equal(t, "ignored", fmt.Sprint(second.Stats().Fleet.Ignored), "map[huge:1 malformed:1 stale:1]")

	awaitSummary(t, second, "an observer", func(s *fleet.Summary) bool { return s.Observer == second.Stats().Fleet.ID })
	for _, feed := range []broker.Feed{broker.Heartbeats, broker.Summaries} {
		testkit.Must(t, noise.Post(t.Context(), feed, broker.Note{Body: []byte("[]")}))
	}
	testkit.Wait(t, "the noise to be counted", func() bool { return second.Stats().Fleet.Ignored[fleet.Malformed] == 3 })
	testkit.Equal(t, "handled in the pause", len(inbox.Messages()), 0)
	f.send(t, fleet.Command{Mode: fleet.Run})
	inbox.Await(t, 1)
}

func ghostKeepsItsOtherTopic(t *testing.T, f *fixture) {
	other := f.topic + "-other"
	f.createTopic(t, other, 1)
	f.fill(t, 1)
	record := history.NewRecorder()
	var dead atomic.Bool
	cfg := f.config(testkit.Record(record, func(context.Context, *weir.Message) error {
		return map[bool]error{true: errors.New("the pool is dead")}[dead.Load()]
	}))
	cfg.Topics = []string{f.topic, other}
	cfg.Attempts = 2
	cfg.Backoff = time.Millisecond
	ghost := testkit.Start(t, cfg)
	testkit.Wait(t, "both claims", func() bool { return len(ghost.Stats().Claims) == 2 })
	// Where members share a topic key by key, this gives it the keys.
	msgs, published := testkit.Events(5, 10)
	f.publish(t, msgs[:5]...)
	testkit.Wait(t, "the first of each key", func() bool { return record.Done() == 5 })
	well := f.config(testkit.Record(record, testkit.Succeed))
	well.Weight = fleet.MinWeight
	peer := testkit.Start(t, well)
	awaitSummary(t, ghost, "the peer", func(s *fleet.Summary) bool { return s.Topics[f.topic].Idle == 2 })

	dead.Store(true)
	f.publish(t, msgs[5:]...)
	testkit.Wait(t, "the peer to do the work", func() bool { return peer.Count(weir.OutcomeDone) == len(msgs)-5 })
	h := history.History{Published: published, Attempts: record.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap())
	testkit.Equal(t, "dead letters", ghost.DeadLetters(), 0)
	testkit.Equal(t, "has the other topic", slices.ContainsFunc(ghost.Stats().Claims, func(c weir.ClaimStats) bool { return c.Topic == other }), true)
}
