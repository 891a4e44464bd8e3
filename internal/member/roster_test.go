package member

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member/feed"
)

var epoch = time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)

func beatOf(id string, seq int64, clock time.Time) broker.Note {
	h := heartbeat{
		Timestamp: stamp(clock.UnixMilli()), InstanceID: id, Version: "1.4.2", Status: fleet.Working, Load: 0.42, Host: "web-12",
		detail: detail{Format: feed.Format, Seq: seq, IntervalMS: 1000, Weight: 1, Workers: 64, Topics: map[string]topicDetail{"t": {Status: fleet.Working, Claims: 1}}},
	}
	n := h.encode()
	n.Group = "g"
	return n
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestHeartbeatBody(t *testing.T) {
	equal(t, "body", string(beatOf("prod-billing-a1b2c3", 1, epoch).Body),
		`{"timestamp":1772323200000,"instanceId":"prod-billing-a1b2c3","version":"1.4.2","status":"working","load":0.42,"host":"web-12"}`)
}

// hearLate feeds heartbeats that are sent each second and delayed, and counts the suspicions.
func hearLate(r *roster, seconds int64, delay func() time.Duration) (suspicions int, last time.Time) {
	for seq := range seconds {
		sent := epoch.Add(time.Duration(seq) * time.Second)
		if at := sent.Add(delay()); at.After(last) {
			last = at
		}
		suspicions += len(r.suspectSilent(last))
		r.add(beatOf("a", seq+1, sent), last, true)
	}
	return suspicions, last
}

func TestDetectorAdapts(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		calm, rough := newRoster("g"), newRoster("g")
		_, end := hearLate(calm, 300, func() time.Duration { return time.Millisecond })
		suspicions, _ := hearLate(rough, 300, func() time.Duration { return time.Duration(random.Float64() * 2 * float64(time.Second)) })
		equal(t, "suspicions under jitter", suspicions, 0)
		equal(t, "more patience under jitter", rough.peers["a"].allowedSilence() > calm.peers["a"].allowedSilence()+time.Second/2, true)
		equal(t, "suspects after two misses", len(calm.suspectSilent(end.Add(2900*time.Millisecond))), 0)
		equal(t, "suspects after three", len(calm.suspectSilent(end.Add(3100*time.Millisecond))), 1)
	}
}

func TestDeathTakesTwoKindsOfEvidence(t *testing.T) {
	r := newRoster("g")
	r.add(beatOf("a", 1, epoch), epoch, true)
	r.markDead([]string{"a"})
	equal(t, "absent but heard", r.list()[0].Verdict, Alive)
	r.suspectSilent(epoch.Add(time.Minute))
	equal(t, "silent but not absent", r.list()[0].Verdict, Suspect)
	r.markDead([]string{"a"})
	equal(t, "both", r.list()[0].Verdict, Dead)
	r.add(beatOf("a", 2, epoch), epoch.Add(time.Minute), true)
	equal(t, "heard again", r.list()[0].Verdict, Alive)
	r.suspectSilent(epoch.Add(12 * time.Minute))
	equal(t, "kept after 10 minutes", len(r.list()), 0)
}

func TestWrongClockIsFlaggedAndDecidesNothing(t *testing.T) {
	r := newRoster("g")
	// The observer's own clock is an hour behind.
	now := epoch.Add(-time.Hour)
	for id, off := range map[string]time.Duration{"a": 0, "b": 4 * time.Second, "c": -time.Second, "early": 6 * time.Second, "late": -24 * time.Hour} {
		r.add(beatOf(id, 1, epoch.Add(off)), now, true)
	}
	equal(t, "suspects", len(r.suspectSilent(now.Add(time.Second))), 0)
	equal(t, "flagged", fmt.Sprint(r.skews()), "map[early:6s late:-24h0m0s]")
}

func TestFreezeIsNoWrongClock(t *testing.T) {
	at := func(second int64) time.Time { return epoch.Add(time.Duration(second) * time.Second) }

	r := newRoster("g")
	r.add(beatOf("thawed", 1, at(0)), at(30), true)
	equal(t, "after a heartbeat that was stamped before its sender froze", len(r.lastingSkews()), 0)
	r.add(beatOf("thawed", 2, at(30)), at(31), true)
	equal(t, "after its next", len(r.lastingSkews()), 0)

	for seq := int64(3); seq < 60; seq++ {
		r.add(beatOf("thawed", seq, at(29+seq)), at(90), true)
		equal(t, "while a reader that was frozen catches up", len(r.skews()), 0)
	}

	r.add(beatOf("slow", 1, at(0)), at(90), true)
	r.add(beatOf("slow", 2, at(1)), at(91), true)
	equal(t, "a clock that stays behind", fmt.Sprint(r.lastingSkews()), "map[slow:-1m30s]")
}

