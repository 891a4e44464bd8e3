package status

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/member"
)

// A scene is two members with two partitions each, which finish 100 messages a second each.
type scene struct {
	facts
	paces    [2]member.Pace
	reports  [2]member.Report
	lag      int64
	arrivals int64
	owner    string
}

func (s *scene) topic(member int) *member.TopicReport { return &s.reports[member].Topics[0] }

// others has another program run the group.
func (s *scene) others() {
	s.peers, s.owner, s.described.Consumers = nil, "java-1", []ops.Consumer{{ID: "java-1"}}
}

// parkFailingKeys has the first member park n keys with a message each, which it reports as stuck in this state.
func (s *scene) parkFailingKeys(n int, state member.StuckState) {
	s.topic(0).Parking = &member.ParkingReport{
		Failing: n, Logs: map[string]map[int32]member.ParkedCount{"log": {0: {Keys: n, Messages: int64(n), Waiting: int64(n)}}},
	}
	s.reports[0].Stuck = slices.Repeat([]member.Stuck{{Topic: "t", Since: s.at, State: state, Parked: true}}, n)
}

func judgeScene(change func(*scene)) Status {
	now := time.Unix(1e9, 0)
	s := &scene{facts: facts{at: now, log: true, topics: []broker.Topic{{Name: "t"}}, history: &history{}}, lag: 50, arrivals: 200, owner: "m0"}
	for i := range 2 {
		s.paces[i] = member.Pace{Status: fleet.Working, Claims: 2, Rate: 100, Buffered: 1000}
		s.reports[i] = member.Report{Settings: member.Settings{Order: "key", Concurrency: 8, Batch: 1}, Topics: []member.TopicReport{{Topic: "t", Motion: &member.Motion{Active: []int32{0}}}}}
		s.peers = append(s.peers, member.Peer{ID: fmt.Sprint("m", i), Verdict: member.Alive, Weight: 1, LastSeen: now, Report: &s.reports[i]})
	}
	change(s)
	for i := range s.peers {
		s.peers[i].Status, s.peers[i].Paces = s.paces[i].Status, map[string]member.Pace{"t": s.paces[i]}
	}
	var views []*topicView
	for _, back := range []int64{14, 0} {
		s.described.Parts = []ops.PartitionLag{{Topic: "t", Owner: s.owner, Lag: s.lag, End: 1e6 - back*s.arrivals, Position: 1e6 - back*s.arrivals - s.lag}}
		s.at = now.Add(-time.Duration(back) * time.Second)
		views = s.record()
	}
	return s.judge(views)
}

