package sched

import (
	"fmt"
	"testing"
	"time"

	"github.com/weir/weir/broker"
)

// bulk returns settings with batches of four, which wait for a second.
func bulk() Config {
	cfg := defaults()
	cfg.BatchSize = 4
	cfg.BatchWait = time.Second
	return cfg
}

func TestBatchScripts(t *testing.T) {
	noWait := func(c *Config) { c.BatchWait = 0 }
	perKey := func(c *Config) { c.BatchWait, c.BatchSize, c.BatchPerKey = 0, 8, 3 }
	for name, c := range map[string]struct {
		change func(*Config)
		script string
	}{
		"a batch waits for as long as its oldest message may": {nil, `
			open 0, deliver a1 =>
			wait 600ms, deliver b1 =>
			wait 399ms =>
			wait 1ms => start a1+b1`},
		"a full batch goes at once, and the rest waits": {nil, `
			open 0, deliver a1 b1 c1 =>
			wait 500ms, deliver d1 e1 => start a1+b1+c1+d1
			wait 999ms =>
			wait 1ms => start e1`},
		"messages that wait for their key do not fill a batch, and only the next waits again": {nil, `
			open 0, deliver a1 a2 a3 a4 a5 =>
			wait 1s => start a1
			wait 500ms, done a1 => settle a1
			wait 499ms =>
			wait 1ms => start a2
			done a2 => settle a2, start a3`},
		"a message that was behind its key does not cut the next batch short": {nil, `
			open 0, deliver a1 =>
			wait 500ms, deliver a2 =>
			wait 500ms => start a1
			done a1 => settle a1
			wait 999ms, deliver b1 =>
			wait 1ms => start a2+b1`},
		"the messages that a key may have in a batch fill it": {func(c *Config) { c.BatchPerKey = 3 }, `
			open 0, deliver a1 a2 a3 a4 =>
			deliver b1 => start a1+a2+a3+b1`},
		"a batch does not wait for messages that cannot come": {func(c *Config) { c.Prefetch = 2 }, `
			open 0, deliver a1 =>
			deliver b1 => start a1+b1`},
		"a drain does not wait for a batch": {nil, `
			open 0, deliver a1 =>
			stop 1m => end 1`},
		"a retry does not wait, and takes no fresh message along": {func(c *Config) { c.Backoff = time.Millisecond }, `
			open 0, deliver a1 b1 c1 d1 => start a1+b1+c1+d1
			each a1+b1+c1+d1 fail done done done, deliver e1 => settle b1, settle c1, settle d1
			wait 1ms => start a1 #2`},
		"bytes fill a batch": {func(c *Config) { c.BatchBytes = 1000 }, `
			open 0, deliver a1 b1 =>
			deliver c1 => start a1+b1`},
		"a message above the cap goes alone": {func(c *Config) { c.BatchBytes = 100 }, `
			open 0, deliver a1 b1 => start a1, start b1`},

		"without a wait a batch has one partition": {noWait, `
			open 0, deliver a1 b1, open 1, deliver x1 => start a1+b1, start x1`},
		"partitions fill a batch together": {nil, `
			open 0, deliver a1 b1, open 1, deliver x1 =>
			deliver y1 => start a1+b1+x1+y1
			each a1+b1+x1+y1 done fail permanent done => settle a1, settle y1, store x1 permanent 1`},
		"a key that is in two partitions is in two batches": {nil, `
			open 0, deliver a1, open 1, deliver a2 =>
			wait 1s => start a1, start a2`},
		"an unconfirmed claim stays out of a batch": {nil, `
			open 0, deliver a1, open 1 500ms, deliver x1 =>
			wait 1s => start a1
			confirm 1m => start x1`},
		"a revoked claim waits for a batch that it has joined": {nil, `
			open 0, deliver a1 b1, open 1, deliver x1 y1 => start a1+b1+x1+y1
			revoke 10s =>
			done a1+b1+x1+y1 => settle a1, settle b1, settle x1, settle y1, end 2`},
		"a success counts for the claims that are left": {nil, `
			open 0, deliver a1 b1, open 1, deliver x1 y1 => start a1+b1+x1+y1
			claim 1, lose => end 1
			done a1+b1+x1+y1 => settle x1, settle y1`},
		"a lost claim costs the others no attempt, and they wait out the timeout": {nil, `
			open 0, deliver a1 b1, open 1, deliver x1 y1 => start a1+b1+x1+y1
			lose, fail a1+b1+x1+y1 => end 2
			wait 59s =>
			wait 1s => start a1+b1`},
		"so does a drain that is cut short, but after an answer they go on at once": {nil, `
			open 0, deliver a1 b1, open 1, deliver x1 y1 => start a1+b1+x1+y1
			claim 1, revoke 1s, wait 1s => cancel 1
			each a1+b1+x1+y1 done fail permanent done => settle a1, settle y1, start x1, end 1`},
		"a lost claim's keys stay busy until the batch returns": {nil, `
			open 0, deliver a1 b1, open 1, deliver x1 y1 => start a1+b1+x1+y1
			lose => end 2
			open 1, deliver x1 =>
			wait 2s =>
			done a1+b1+x1+y1 => settle a1, settle b1, start x1`},
		"a failure in the runs of several partitions repeats all that follows": {nil, `
			open 0, deliver _1 _2, open 1, deliver _8 _9 => start _1+_2+_8+_9
			wait 1s, each _1+_2+_8+_9 done fail done done => settle _1, start _8+_9`},

		"a failure repeats only the later messages of its key": {perKey, `
			open 0, deliver a1 b1 a2 b2 a3 a4 c1 => start a1+a2+a3+b1+b2+c1
			each a1+a2+a3+b1+b2+c1 done permanent permanent done done done => settle a1, settle b1, settle b2, settle c1, store a2 permanent 1
			stored a2 => settle a2, start a3+a4`},
		"a message that has failed is retried without the rest of its key": {perKey, `
			open 0, deliver a1 a2 a3 => start a1+a2+a3
			each a1+a2+a3 fail fail done =>
			wait 1s => start a1 #2
			done a1 => settle a1, start a2+a3`},
		"a key's messages are halved too": {perKey, `
			open 0, deliver a1 a2 a3 => start a1+a2+a3
			fail a1+a2+a3 => start a1+a2
			fail a1+a2 => start a1`},
		"a message that came too early is retried after each later one": {perKey, `
			open 0, deliver a1 a2 a3 => start a1+a2+a3
			each a1+a2+a3 early done done => start a2
			done a2 => settle a2, start a1`},
		"an invalid message ends its key's part of a batch": {perKey, `
			open 0, deliver a1 a2? a3 b1 => start a1+b1`},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := bulk()
			if c.change != nil {
				c.change(&cfg)
			}
			play(t, cfg, c.script)
		})
	}
}

