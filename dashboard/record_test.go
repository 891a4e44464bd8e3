package dashboard

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

func at(second int) time.Time { return time.Unix(1_800_000_000+int64(second), 0) }

func healthyAt(second int) *status.Status {
	return &status.Status{At: at(second), Verdict: status.Healthy}
}

// blindAt is a look without the broker's view, whose only member was heard so many seconds before.
func blindAt(second int, silence float64) *status.Status {
	return &status.Status{At: at(second), Verdict: status.Stuck, Partial: true, Members: []status.Member{{Heartbeat: &silence}}}
}

func TestAVerdictNeedsFreshEvidence(t *testing.T) {
	var r record
	expect := func(when string, second int, want status.Verdict, age float64) {
		t.Helper()
		verdict, _ := r.verdict(at(second))
		testkit.Equal(t, when, fmt.Sprint(verdict, " ", r.since(at(second), 0).Age), fmt.Sprint(want, " ", age))
	}
	expect("before a look", 0, status.Unknown, 0)
	r.add(healthyAt(0), nil)
	expect("after one", 2, status.Healthy, 2)
	expect("while the next hangs", 9, status.Unknown, 9)
	r.add(healthyAt(10), nil)
	r.add(healthyAt(12), nil)
	r.fail(at(14), errors.New("refused"))
	expect("after one has failed", 14, status.Unknown, 2)
	r.add(healthyAt(16), nil)

	r.add(blindAt(18, 1), nil)
	r.add(blindAt(20, 3), nil)
	expect("on heartbeats from before the broker went", 20, status.Unknown, 4)
	r.add(blindAt(22, 1), nil)
	expect("on one that has come since", 22, status.Stuck, 0)
	r.add(blindAt(24, 3), nil)
	expect("on that same one", 24, status.Unknown, 2)
	r.add(healthyAt(26), nil)

	var frames []string
	for _, f := range r.frames {
		frames = append(frames, fmt.Sprint(time.UnixMilli(f.At).Sub(at(0)), " ", f.AfterGap))
	}
	testkit.Equal(t, "the frames, and whether a gap is before each", strings.Join(frames, ", "), "0s false, 10s true, 12s false, 16s true, 26s true")
}

func TestTheTimelineTellsWhatHappensToMembers(t *testing.T) {
	var line timeline
	second := 0
	// look takes members as "ID VERSION VERDICT STATUS".
	look := func(want string, members ...string) {
		t.Helper()
		second++
		var peers []member.Peer
		for _, text := range members {
			words := strings.Fields(text)
			peers = append(peers, member.Peer{ID: words[0], Version: words[1], Verdict: member.Verdict(words[2]), Status: fleet.Status(words[3]), Started: at(second), LastSeen: at(second)})
		}
		line.add(at(second), peers)
		var got []string
		for _, e := range line.events {
			if e.At == at(second).UnixMilli() {
				got = append(got, strings.TrimSpace(fmt.Sprint(e.Who, " ", e.Kind, " ", e.Version)))
			}
		}
		testkit.Equal(t, fmt.Sprint("the events of look ", second), strings.Join(got, ", "), want)
	}
	look("", "a 1 alive idle")
	look("b joined", "a 1 alive working", "b 1 alive idle")
	look("2 members paused", "a 1 alive paused", "b 1 alive paused")
	look("a resumed, b drained", "a 1 alive idle", "b 1 alive drained")
	look("b left, c deployed 2, d joined", "a 1 suspect idle", "b 1 left offline", "c 2 alive idle", "d 2 alive idle")
	look("a died, e deployed 1", "a 1 dead idle", "b 1 left offline", "e 1 alive idle")
	look("", "a 1 dead idle")
	look("", "e 1 alive idle")
	testkit.Equal(t, "the dead member", line.dead()[0].ID, "a")
	line.add(at(second).Add(keptFor), nil)
	testkit.Equal(t, "what is kept beyond the charts", len(line.dead())+len(line.events), 0)
}
