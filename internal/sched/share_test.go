package sched

import (
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker"
)

// A shareScript is a script that can also change the limits on the rate.
type shareScript struct{ *script }

// limit steers the scheduler, and checks the effects.
func (sc shareScript) limit(rate float64, share *RateShare, want string) {
	sc.t.Helper()
	sc.event(Event{Kind: Steer, Steering: &Steering{Concurrency: sc.s.cfg.Concurrency, Rate: rate, Share: share}}, want)
}

// share gives the scheduler so many starts in a second, for a minute.
func (sc shareScript) share(starts int, want string) {
	sc.t.Helper()
	sc.limit(0, &RateShare{Starts: starts, Window: time.Second, Until: sc.now + time.Minute}, want)
}

func (sc shareScript) event(ev Event, want string) {
	sc.t.Helper()
	var fx Effects
	sc.s.Step(sc.now, &Inputs{Events: []Event{ev}}, &fx)
	if got := sc.describe(&fx); got != want {
		sc.t.Fatalf("at %v\n got: %s\nwant: %s", sc.now, got, want)
	}
}

func (sc shareScript) play(lines ...string) {
	sc.t.Helper()
	for _, line := range lines {
		inputs, want, _ := strings.Cut(line, "=>")
		if got := sc.step(inputs); got != strings.TrimSpace(want) {
			sc.t.Fatalf("after %q\n got: %s\nwant: %s", inputs, got, want)
		}
	}
}

func TestChangeOfRateLetsNoJobThroughEarly(t *testing.T) {
	sc := shareScript{play(t, defaults(), "open 0, wait 1s")}
	sc.limit(1, nil, "")
	sc.play("deliver a1 b1 c1 => start a1")
	sc.limit(2, nil, "")
	sc.play("wait 480ms", "wait 20ms => start b1")
	sc.limit(0, nil, "start c1")
}

func TestShareSpacesStartsAndRunsOut(t *testing.T) {
	sc := shareScript{play(t, defaults(), "open 0, wait 1s")}
	sc.share(0, "")
	sc.play("deliver a1 b1 c1 d1", "wait 5s")
	if got, want := sc.s.ShareStats(sc.now), (ShareStats{Waiting: true, Waited: 5 * time.Second}); got != want {
		t.Errorf("without a share: got %+v, want %+v", got, want)
	}
	sc.share(2, "start a1")
	sc.play("wait 480ms", "wait 20ms => start b1", "wait 499ms", "wait 2ms => start c1", "wait 1m")
	sc.share(2, "start d1")
}

func TestBatchDoesNotPassTheShare(t *testing.T) {
	cfg := defaults()
	cfg.BatchSize = 3
	sc := shareScript{play(t, cfg, "open 0, wait 1s")}
	sc.share(4, "")
	sc.play("deliver a1 b1 c1 d1 e1 f1 => start a1+b1+c1", "wait 750ms => start d1", "wait 250ms", "wait 1ms => start e1+f1")
}

func TestSmallerShareCountsWhatHasStarted(t *testing.T) {
	sc := shareScript{play(t, defaults(), "open 0, wait 1s")}
	sc.share(10, "")
	sc.play("deliver a1 b1 c1 d1 => start a1", "wait 100ms => start b1", "wait 100ms => start c1")
	sc.share(2, "")
	sc.play("wait 850ms", "wait 60ms => start d1")
}

func TestJobThatWaitedForItsMarkerNeedsTheShareStill(t *testing.T) {
	sc := shareScript{newScript(t, defaults())}
	sc.share(1, "")
	sc.event(Event{Kind: Open, Claim: 1, Info: broker.ClaimInfo{KeepsMarker: true}}, "")
	sc.claim = 1
	sc.s.byID[1].quarantine.crashes = 100
	sc.s.byID[1].quarantine.forgetAt = Never
	marked := Event{Kind: Marked, Claim: 1}
	sc.event(marked, "")
	sc.play("confirm 1h, deliver a1")
	sc.share(0, "")
	sc.event(marked, "")
	sc.share(1, "")
	sc.play("wait 1s")
	sc.event(marked, "start a1")
}

func TestJobThatReachesItsWorkerLateNeedsANewTurn(t *testing.T) {
	sc := shareScript{play(t, defaults(), "open 0, wait 1s")}
	sc.limit(0, &RateShare{Starts: 1, Window: time.Second, Until: Never, MaxDelay: time.Millisecond}, "")
	sc.play("deliver a1 => start a1")
	if job := sc.jobs["a1"]; job.MissedItsTurn(sc.now+time.Millisecond) || !job.MissedItsTurn(sc.now+2*time.Millisecond) {
		t.Error("the job is not late after just MaxDelay")
	}
	sc.play("unstarted a1", "wait 1001ms => start a1")
	sc.limit(0, nil, "")
	sc.play("done a1, deliver b1 => settle a1, start b1")
	if sc.jobs["b1"].MissedItsTurn(Never) {
		t.Error("a job is late without a share")
	}
}