func TestABatchHasOneTopicAndNoClaimInQuarantine(t *testing.T) {
	sc := play(t, bulk(), "open 0, deliver a1 =>")
	crashed := (&marker{owner: sc.s.owner - 1, crashes: crashesToQuarantine}).encode()
	var in Inputs
	for i, info := range []broker.ClaimInfo{{Topic: "other"}, {Partition: 1, KeepsMarker: true, Marker: crashed}} {
		sc.claim = ClaimID(2 + i)
		in.Events = append(in.Events,
			Event{Kind: Open, Claim: sc.claim, Info: info}, Event{Kind: Confirm, Claim: sc.claim, Until: Never}, sc.delivery([]string{fmt.Sprint("u", i)}))
	}
	var fx Effects
	sc.s.Step(0, &in, &fx)

	// The first marker lets the claim start, at the moment when the other batches are due. The second lists its job.
	for _, want := range []string{"start a1, start u0", "start u1"} {
		sc.s.Step(time.Second, &Inputs{Events: []Event{{Kind: Marked, Claim: sc.claim}}}, &fx)
		if got := sc.describe(&fx); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAWaitingBatchSetsTheTimer(t *testing.T) {
	cfg := bulk()
	cfg.BatchWait = 30 * time.Millisecond
	sc := play(t, cfg, "open 0, deliver a1 =>")
	var fx Effects
	sc.s.Step(time.Millisecond, &Inputs{}, &fx)
	if fx.Wake != cfg.BatchWait {
		t.Errorf("the next Step is at %v", fx.Wake)
	}
}

func TestABatchWaitsForMessagesThatAreBeingDecoded(t *testing.T) {
	cfg := bulk()
	cfg.Prefetch = 4
	sc := play(t, cfg, "open 0 =>")
	for _, step := range []struct {
		names      []string
		unscreened int
		want       string
	}{{[]string{"a1"}, 3, ""}, {[]string{"b1", "c1", "d1"}, 0, "start a1+b1+c1+d1"}} {
		delivery := sc.delivery(step.names)
		delivery.Screened = &Screening{Unscreened: Unscreened{Messages: step.unscreened, Bytes: 400 * step.unscreened}}
		var fx Effects
		sc.s.Step(0, &Inputs{Events: []Event{delivery}}, &fx)
		if got := sc.describe(&fx); got != step.want {
			t.Errorf("got %q, want %q", got, step.want)
		}
	}
}