func TestVerdicts(t *testing.T) {
	both := func(s *scene, status fleet.Status) { s.paces[0].Status, s.paces[1].Status = status, status }
	for want, change := range map[string]func(*scene){
		"healthy//keeps up/": func(*scene) {},
		"no members/no-members/m0, died/m": func(s *scene) {
			s.peers = s.peers[:1]
			s.peers[0].Verdict = member.Dead
		},
		"unknown/silent-member/still has them/": func(s *scene) {
			s.peers[0].Verdict, s.peers[1].Verdict = member.Suspect, member.Suspect
			s.described.Consumers = []ops.Consumer{{ID: "m0"}, {ID: "m1"}}
		},
		"paused/paused/the group is paused/": func(s *scene) { both(s, fleet.Paused) },
		"paused/paused/member m1 is paused/": func(s *scene) { s.paces[1].Status = fleet.Paused },
		"stuck/not-ready/does not exist/":    func(s *scene) { both(s, fleet.Starting); s.topic(0).NotReady = "does not exist" },
		"outage/outage/HTTP 503/": func(s *scene) {
			both(s, fleet.Failing)
			s.topic(0).Error.Text = "HTTP 503"
		},
		"outage/outage/connection refused/": func(s *scene) {
			both(s, fleet.Idle)
			s.topic(0).FailedMessages = 1
			s.topic(0).Error = member.LastError{Text: "the handler is away: connection refused", Kind: member.HandlerAway}
		},
		"outage/outage/its calls hang/": func(s *scene) {
			both(s, fleet.Idle)
			s.paces[0].LatencyMS, s.reports[0].Stuck = 20, slices.Repeat([]member.Stuck{{Topic: "t", Since: s.at.Add(-11 * time.Second), State: member.Running}}, 8)
		},
		"falling behind/backlog/none has finished/": func(s *scene) {
			both(s, fleet.Idle)
			s.lag, s.topic(0).Saturated, s.paces[0].Rate, s.paces[1].Rate = 5000, true, 0, 0
		},
		"healthy/health-check/works on/": func(s *scene) {
			s.peers, s.paces[0].Status, s.reports[0].HealthError = s.peers[:1], fleet.Failing, "no answer"
		},
		"healthy//at work on 1,000/": func(s *scene) {
			s.lag, s.paces[0].LatencyMS, s.reports[0].Hot = 1000, 10, []member.HotKey{{Topic: "t", Key: "a", Waiting: 50}}
		},
		"no members/no-members/consumes other/": func(s *scene) { s.topics = append(s.topics, broker.Topic{Name: "other"}) },
		"unknown/unseen/may be stuck/":          func(s *scene) { s.others(); s.log, s.lag = false, 0 },
		"healthy//at work on 5 messages/": func(s *scene) { // a long job, on the last of a partition's four slices
			s.lag, s.arrivals, s.paces[0].Rate, s.paces[1].Rate = 5, 0, 0, 0
			s.topic(0).Motion, s.topic(1).Motion = &member.Motion{Shards: 4, Active: []int32{3}}, &member.Motion{Shards: 4}
		},
		"healthy/ghost/m1 is a ghost/": func(s *scene) { s.paces[1].Status = fleet.Ghost },
		"stuck/ghost/m1 fails while the others succeed/": func(s *scene) {
			s.paces[1].Status, s.topic(1).FailedMessages, s.reports[1].Stuck = fleet.Failing, 20, []member.Stuck{{Topic: "t", Since: s.at}}
		},
		"stuck/stuck-key/key cart-81 on partition 3 has been stuck for 12 minutes: attempt 6, HTTP 500/": func(s *scene) {
			s.lag, s.reports[0].Hot = 5000, []member.HotKey{{Topic: "t", Partition: 3, Key: "cart-81", Waiting: 4990}}
			s.reports[0].Stuck = []member.Stuck{{Topic: "t", Partition: 3, Key: "cart-81", Since: s.at.Add(-12 * time.Minute), Attempt: 6, Behind: 4989, Error: member.LastError{Text: "HTTP 500\nmore"}}}
		},
		"falling behind/hot-key/key a is hot/": func(s *scene) { s.lag, s.reports[0].Hot = 5000, []member.HotKey{{Topic: "t", Key: "a", Waiting: 900}} },
		"healthy//at work on 5,000/": func(s *scene) { // they wait for their batch
			s.lag, s.reports[0].Hot = 5000, []member.HotKey{{Topic: "t", Key: "a", Waiting: 900}}
			s.reports[0].Settings.BatchWait = 30 * time.Second
		},
		"falling behind/failing-key/key a does not succeed/": func(s *scene) {
			s.lag, s.reports[0].Hot = 5000, []member.HotKey{{Topic: "t", Key: "a", Waiting: 900, Fails: true}}
		},
		"healthy/parked/mostly of tenant acme/": func(s *scene) {
			s.topic(0).Parking = &member.ParkingReport{
				Logs: map[string]map[int32]member.ParkedCount{"log": {0: {Keys: 4, Messages: 100}}}, Tenants: []member.ParkedTenant{{Tenant: "acme", Keys: 4, Messages: 100}},
			}
		},
		"degraded/failing-key/8 parked keys failed/": func(s *scene) { // their retries hang, and there is no other work
			both(s, fleet.Idle)
			s.parkFailingKeys(8, member.Running)
			s.lag, s.paces[0].LatencyMS = 0, 20
		},
		"falling behind/partition-order/one at a time/p": func(s *scene) {
			s.lag, s.reports[0].Hot = 5000, []member.HotKey{{Topic: "t", Whole: true, Waiting: 900}}
		},
		"falling behind/concurrency/grows by 100/mc":     func(s *scene) { s.lag, s.arrivals, s.topic(0).Saturated = 5000, 300, true },
		"healthy/concurrency/done in 25 seconds/cp":      func(s *scene) { s.lag, s.arrivals, s.topic(0).Saturated, s.paces[0].Claims = 5000, 0, true, 1 },
		"falling behind/rate-limit/limited to 100/m":     func(s *scene) { s.lag, s.reports[0].Settings.Rate = 5000, 100 },
		"falling behind/overload/only 3 jobs at a time/": func(s *scene) { s.lag, s.topic(0).Throttled = 5000, 3 },
		"falling behind/overload/95% load/m":             func(s *scene) { s.lag, s.topic(0).Saturated, s.peers[0].Load = 5000, true, 0.95 },
		"healthy//at work on 2,000/":                     func(s *scene) { s.others(); s.lag = 2000 },
		"falling behind/backlog/not shrinking/p":         func(s *scene) { s.others(); s.lag = 50_000 },
		"stuck/no-commits/at least 14 seconds/":          func(s *scene) { s.others(); s.arrivals = 0 },
	} {
		s, parts := judgeScene(change), strings.Split(want, "/")
		help := ""
		for i, helps := range []bool{s.WouldHelp.Members, s.WouldHelp.Concurrency, s.WouldHelp.Partitions} {
			if helps {
				help += "mcp"[i : i+1]
			}
		}
		if string(s.Verdict) != parts[0] || string(s.Cause) != parts[1] || !strings.Contains(s.Summary, parts[2]) || help != parts[3] || len(s.Findings) > 1 {
			t.Errorf("want %s, got cause %q, help %q and\n%s", want, s.Cause, help, s.Text())
		}
	}
}

