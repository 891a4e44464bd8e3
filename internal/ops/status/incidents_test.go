package status_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// A situation is staged with real members, and watched from its start. No output may contradict itself.
type situation struct {
	stage func(*faultyBroker)

	// From after on, for 20 s, each look must have this verdict and cause. after is 20 s unless it is set.
	after time.Duration
	want  string

	// These are regular expressions for the summary and its advice then, and for what no output may ever say.
	summary, advice, never string

	// also is a regular expression for something else that the output must say then.
	also string

	// course is a regular expression for the verdicts of all looks from the start, with commas between them and no repeats.
	course string

	// onlyOnLog is for a situation that a queue cannot show. The others are staged on both.
	onlyOnLog bool

	// onlyWatched leaves out the last call of "weir status", which comes too late to read the heartbeats that the watch has read.
	onlyWatched bool
}

const (
	busy     = 50 * time.Millisecond // between messages
	ofTenant = `headers["tenant"] == "bad"`
	alarms   = `^(STUCK|OUTAGE|DEGRADED|THROTTLED|NO MEMBERS)|weir skip|STUCK KEY`

	eitherAtFault = "whether the message or the handler is at fault is unknown"
	blamesMessage = "Or run weir skip|Or use weir keys|Fix what"
)

// busyWith stages a busy topic, with a member for each Config.
func busyWith(configs ...weir.Config) func(*faultyBroker) {
	return func(b *faultyBroker) {
		for _, cfg := range configs {
			b.start(cfg)
		}
		b.produce(busy)
	}
}

// besideDownRoute stages a busy topic on which the route "pay" is down. The handler of cfg is that of the other route.
func besideDownRoute(cfg weir.Config) func(*faultyBroker) {
	return func(b *faultyBroker) {
		b.startRoutes(ofTenant, answers(errRefused), cfg)
		b.produce(busy)
	}
}

// ownerFreezesAfter stages a busy topic with two members. The one with the last partition stops its heartbeats, and its work there.
func ownerFreezesAfter(d time.Duration) func(*faultyBroker) {
	return func(b *faultyBroker) {
		cfg := weir.Config{Timeout: time.Hour, Concurrency: 8, Handler: func(ctx context.Context, m *weir.Message) error {
			if b.silent.Load() != nil && lastPartition(m.Partition) {
				return testkit.Hang(ctx, m)
			}
			return nil
		}}
		busyWith(cfg, cfg)(b)
		time.AfterFunc(d, b.silenceLastOwner)
	}
}

// backlogOf stages n waiting messages of different keys, and one member.
func backlogOf(n int, cfg weir.Config) func(*faultyBroker) {
	return func(b *faultyBroker) {
		b.publish(n)
		b.start(cfg)
	}
}

// recoveryOf stages a message a second, and a handler that is down for a while from its first call. Its jobs then take 20 to 60 s.
// The watch begins shortly before that.
func recoveryOf(down weir.Handler, lasts time.Duration, cfg weir.Config) func(*faultyBroker) {
	return func(b *faultyBroker) {
		cfg.Handler = changesAfter(lasts, down, takes20To60s)
		cfg.Concurrency = 128 // enough for the backlog that the outage leaves
		b.start(cfg)
		b.produce(time.Second)
		time.Sleep(lasts - 3*time.Second)
	}
}

// besideGoodKeys stages a busy topic, on which the key "bad" has a handler of its own.
func besideGoodKeys(bad weir.Handler, cfg weir.Config) func(*faultyBroker) {
	return func(b *faultyBroker) {
		b.produce(500 * time.Millisecond)
		b.publishEach(1, func(int) string { return "bad" })
		cfg.Handler = keyIsHandledBy("bad", bad, testkit.Succeed)
		b.start(cfg)
	}
}

// The courses of a recovery, and of a fault that lasts.
const (
	recovers     = `^outage,unknown,healthy$`
	staysStuck   = `^((healthy|unknown),)*stuck$`
	staysOutage  = `^((healthy|unknown),)*outage$`
	staysFailing = `^((healthy|unknown),)*(stuck,)?degraded$`

	// Once a call has run for long, its timeout must not bring back "healthy".
	hangs = `^(unknown,)?(healthy,)?unknown,(stuck|outage)$`
)

