package oncall

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// expect waits for a cause, and checks the rest of what is said of it.
func (s *Shop) expect(verdict status.Verdict, cause status.Cause, help status.Remedies, texts ...string) status.Status {
	s.T.Helper()
	now := s.AwaitStatus(string(cause), func(now *status.Status) bool { return now.Verdict == verdict && now.Cause == cause })
	testkit.Contains(s.T, now.Summary, texts...)
	testkit.Equal(s.T, "more concurrency would help", now.WouldHelp.Concurrency, help.Concurrency)
	if !help.Concurrency {
		testkit.Equal(s.T, "what would help", now.WouldHelp, help)
	}
	return now
}

// trickle publishes until the test ends.
func (s *Shop) trickle() {
	b := s.target.Open(s.T)
	ctx, stop := context.WithCancel(s.T.Context())
	var wg sync.WaitGroup
	s.T.Cleanup(func() { stop(); wg.Wait() })
	wg.Go(func() {
		for i := 0; pause.For(ctx, 50*time.Millisecond); i++ {
			_ = b.Publish(ctx, s.Topic, []broker.Message{testkit.Event(fmt.Sprint("t", i), 0)}) // the test waits for what they cause
		}
	})
}

var incidents = map[string]func(*Shop){
	"a stuck key": func(s *Shop) {
		s.Publish(append(Orders(60, 20, Order{}), Order{Key: "cart-81", Status: 500}, Order{Key: "cart-81", Seq: 1})...)
		s.Member("one", "--attempts", "1000")
		now := s.expect(status.Stuck, status.CauseStuckKey, status.Remedies{}, "key cart-81 on ", "has been stuck for", "attempt ", "HTTP 500: refused")
		testkit.Equal(s.T, "lag, and messages behind it", fmt.Sprint(now.Lag, now.Stuck[0].Behind), "2 1")
		testkit.Equal(s.T, "the text's start", strings.HasPrefix(s.Expect(0, "status", "weir skip"), "STUCK: key cart-81"), true)

		s.Expect(1, "skip --key cart-18 --yes", "no stuck message matches", "cart-81")
		s.Expect(0, "skip --key cart-81", "1 later message", "Nothing was changed")
		s.Expect(0, "skip --key cart-81 --yes", "Skipped")
		s.AwaitDeadLetters(1)
		s.Expect(0, "dlq list --reason skipped", "skipped by command, after: HTTP 500")
		s.Expect(1, "skip --yes", "no message is stuck")
	},
	"an outage": func(s *Shop) {
		s.broken.Store("one", true)
		s.Publish(Orders(200, 50, Order{})...)
		s.Member("one")
		s.expect(status.Outage, status.CauseOutage, status.Remedies{}, "fails everything", "HTTP 500: the pool is exhausted")
	},
	"a bad deploy": func(s *Shop) {
		s.Publish(append(Orders(30, 30, Order{}), Orders(6, 6, Order{Status: 422})...)...)
		s.Member("one", "--app-version", "1.5")
		s.expect(status.Degraded, status.CauseDeadLetterRate, status.Remedies{}, "version 1.5 makes dead letters of ", "HTTP 422")
	},
	"a ghost": func(s *Shop) {
		sick := s.Member("sick")
		s.trickle()
		s.Member("well")
		testkit.Wait(s.T, "both", func() bool { return sick.Metric(s.T, `weir_group_members`) == 2 })
		s.broken.Store("sick", true)
		s.expect(status.Healthy, status.CauseGhost, status.Remedies{}, "member default-sick-", "is a ghost", "the pool is exhausted")
	},
	"a hot key": func(s *Shop) {
		s.Publish(append(Orders(2000, 1, Order{TakeMS: 100}), Orders(100, 100, Order{})[1:]...)...)
		s.Member("one")
		now := s.expect(status.FallingBehind, status.CauseHotKey, status.Remedies{}, "key k0 is hot")
		testkit.Equal(s.T, "the hottest key", now.HotKeys[0].Key, "k0")
	},
	"too little concurrency": func(s *Shop) {
		s.Publish(Orders(4000, 1000, Order{TakeMS: 100})...)
		s.Member("one", "--concurrency", "2")
		s.expect(status.FallingBehind, status.CauseConcurrency, status.Remedies{Concurrency: true}, "too little concurrency")
		s.Expect(0, "pause")
		s.expect(status.Paused, status.CausePaused, status.Remedies{}, "paused by command")
	},
	"no members": func(s *Shop) {
		s.Publish(Orders(30, 10, Order{})...)
		now := s.expect(status.NoMembers, status.CauseNoMembers, status.Remedies{Members: true}, "30 messages wait")
		testkit.Equal(s.T, "members and stuck messages", len(now.Members)+len(now.Stuck), 0)

		member := s.Member("one")
		watch := harness.Weir(s.T, "status", "--watch", "--json", "--group", s.Topic)
		watch.Await(s.T, `"verdict":"healthy".*"lag":0,.*"members":\[\{"id":"default-one-`)
		member.Kill()
		watch.Await(s.T, `"verdict":"no members".*the last member, default-one-\w+, died`)
		watch.Stop(s.T)
	},
}