func TestWrongTimestampDoesNotHideABacklog(t *testing.T) {
	now := time.Unix(1e9, 0)
	for name, stamp := range map[string]time.Time{
		"a day ahead": now.Add(24 * time.Hour), "microseconds": time.UnixMilli(now.UnixMicro()), "seconds": time.UnixMilli(now.Unix()),
	} {
		j := judge{facts: &facts{at: now, log: true}}
		j.checkOthersBacklog(&topicView{lag: 5000, parts: []ops.PartitionLag{{Lag: 5000, Oldest: stamp}}})
		if len(j.Findings) != 1 || j.Findings[0].Verdict != FallingBehind || strings.Contains(j.Findings[0].Text, "the oldest is") {
			t.Errorf("%s: %+v", name, j.Findings)
		}
	}
}

func TestStuckMessageIsDescribedByWhatWaitsForIt(t *testing.T) {
	for want, c := range map[string]struct {
		log   bool
		stuck member.Stuck
	}{
		"key a on queue t has been stuck for 20 seconds":                       {false, member.Stuck{Key: "a", Offset: -1}},
		"the message at offset 7 on partition 0 has been stuck for 20 seconds": {true, member.Stuck{Offset: 7}},
		"a message with no key on queue t has been unfinished for 20 seconds, though no other message waits for it": {
			false, member.Stuck{Offset: -1, Unordered: true},
		},
		"a message with key a on partition 0 has been unfinished for 20 seconds, though no other message waits for it": {
			true, member.Stuck{Key: "a", Offset: 7, Unordered: true},
		},
	} {
		s := judgeScene(func(s *scene) {
			s.log = c.log
			c.stuck.Topic = "t"
			c.stuck.Since = s.at.Add(-20 * time.Second)
			c.stuck.Attempt = 3
			c.stuck.Error.Text = "HTTP 500"
			s.reports[0].Stuck = []member.Stuck{c.stuck}
		})
		othersGoOn := strings.Contains(s.Findings[0].Advice, "then go on")
		if s.Summary != want+": attempt 3, HTTP 500" || othersGoOn == c.stuck.Unordered {
			t.Errorf("want %q, got\n%s", want, s.Text())
		}
	}
}

func TestReportWithoutErrorKindsGetsTheGeneralAdvice(t *testing.T) {
	const older = `{"format":1,"topics":[{"topic":"t","faults":1,"error":{"text":"the handler is away: refused","masked":""}}],
		"stuck":[{"topic":"t","key":"a","state":"postponed","since":"2001-09-09T01:46:00Z","error":{"text":"the handler is away: refused","masked":""}}]}`
	s := judgeScene(func(s *scene) {
		s.paces[0].Status, s.paces[1].Status = fleet.Idle, fleet.Idle
		if err := json.Unmarshal([]byte(older), &s.reports[0]); err != nil {
			t.Fatal(err)
		}
	})
	if s.Cause != CauseStuckKey || !strings.Contains(s.Summary, "the handler is away: refused") || !strings.Contains(s.Findings[0].Advice, "Check first whether the handler is down") {
		t.Errorf("got cause %q and\n%s", s.Cause, s.Text())
	}
}

func TestParkedMessageExplainsNoStandstillOfItsPartition(t *testing.T) {
	s := judgeScene(func(s *scene) {
		s.parkFailingKeys(1, member.Held)
		s.arrivals = 0
		s.topic(0).Motion = &member.Motion{}
		s.topic(1).Motion = &member.Motion{}
	})
	if s.Verdict != Stuck || s.Cause != CauseStalled {
		t.Errorf("got cause %q and\n%s", s.Cause, s.Text())
	}
}