func incidents(t *testing.T) map[string]situation {
	tenant, err := weir.ParseField("header:tenant")
	testkit.Must(t, err)
	old := weir.Config{AppVersion: "1.4"}
	return map[string]situation{
		"a third of all calls fail": {
			stage: busyWith(weir.Config{Handler: failsAtRandom(1.0/3, errRefused)}),
			want:  "degraded/failure-rate", summary: `^the handler fails [23]\d% of its calls; the last error was HTTP 500`, advice: "handler's log",
		},
		"30% are answered with 422": {
			stage: busyWith(weir.Config{AppVersion: "1.5", Handler: failsAtRandom(0.3, errUnreadable)}),
			want:  "degraded/dead-letter-rate", summary: `^version 1.5 makes dead letters of [23]\d% of its messages.*HTTP 422`, advice: "weir dlq replay once",
			also: `Arriving +(19|2[01])/s\nFinishing +(19|2[01])/s`,
		},
		"a new version fails": {
			stage: busyWith(old, weir.Config{AppVersion: "1.5", Handler: failsAtRandom(0.31, errRefused)}),
			want:  "degraded/failure-rate", summary: `^version 1.5 fails \d\d% of its calls; 1.4 fails 0%`, advice: "^Roll back version 1.5",
		},
		"a new version makes dead letters": {
			stage: busyWith(old, weir.Config{AppVersion: "1.5", Handler: failsAtRandom(0.3, errUnreadable)}),
			want:  "degraded/dead-letter-rate", summary: `^version 1.5 makes dead letters.*; 1.4 of 0%`, advice: "weir dlq replay --app-version 1.5",
		},
		"a new version fails everything": {
			stage: busyWith(old, weir.Config{AppVersion: "1.5", Handler: answers(errRefused)}),
			want:  "degraded/failure-rate", summary: `^version 1.5 fails 100% of its calls; 1.4 fails 0%`, advice: "^Roll back version 1.5",
		},
		"all are answered with 422": {
			stage: busyWith(weir.Config{Handler: answers(errUnreadable)}),
			want:  "outage/outage", summary: "HTTP 422", advice: "^Fix the handler",
		},
		"more long jobs than workers": {
			stage: backlogOf(200, weir.Config{Handler: takesUpTo90s, Timeout: 2 * time.Minute, Concurrency: 8}),
			after: 2 * time.Minute, want: "falling behind/concurrency", advice: "weir set --concurrency", never: alarms,
		},
		"both versions fail alike": {
			stage: busyWith(weir.Config{AppVersion: "1.4", Handler: failsAtRandom(0.2, errRefused)}, weir.Config{AppVersion: "1.5", Handler: failsAtRandom(0.2, errRefused)}),
			want:  "degraded/failure-rate", summary: `; 1.[45] fails \d\d%`, advice: "^The versions fail alike",
		},
		"a canary is rolled back": {
			stage: busyWith(weir.Config{AppVersion: "1.5", Canary: &weir.Canary{Handler: answers(errRefused), Percent: 30}}),
			want:  "degraded/canary-rollback", summary: "canary of version 1.5 has been rolled back", advice: "weir canary --off",
		},
		"an outage": {
			stage: busyWith(weir.Config{Handler: answers(errRefused)}),
			want:  "outage/outage", summary: "fails everything.*HTTP 500", advice: "^Fix the handler", never: "weir skip",
		},
		"an outage on a quiet topic": {
			stage: backlogOf(2, weir.Config{Handler: answers(errRefused)}),
			want:  "outage/outage", summary: "failed all 2 messages.*HTTP 500", advice: "^Fix the handler", never: "weir skip",
		},
		"the service is away, on a quiet topic": {
			stage: backlogOf(1, weir.Config{Handler: answers(errAway)}),
			want:  "outage/outage", summary: "connection refused", advice: "^Fix the handler", never: "weir skip",
		},
		"the only message fails": {
			stage: backlogOf(1, weir.Config{Handler: answers(errRefused), Attempts: 1000, NoParking: true}),
			want:  "stuck/stuck-key", summary: "HTTP 500.*" + eitherAtFault, advice: "^Check first whether the handler is down", never: blamesMessage,
		},
		"the only message fails, and is parked": {
			stage: backlogOf(1, weir.Config{Handler: answers(errRefused), Backoff: time.Hour}),
			want:  "degraded/failing-key", summary: "HTTP 500.*" + eitherAtFault, advice: "^Check first whether the handler is down", never: blamesMessage,
		},
		"the only message is parked, and fails on after a restart": {
			stage: func(b *faultyBroker) {
				cfg := weir.Config{Handler: answers(errRefused), Backoff: time.Hour}
				b.publish(1)
				first := b.start(cfg)
				time.Sleep(time.Minute)
				first.Stop()
				b.start(cfg)
			},
			want: "degraded/failing-key", summary: eitherAtFault, advice: "^Check first whether the handler is down", never: blamesMessage,
		},
		"a worker never flushes its replies": {
			stage: busyWith(weir.Config{Handler: neverReplies, Timeout: 5 * time.Second}),
			want:  "outage/no-reply", summary: "has never replied", advice: "file descriptor 3.*flush", never: "weir skip",
		},
		"a worker never flushes its replies, on a quiet topic": {
			stage: backlogOf(1, weir.Config{Handler: neverReplies, Timeout: 5 * time.Second}),
			want:  "outage/no-reply", summary: "has never replied", advice: "file descriptor 3.*flush", never: "weir skip",
		},
		"one message is refused, and another keeps failing": {
			stage: func(b *faultyBroker) {
				b.publishEach(2, func(i int) string { return fmt.Sprint("bad", i) })
				b.start(weir.Config{Attempts: 1000, NoParking: true, Handler: func(_ context.Context, m *weir.Message) error {
					if string(m.Key) == "bad0" {
						return errUnreadable
					}
					return errRefused
				}})
			},
			want: "stuck/stuck-key", summary: "key bad1.*HTTP 500", advice: "weir skip",
		},
		"every call hangs": {
			stage: busyWith(weir.Config{Handler: changesAfter(5*time.Second, takes(5*time.Millisecond), testkit.Hang)}),
			want:  "outage/outage", summary: "its calls hang|timed out", advice: "^Fix the handler",
		},
		"the first calls do not end": {
			stage: backlogOf(3, weir.Config{Handler: testkit.Hang, Timeout: time.Hour}),
			want:  "unknown/long-jobs", summary: "none has succeeded yet", advice: "^Wait", never: alarms,
		},
		"long jobs begin after the service was away": {
			stage: func(b *faultyBroker) {
				backlogOf(6, weir.Config{Handler: changesAfter(15*time.Second, answers(errAway), takes(90*time.Second)), Timeout: 2 * time.Minute})(b)
				time.Sleep(25 * time.Second)
			},
			want: "unknown/long-jobs", summary: "whether the handler is back is unknown", advice: "^Wait", never: alarms + "|refused",
		},
		"one message hangs at each attempt": {
			stage: func(b *faultyBroker) {
				b.trickle()
				b.publishEach(1, func(int) string { return "bad" })
				b.start(weir.Config{NoParking: true, Handler: func(ctx context.Context, m *weir.Message) error {
					if string(m.Key) == "bad" {
						return testkit.Hang(ctx, m)
					}
					return nil
				}})
			},
			after: 45 * time.Second, want: "stuck/stuck-key", summary: "key bad.*timed out", advice: "weir skip",
		},
		"a retry runs long after a short outage": {
			stage: func(b *faultyBroker) {
				job := takes(50 * time.Second)
				backlogOf(1, weir.Config{Timeout: 90 * time.Second, Handler: changesAfter(time.Second, job, changesAfter(5*time.Second, answers(errRefused), job))})(b)
				time.Sleep(time.Minute)
				b.publishEach(2, func(i int) string { return fmt.Sprint("j", i) })
				time.Sleep(11 * time.Second)
			},
			after: 10 * time.Second, want: "unknown/long-jobs", summary: `attempt \d of key j\d has run for \d\d seconds`, advice: "^Wait",
			never: alarms + `|HTTP 500| (idle|failing) +active`, course: "^unknown$",
		},
		"a service with long jobs recovers": {
			stage: recoveryOf(answers(errRefused), 20*time.Second, weir.Config{Timeout: 90 * time.Second}),
			after: 90 * time.Second, want: "healthy/", course: recovers,
		},
		"a service with long jobs recovers, and they outlast the timeout": {
			stage: recoveryOf(answers(errRefused), 20*time.Second, weir.Config{}),
			after: 90 * time.Second, want: "healthy/", course: recovers,
		},
		"a service with long jobs recovers before its member probes it": {
			stage: recoveryOf(answers(errRefused), 12*time.Second, weir.Config{Timeout: 90 * time.Second}),
			after: 90 * time.Second, want: "healthy/", course: recovers,
		},
		"a service with long jobs is back": {
			stage: recoveryOf(answers(errAway), 20*time.Second, weir.Config{Timeout: 90 * time.Second}),
			after: 90 * time.Second, want: "healthy/", course: recovers,
		},
		"a service with long jobs recovers from slow failures": {
			stage: recoveryOf(failsAfter(3*time.Second), 25*time.Second, weir.Config{Timeout: 90 * time.Second}),
			after: 90 * time.Second, want: "healthy/", course: recovers,
		},
		"a service recovers, and a job from before its outage succeeds": {
			stage: func(b *faultyBroker) {
				b.start(weir.Config{Timeout: 90 * time.Second, Handler: changesAfter(time.Second/2, takes(40*time.Second), changesAfter(20*time.Second, answers(errRefused), takes20To60s))})
				b.produce(time.Second)
				time.Sleep(18 * time.Second)
			},
			after: 90 * time.Second, want: "healthy/", course: recovers,
		},
		"a service with long jobs recovers once its keys are parked": {
			stage: func(b *faultyBroker) {
				backlogOf(8, weir.Config{Timeout: 90 * time.Second, Attempts: 1000, MaxBackoff: 2 * time.Second, Handler: changesAfter(3*time.Minute, answers(errRefused), takes20To60s)})(b)
				time.Sleep(175 * time.Second)
			},
			after: 80 * time.Second, want: "healthy/", course: recovers,
		},
		"a parked key's retry runs long": {
			stage: func(b *faultyBroker) {
				b.publishEach(1, func(int) string { return "bad" })
				b.start(weir.Config{Timeout: time.Hour, Backoff: 2 * time.Minute, Handler: changesAfter(time.Second, answers(errRefused), takes(10*time.Minute))})
				time.Sleep(125 * time.Second)
			},
			want: "unknown/long-jobs", summary: "attempt 2 of key bad has run for", never: alarms + "|HTTP 500",
		},
		"a third of all long jobs fail at once": {
			stage: func(b *faultyBroker) {
				fails := failsAtRandom(1.0/3, errRefused)
				b.start(weir.Config{Timeout: 90 * time.Second, Handler: func(ctx context.Context, m *weir.Message) error {
					if err := fails(ctx, m); err != nil {
						return err
					}
					return takes20To60s(ctx, m)
				}})
				b.produce(time.Second)
				time.Sleep(time.Minute)
			},
			after: time.Minute, want: "degraded/failure-rate", course: "^degraded$",
		},
		"a message fails slowly again and again": {
			stage: besideGoodKeys(failsAfter(20*time.Second), weir.Config{Attempts: 1000, NoParking: true}),
			after: 3 * time.Minute, want: "stuck/stuck-key", summary: "key bad.*HTTP 500", advice: "^Fix what it fails on", course: staysStuck,
		},
		"a message fails now slowly and now quickly": {
			stage: besideGoodKeys(failsAfter(15*time.Second, 25*time.Second, 0, 4*time.Second), weir.Config{Attempts: 1000, NoParking: true}),
			after: 3 * time.Minute, want: "stuck/stuck-key", summary: "key bad.*HTTP 500", course: staysStuck,
		},
		"a parked message fails slowly again and again": {
			stage: besideGoodKeys(failsAfter(20*time.Second), weir.Config{Attempts: 1000}),
			after: 5 * time.Minute, want: "degraded/failing-key", summary: "key bad.*HTTP 500", course: staysFailing,
		},
		"a message hangs again and again": {
			stage: besideGoodKeys(testkit.Hang, weir.Config{Attempts: 1000, NoParking: true}),
			after: 3 * time.Minute, want: "stuck/stuck-key", summary: "key bad.*timed out", course: hangs,
		},
		"a message keeps failing among long jobs": {
			stage: func(b *faultyBroker) {
				b.publishEach(1, func(int) string { return "bad" })
				b.start(weir.Config{Timeout: 90 * time.Second, Attempts: 1000, NoParking: true, Handler: keyIsHandledBy("bad", answers(errRefused), takes20To60s)})
				b.produce(3 * time.Second)
			},
			after: 2 * time.Minute, want: "stuck/stuck-key", summary: "key bad.*HTTP 500", course: staysStuck,
		},
		"every call fails slowly": {
			stage: backlogOf(30, weir.Config{Handler: failsAfter(20 * time.Second)}),
			after: 3 * time.Minute, want: "outage/outage", summary: "fails everything.*HTTP 500", course: staysOutage,
		},
		"the few calls of a quiet topic hang at each attempt": {
			stage: backlogOf(3, weir.Config{Handler: testkit.Hang, Timeout: 20 * time.Second}),
			after: time.Minute, want: "outage/outage", summary: "timed out", course: hangs,
		},
		"every call hangs at each attempt": {
			stage: backlogOf(6, weir.Config{Handler: testkit.Hang}),
			after: 3 * time.Minute, want: "outage/outage", summary: "timed out", course: staysOutage,
		},
		"every call hangs after an outage": {
			stage: func(b *faultyBroker) {
				backlogOf(30, weir.Config{Handler: changesAfter(15*time.Second, answers(errRefused), testkit.Hang)})(b)
				time.Sleep(10 * time.Second)
			},
			after: 3 * time.Minute, want: "outage/outage", summary: "timed out", course: "^outage,unknown,outage$",
		},
		"a stuck key": {
			stage: func(b *faultyBroker) {
				b.trickle()
				b.publishEach(3, func(int) string { return "bad" })
				b.start(weir.Config{Handler: badKeysGet(errRefused), Attempts: 1000, NoParking: true})
			},
			want: "stuck/stuck-key", summary: "key bad.*HTTP 500", advice: "^Fix what it fails on.*weir skip",
		},
		"a stuck key among older long jobs": {
			stage: func(b *faultyBroker) {
				b.publish(30)
				time.AfterFunc(5*time.Second, func() { b.publishEach(1, func(int) string { return "bad" }) })
				b.start(weir.Config{Timeout: time.Hour, Attempts: 1000, NoParking: true, Handler: func(ctx context.Context, m *weir.Message) error {
					if string(m.Key) == "bad" {
						return errRefused
					}
					return takes(10*time.Minute)(ctx, m)
				}})
			},
			want: "stuck/stuck-key", summary: "^key bad.*HTTP 500", advice: "weir skip",
		},
		"a stuck key beside many dead letters": {
			stage: func(b *faultyBroker) {
				b.trickle()
				b.publishEach(1, func(int) string { return "bad" })
				others := failsAtRandom(0.3, errUnreadable)
				b.start(weir.Config{Attempts: 1000, NoParking: true, Handler: func(ctx context.Context, m *weir.Message) error {
					return cmp.Or(badKeysGet(errRefused)(ctx, m), others(ctx, m))
				}})
			},
			want: "stuck/stuck-key", summary: "key bad.*HTTP 500", advice: "weir skip",
		},
		"a bad tenant": {
			stage: busyWith(weir.Config{Handler: badKeysGet(errRefused), Tenant: tenant, Backoff: time.Hour}),
			after: 40 * time.Second, want: "degraded/failing-tenant", summary: "keys of tenant bad fail", advice: "weir keys list",
		},
		"a throttled group": {
			stage: busyWith(weir.Config{Handler: answers(weir.Throttled(time.Second))}),
			want:  "throttled/throttled", summary: "asks for a lower rate", advice: "--group-rate", never: "weir skip",
		},
		"a route is down": {
			stage: besideDownRoute(weir.Config{}),
			want:  "degraded/route-down", summary: "^route pay is down.*HTTP 500", advice: "that route's service", never: "^STUCK|^OUTAGE|weir skip|Also:",
		},
		"a route is down, with no parking": {
			stage: besideDownRoute(weir.Config{NoParking: true}),
			want:  "degraded/route-down", never: "^STUCK|^OUTAGE|weir skip|backlog grows|stood still",
		},
		"a route is down, and another makes dead letters": {
			stage: besideDownRoute(weir.Config{Handler: failsAtRandom(0.3, errUnreadable)}),
			want:  "degraded/route-down", also: "Also: the handler makes dead letters of.*HTTP 422",
		},
		"a route is down, and a key of another is parked": {
			stage: besideDownRoute(weir.Config{Handler: keyGets("a-1", errors.New("HTTP 500: no such address")), Backoff: time.Hour}),
			want:  "degraded/route-down", also: "Also: key a-1 .*no such address",
		},
		"a route is down, and a key of another is stuck": {
			stage: besideDownRoute(weir.Config{Handler: keyGets("a-1", errors.New("HTTP 500: no such address")), Attempts: 1000, NoParking: true}),
			want:  "stuck/stuck-key", summary: "^key a-1 ", also: "Also: route pay is down",
		},
		"a route is down, and another is too slow": {
			stage: besideDownRoute(weir.Config{Handler: takes(400 * time.Millisecond), Concurrency: 2}),
			after: 40 * time.Second, want: "degraded/route-down", also: "Also: there is too little concurrency",
		},
		"a route is down, and a partition has no owner": {
			stage: func(b *faultyBroker) {
				b.withholds = lastPartition
				besideDownRoute(weir.Config{})(b)
			},
			want: "stuck/no-owner", also: "Also: route pay is down",
		},
		"a route is away, on a quiet topic": {
			stage: func(b *faultyBroker) {
				b.publishEach(1, func(int) string { return "bad" })
				b.startRoutes(ofTenant, answers(errAway), weir.Config{})
			},
			want: "degraded/route-down", summary: "^route pay is down.*refused", advice: "that route's service", never: "^STUCK|^OUTAGE|weir skip",
		},
		"a route fails, on a quiet topic": {
			stage: func(b *faultyBroker) {
				b.publishEach(6, func(i int) string { return fmt.Sprint("bad-", i) })
				b.startRoutes(ofTenant, answers(errRefused), weir.Config{})
			},
			want: "degraded/route-down", summary: "^route pay is down", advice: "that route's service", never: "^STUCK|^OUTAGE|weir skip",
		},
		"a typo in a route's when": {
			stage: func(b *faultyBroker) {
				b.startRoutes(`headers["tennant"] == "bad"`, testkit.Succeed, weir.Config{})
				b.produce(busy)
			},
			want: "outage/route-when", summary: "route pay.*tennant", advice: "Correct the route's when", never: "Fix the handler",
		},
		"a lost node": {
			stage: func(b *faultyBroker) {
				b.unreadable = lastPartition
				busyWith(weir.Config{})(b)
			},
			want: "unknown/unreadable", summary: "partition 2 has no leader", advice: "node of the broker", never: "^HEALTHY",
		},
		"a partition with no owner": {
			stage: func(b *faultyBroker) {
				b.withholds = lastPartition
				busyWith(weir.Config{})(b)
			},
			want: "stuck/no-owner", summary: "^(partition|shard) 2", advice: "node of the broker", also: `Arriving +(19|2\d)/s`,
		},
		"the group's coordinator stops answering": {
			stage: func(b *faultyBroker) {
				busyWith(weir.Config{})(b)
				time.AfterFunc(10*time.Second, func() {
					b.fault.Store(new(func(_ context.Context, source string) error {
						if source == "description" {
							return errors.New("connection reset")
						}
						return nil
					}))
				})
			},
			want: "unknown/unreadable", summary: "connection reset", advice: "weir doctor",
		},
		"the members' reports stop coming": {
			stage: func(b *faultyBroker) {
				b.reportsUntil = time.Now().Add(5 * time.Second)
				busyWith(weir.Config{})(b)
			},
			after: 40 * time.Second, want: "unknown/unseen", summary: "no recent report", advice: "its log",
		},
		"an owner falls silent": {
			stage: ownerFreezesAfter(5 * time.Second),
			want:  "unknown/silent-member", summary: "^member .* has missed its heartbeats, and no other member has all its work", advice: "that member's process",
			never: "workers are free|no member has a claim", onlyWatched: true,
		},
		"an owner has long been silent": {
			stage: func(b *faultyBroker) {
				ownerFreezesAfter(5 * time.Second)(b)
				time.Sleep(time.Minute)
			},
			want: "unknown/silent-member", summary: "member .* has it, and sends no heartbeats", advice: "that member's process", never: "workers are free",
			onlyOnLog: true, // a queue does not name its owner
		},
		"the only member falls silent": {
			stage: func(b *faultyBroker) {
				busyWith(weir.Config{})(b)
				time.AfterFunc(5*time.Second, b.silenceLastOwner)
			},
			want: "unknown/silent-member", summary: "^no heartbeat arrives from any member", advice: "frozen or have just died",
		},
		"a group is paused while it catches up": {
			stage: func(b *faultyBroker) {
				backlogOf(2000, weir.Config{Handler: takes(100 * time.Millisecond), Concurrency: 2})(b)
				time.AfterFunc(15*time.Second, func() { b.command(fleet.Command{Mode: fleet.Pause}) })
			},
			after: 18 * time.Second, want: "paused/paused", summary: "paused by command", advice: "weir resume", also: `Finishing +[0-4][./]`,
		},
		"no members": {
			stage: func(b *faultyBroker) {
				m := b.start(weir.Config{})
				b.produce(busy)
				time.AfterFunc(5*time.Second, func() { m.Stop() })
			},
			want: "no members/no-members", summary: "stopped in good order", advice: "^Start a member",
		},
		"a paused group": {
			stage: func(b *faultyBroker) {
				busyWith(weir.Config{})(b)
				time.Sleep(time.Second)
				b.command(fleet.Command{Mode: fleet.Pause})
			},
			want: "paused/paused", summary: "paused by command", advice: "weir resume",
		},
		"a hot key": {
			stage: func(b *faultyBroker) {
				b.publishEach(2000, func(int) string { return "hot" })
				b.start(weir.Config{Handler: takes(100 * time.Millisecond)})
			},
			want: "falling behind/hot-key", summary: "key hot is hot", advice: "spread its messages",
		},
		"too little concurrency": {
			stage: busyWith(weir.Config{Handler: takes(200 * time.Millisecond), Concurrency: 2}),
			want:  "falling behind/concurrency", summary: "grows by", advice: "weir set --concurrency",
		},
		"a rate limit": {
			stage: busyWith(weir.Config{Rate: 5}),
			want:  "falling behind/rate-limit", summary: "limited to 5", advice: "weir set --rate",
		},
	}
}

