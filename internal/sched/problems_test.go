package sched

import (
	"fmt"
	"testing"
)

func TestSkip(t *testing.T) {
	for name, lines := range map[string]string{
		"a message that waits for its retry": `
			open 0, deliver a1 a2 => start a1
			fail a1               =>
			skip a1               => store a1 skipped 1
			stored a1             => settle a1, start a2
			wait 1m               =>`,
		"a running message, when it fails": `
			open 0, deliver a1 a2 => start a1
			skip a1               =>
			postpone a1           => store a1 skipped 1
			stored a1             => settle a1, start a2`,
		"not a running message that succeeds": `
			open 0, deliver a1 a2 => start a1
			skip a1               =>
			done a1               => settle a1, start a2`,
		"a message that came too early": `
			open 0, deliver a1 => start a1
			early a1           =>
			skip a1            => store a1 skipped 1
			stored a1          => settle a1
			wait 1m            =>`,
		"nothing, twice or too late": `
			open 0, deliver a1 => start a1
			fail a1, skip a1   => store a1 skipped 1
			skip a1            =>
			stored a1          => settle a1
			skip a1            =>`,
	} {
		t.Run(name, func(t *testing.T) { play(t, defaults(), lines) })
	}
}

func TestProblemsAreTheOldestFailures(t *testing.T) {
	cfg := defaults()
	cfg.Concurrency, cfg.Backoff = 100, Never/4
	sc := newScript(t, cfg)
	sc.step("open 0")
	for i := range 2 * maxProblems {
		sc.step(fmt.Sprintf("wait 1s, deliver u%d v%[1]d", i))
		sc.step(fmt.Sprintf("fail u%d, done v%[1]d", i))
	}
	problems := sc.s.Problems()
	if len(problems) != maxProblems || problems[0].ID != "u0" || problems[maxProblems-1].ID != fmt.Sprint("u", maxProblems-1) {
		t.Fatalf("the problems are %v", problems)
	}
	if sc.step("lose"); len(sc.s.Problems()) > 0 {
		t.Error("a lost claim has left problems")
	}
}

func TestLongestLanes(t *testing.T) {
	sc := play(t, defaults(), "open 0, deliver a1 b1 b2 b3 c1 c2 => start a1, start b1, start c1")
	if lanes := sc.s.LongestLanes(1); len(lanes) != 1 || lanes[0].Size != 3 {
		t.Errorf("the longest lane is %v", lanes)
	}
}