func TestHeartbeatsOfOtherPrograms(t *testing.T) {
	for _, when := range []string{"1772323200000", "1772323200", "1772323200.0", `"2026-03-01T01:00:00+01:00"`} {
		r := newRoster("g")
		for _, id := range []string{"prod-g-abc123", "prod-other-abc123"} {
			r.add(broker.Note{Body: fmt.Appendf(nil, `{"timestamp":%s,"instanceId":%q,"version":"1","status":"UP","load":0.5,"more":1}`, when, id)}, epoch, true)
		}
		peers := r.list()
		equal(t, when, len(peers) == 1 && peers[0].ID == "prod-g-abc123" && peers[0].LastSeen.Equal(epoch) && peers[0].Status == "UP", true)
	}
}

func TestBadHeartbeats(t *testing.T) {
	r := newRoster("g")
	r.add(beatOf("a", 5, epoch), epoch, true)
	with := func(body, detail string) broker.Note {
		return broker.Note{Body: []byte(body), Detail: []byte(detail), Group: "g"}
	}
	const good = `{"timestamp":1772323200000,"instanceId":"b"}`
	for name, c := range map[string]struct {
		note broker.Note
		want fleet.Fault
	}{
		"empty":           {with("", ""), fleet.Malformed},
		"no id":           {with(`{"timestamp":1}`, ""), fleet.Malformed},
		"escape in an id": {with(`{"timestamp":1,"instanceId":"\u001b[2J"}`, ""), fleet.Malformed},
		"deep":            {with(strings.Repeat("[", 60_000), ""), fleet.Malformed},
		"bad detail":      {with(good, "{"), fleet.Malformed},
		"absurd figure":   {with(good, `{"format":1,"topics":{"t":{"rate":1e308}}}`), fleet.Malformed},
		"huge":            {with(good+strings.Repeat(" ", broker.MaxNote), ""), fleet.Huge},
		"replayed":        {beatOf("a", 5, epoch), fleet.Stale},
		"older":           {beatOf("a", 4, epoch.Add(time.Hour)), fleet.Stale},
	} {
		_, _, fault := r.add(c.note, epoch, true)
		equal(t, name, fault, c.want)
	}
	equal(t, "members", len(r.list()), 1)
}

func TestSummaryDoesNotGrowWithTheGroup(t *testing.T) {
	size := func(members int) int {
		r := newRoster("g")
		for i := range members {
			r.add(beatOf(fmt.Sprintf("p-g-%06d", i), 1, epoch), epoch, true)
		}
		z := summarizer{trends: map[string]*trend{}}
		body, err := json.Marshal(z.summarize(r, epoch))
		equal(t, "error", err, nil)
		return len(body)
	}
	equal(t, "bytes for 9 times the members", size(9000), size(1000))
}

func TestBadCommands(t *testing.T) {
	var o commandState
	for _, c := range []struct {
		body string
		want fleet.Fault
		mode fleet.Mode
	}{
		{`{"format":1,"seq":10,"mode":"pause"}`, "", fleet.Pause},
		{`{"format":1,"seq":20,"mode":"run"}`, "", fleet.Run},
		{`{"format":1,"seq":10,"mode":"pause"}`, fleet.Stale, fleet.Run},
		{`{"format":1,"seq":30,"mode":"pause","member":"other"}`, "", fleet.Run},
		{`{"format":2,"seq":40,"mode":"pause"}`, fleet.Malformed, fleet.Run},
		{`{"format":1,"seq":40,"mode":"explode"}`, fleet.Malformed, fleet.Run},
		{`{"format":1,"seq":40,"mode":"pause","concurrency":-1}`, fleet.Malformed, fleet.Run},
		{`{"format":1,"seq":9223372036854775807,"mode":"pause"}`, fleet.Malformed, fleet.Run},
		{`{"format":1,"seq":40,"mode":"pause"}` + strings.Repeat(" ", broker.MaxNote), fleet.Huge, fleet.Run},
		{`{"format":1,"seq":40,"mode":"drain","member":"me"}`, "", fleet.Drain},
	} {
		fault := o.apply(broker.Note{Body: []byte(c.body)}, "me", "")
		equal(t, fmt.Sprintf("%.70s", c.body), fmt.Sprint(fault, o.mode), fmt.Sprint(c.want, c.mode))
	}
}

func TestWeightDoesNotFlap(t *testing.T) {
	// The member is overloaded at its full weight, and has room at any less.
	var d damper
	changes := 0
	for range 3600 {
		steps := d.steps
		load := 0.5
		if steps == 0 {
			load = 1
		}
		d.update(load, 0)
		if d.steps != steps {
			changes++
		}
	}
	equal(t, "fewer than 25 changes in an hour", changes > 2 && changes < 25, true)

	d = damper{}
	for range 100 {
		d.update(1, 1)
	}
	equal(t, "factor when no peer has room", d.factor(), 1)
}