func healthyStates() map[string]situation {
	longJobs := func(timeout time.Duration) func(*faultyBroker) {
		return func(b *faultyBroker) {
			b.start(weir.Config{Handler: takesUpTo90s, Timeout: timeout})
			b.produce(7 * time.Second)
			time.Sleep(time.Second)
		}
	}
	return map[string]situation{
		"long jobs":                  {stage: longJobs(2 * time.Minute), after: 3 * time.Minute, want: "healthy/", never: alarms + "|never,"},
		"long jobs past the timeout": {stage: longJobs(0), after: 3 * time.Minute, want: "healthy/timeouts", advice: "--timeout", never: alarms + "|never,"},
		"a member with long jobs only": {
			stage: func(b *faultyBroker) {
				backlogOf(30, weir.Config{Handler: takes(time.Minute), Timeout: 2 * time.Minute})(b)
				time.Sleep(time.Minute)
				b.publish(30)
			},
			want: "healthy/", summary: "at work on 30 messages", also: " busy +active", never: alarms + "| idle ",
		},
		"a steady two seconds of work": {
			stage: busyWith(weir.Config{Handler: takes(2 * time.Second)}), want: "healthy/", summary: "keeps up", never: alarms,
		},
		"a burst": {
			stage: func(b *faultyBroker) {
				b.start(weir.Config{Handler: takes(100 * time.Millisecond)})
				time.AfterFunc(25*time.Second, func() { b.publish(1000) })
			},
			want: "healthy/", never: alarms,
		},
		"a small burst on a busy topic": {
			stage: func(b *faultyBroker) {
				busyWith(weir.Config{Handler: takes(time.Second), Concurrency: 30})(b)
				time.AfterFunc(24500*time.Millisecond, func() { b.publish(30) })
			},
			want: "healthy/", never: alarms,
		},
		"an idle topic": {stage: backlogOf(0, weir.Config{}), want: "healthy/", summary: "nothing is waiting", never: alarms},
		"a standby":     {stage: busyWith(make([]weir.Config, partitions+1)...), want: "healthy/", never: alarms},
		"a rolling deploy": {
			stage: func(b *faultyBroker) {
				b.produce(busy)
				for i := range 2 {
					old := b.start(weir.Config{AppVersion: "1.4"})
					time.AfterFunc(time.Duration(22+8*i)*time.Second, func() {
						old.Stop()
						b.start(weir.Config{AppVersion: "1.5"})
					})
				}
			},
			want: "healthy/", never: alarms,
		},
		"jobs that are due in an hour": {
			stage: backlogOf(200, weir.Config{Handler: answers(weir.Scheduled(time.Hour))}),
			want:  "healthy/scheduled", summary: "200 keys for later, and the next is due in 59 minutes", advice: "when it is due", never: alarms,
		},
		"jobs that are not due, with no parking": {
			stage: backlogOf(200, weir.Config{Handler: answers(weir.Scheduled(time.Hour)), NoParking: true}), want: "healthy/", never: alarms,
		},
		"a rare failure": {stage: busyWith(weir.Config{Handler: failsAtRandom(0.005, errRefused)}), want: "healthy/", never: alarms},
		"failures that are over": {
			stage: func(b *faultyBroker) {
				busyWith(weir.Config{Handler: changesAfter(20*time.Second, failsAtRandom(0.2, errRefused), testkit.Succeed)})(b)
				time.Sleep(36 * time.Second)
			},
			after: time.Second, want: "healthy/", never: alarms + "|HTTP 500",
		},
	}
}

func TestIncidents(t *testing.T) {
	for name, s := range incidents(t) {
		s.test(t, name)
	}
}

func TestHealthyStatesThatLookOdd(t *testing.T) {
	for name, s := range healthyStates() {
		s.test(t, name)
	}
}

func (c situation) test(t *testing.T, name string) {
	if c.onlyOnLog {
		onLog(t, name+"/log", c.run)
		return
	}
	onLogAndQueue(t, name, c.run)
}

// run stages the situation, watches it, and ends with one call of "weir status".
func (c situation) run(t *testing.T, b *faultyBroker) {
	c.stage(b)
	time.Sleep(time.Second)
	m := b.monitor()
	var verdicts, changes []string
	watch(t, m, cmp.Or(c.after, 20*time.Second), func(s *status.Status) {
		c.checkAlways(t, s)
		if len(verdicts) == 0 || verdicts[len(verdicts)-1] != string(s.Verdict) {
			verdicts = append(verdicts, string(s.Verdict))
			changes = append(changes, fmt.Sprint(s.At.Format(time.TimeOnly), " ", s.Verdict, ": ", s.Summary))
		}
	})
	if !matches(c.course, strings.Join(verdicts, ",")) {
		t.Fatalf("want the verdicts %q, got\n%s", c.course, strings.Join(changes, "\n"))
	}
	watch(t, m, 20*time.Second, func(s *status.Status) { c.check(t, s) })
	if !c.onlyWatched {
		c.check(t, new(b.lookOnce()))
	}
}

func (c situation) checkAlways(t *testing.T, s *status.Status) {
	t.Helper()
	text := s.Text()
	if found := contradictionsIn(text); len(found) > 0 {
		t.Fatalf("it contradicts itself, by %q:\n%s", found, text)
	}
	if c.never != "" && matches(c.never, text) {
		t.Fatalf("it must never say %q:\n%s", c.never, text)
	}
}

func (c situation) check(t *testing.T, s *status.Status) {
	t.Helper()
	c.checkAlways(t, s)
	var advice string
	if len(s.Findings) > 0 {
		advice = s.Findings[0].Advice
	}
	// A want with no cause takes any.
	isRight := strings.HasPrefix(fmt.Sprint(s.Verdict, "/", s.Cause), c.want)
	if !isRight || !matches(c.summary, s.Summary) || !matches(c.advice, advice) || !matches(c.also, s.Text()) {
		t.Fatalf("want %s, %q, %q and %q, got cause %q and\n%s", c.want, c.summary, c.advice, c.also, s.Cause, s.Text())
	}
}

func matches(pattern, text string) bool { return regexp.MustCompile(pattern).MatchString(text) }

func TestJSONSplitsCallsByVersion(t *testing.T) {
	onLog(t, "", func(t *testing.T, b *faultyBroker) {
		b.publish(10)
		b.publishEach(1, func(int) string { return "bad" })
		b.start(weir.Config{AppVersion: "1.5", Handler: badKeysGet(errUnreadable)})
		time.Sleep(10 * time.Second)
		encoded, err := json.Marshal(b.lookOnce())
		testkit.Must(t, err)
		testkit.Contains(t, string(encoded), `"long_jobs":[]`, `"time_to_drain":"0 seconds"`,
			`"versions":[{"version":"1.5","members":1,"calls":11,"failures":1,"finished":11,"dead_letters":1}]`)
	})
}
