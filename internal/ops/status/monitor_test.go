package status_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/ops/status"
	"github.com/weir/weir/internal/verify/testkit"
)

// onLogAndQueue runs a test twice, on a fake clock.
func onLogAndQueue(t *testing.T, name string, test func(*testing.T, *faultyBroker)) {
	for kind, isQueue := range map[string]bool{"log": false, "queue": true} {
		t.Run(name+"/"+kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newFaultyBroker(t)
				b.isQueue = isQueue
				test(t, b)
			})
		})
	}
}

// watch looks every 2 s for a while, as --watch and the dashboard do.
func watch(t *testing.T, m *status.Monitor, span time.Duration, each func(*status.Status)) {
	t.Helper()
	for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(2 * time.Second) {
		s, err := m.Look(t.Context())
		testkit.Must(t, err)
		each(&s)
	}
}

func expect(t *testing.T, s status.Status, verdict, text string) {
	t.Helper()
	if found := contradictionsIn(s.Text()); len(found) > 0 {
		t.Fatalf("it contradicts itself, by %q:\n%s", found, s.Text())
	}
	if fmt.Sprint(s.Verdict, "/", s.Cause) != verdict || !strings.Contains(s.Text(), text) {
		t.Fatalf("want %s and %q, got cause %q and\n%s", verdict, text, s.Cause, s.Text())
	}
}

func takes(d time.Duration) weir.Handler {
	return func(ctx context.Context, _ *weir.Message) error {
		pause.For(ctx, d)
		return nil
	}
}

func TestNeverHealthyWhileNothingMoves(t *testing.T) {
	type fault struct {
		stage         func(*faultyBroker)
		verdict, text string
	}
	for name, f := range map[string]fault{
		"all members stand by": {func(b *faultyBroker) { b.withholds = everyPartition }, "stuck/no-owner", "no member has a claim"},
		"one partition has no owner while the others move": {func(b *faultyBroker) {
			b.withholds = lastPartition
			b.trickle()
		}, "stuck/no-owner", " 2"},
		"claims are never confirmed": {func(b *faultyBroker) { b.unconfirmed = everyPartition }, "stuck/stalled", "not confirmed"},
		"one claim is never confirmed while the others move": {func(b *faultyBroker) {
			b.unconfirmed = lastPartition
			b.trickle()
		}, "stuck/stalled", "not confirmed"},
		"members say why they wait": {func(b *faultyBroker) {
			b.withholds, b.waiting = everyPartition, errors.New("the lock's node is down")
		}, "stuck/not-ready", "the lock's node is down"},
		"members cannot read whether the group is paused": {func(b *faultyBroker) { b.noCommands = true }, "stuck/not-ready", "their node is down"},
		"members send no heartbeats": {func(b *faultyBroker) {
			b.unconfirmed, b.noHeartbeats = everyPartition, true
		}, "unknown/unseen", "no heartbeat"},
		"the consumers are not weir's": {func(b *faultyBroker) {
			b.unconfirmed, b.noHeartbeats, b.foreign = everyPartition, true, true
		}, "stuck/no-commits", "for at least"},
	} {
		onLogAndQueue(t, name, func(t *testing.T, b *faultyBroker) {
			b.publish(9)
			f.stage(b)
			var cfg weir.Config
			if b.noHeartbeats {
				cfg.MaxBufferedMessages = 1 // a queue then shows only what its consumers do not hold
			}
			b.start(cfg)
			b.start(cfg)
			time.Sleep(time.Minute)
			expect(t, b.lookOnce(), f.verdict, f.text)

			var last status.Status
			watch(t, b.monitor(), time.Minute, func(s *status.Status) {
				if last = *s; s.Verdict == status.Healthy {
					t.Fatalf("a watch says\n%s", s.Text())
				}
			})
			expect(t, last, f.verdict, f.text)
		})
	}
}

func TestOneMessageIsABacklog(t *testing.T) {
	onLogAndQueue(t, "with no owner", func(t *testing.T, b *faultyBroker) {
		b.withholds = everyPartition
		b.start(weir.Config{})
		b.publish(1)
		time.Sleep(time.Second)
		expect(t, b.lookOnce(), "stuck/no-owner", "1 message waits")
	})
}

func TestClaimsThatKeepComingAndGoingAreNoWork(t *testing.T) {
	onLogAndQueue(t, "lost every 2 s", func(t *testing.T, b *faultyBroker) {
		b.unconfirmed = everyPartition
		b.publish(9)
		b.start(weir.Config{})
		time.Sleep(time.Second)
		var last status.Status
		watch(t, b.monitor(), time.Minute, func(s *status.Status) {
			last = *s
			b.LoseClaims()
		})
		testkit.Equal(t, last.Text(), last.Verdict, status.Stuck)
	})
}

func TestAMemberCountsHowLongAClaimHasStalled(t *testing.T) {
	onLogAndQueue(t, "one of three", func(t *testing.T, b *faultyBroker) {
		b.unconfirmed = lastPartition
		b.trickle()
		m := b.start(weir.Config{})
		time.Sleep(time.Minute)
		claims := m.Stats().Claims
		testkit.Equal(t, "claims", len(claims), partitions)
		for _, c := range claims {
			testkit.Equal(t, fmt.Sprint("whether partition ", c.Partition, " has stalled, at ", c.Stalled), c.Stalled > 55*time.Second, lastPartition(c.Partition))
		}
		began := time.Now()
		b.lookOnce()
		testkit.Equal(t, "status takes the member's word, and does not wait", time.Since(began), status.Listen)
	})
}

func TestNoFalseAlarms(t *testing.T) {
	for name, stage := range map[string]func(*faultyBroker) *testkit.Member{
		"an empty topic": func(b *faultyBroker) *testkit.Member { return b.start(weir.Config{}) },
		"steady work": func(b *faultyBroker) *testkit.Member {
			b.trickle()
			return b.start(weir.Config{Handler: takes(200 * time.Millisecond)})
		},
		"one message a minute, by a rate limit": func(b *faultyBroker) *testkit.Member {
			b.publish(9)
			return b.start(weir.Config{Rate: 1.0 / 60})
		},
		"long jobs, of which one runs at a time": func(b *faultyBroker) *testkit.Member {
			b.publish(9)
			var calls atomic.Int64
			return b.start(weir.Config{Concurrency: 1, Timeout: 2 * time.Minute, Handler: func(ctx context.Context, m *weir.Message) error {
				if calls.Add(1) == 1 {
					return takes(8*time.Second)(ctx, m) // this shows what is usual
				}
				return takes(time.Minute)(ctx, m)
			}})
		},
	} {
		onLogAndQueue(t, name, func(t *testing.T, b *faultyBroker) {
			member := stage(b)
			time.Sleep(3 * time.Second)
			calm := func(s *status.Status) {
				if s.Verdict != status.Healthy && s.Verdict != status.FallingBehind {
					t.Fatal(s.Text())
				}
				for _, c := range member.Stats().Claims {
					testkit.Equal(t, "a claim has stalled", c.Stalled > 2*time.Second, false)
				}
			}
			watch(t, b.monitor(), 2*time.Minute, calm)
			began := time.Now()
			calm(new(b.lookOnce()))
			testkit.Equal(t, "the time of one call", time.Since(began), status.Listen)
		})
	}
}

func TestAGroupThatStartsOrRebalancesIsGivenTime(t *testing.T) {
	// Each member is given its claims 6 s after it has started.
	join := func(b *faultyBroker) {
		testkit.Start(b.t, weir.Config{Broker: slowToJoin{b}, Group: "g", Topics: []string{"t"}, Handler: testkit.Succeed})
	}
	onLogAndQueue(t, "one call waits for the work to begin", func(t *testing.T, b *faultyBroker) {
		b.publish(9)
		join(b)
		time.Sleep(time.Second)
		s := b.lookOnce()
		testkit.Equal(t, s.Text(), s.Verdict, status.Healthy)
	})
	onLogAndQueue(t, "the broker turns a new member away at first", func(t *testing.T, b *faultyBroker) {
		b.publish(9)
		b.withholds, b.waiting = everyPartition, errors.New("the coordinator is loading")
		b.start(weir.Config{})
		time.Sleep(2 * time.Second)
		watch(t, b.monitor(), 8*time.Second, func(s *status.Status) { expect(t, *s, "unknown/undecided", "may be starting") })
	})
	onLogAndQueue(t, "a watch stays healthy through a handover", func(t *testing.T, b *faultyBroker) {
		first, m := b.start(weir.Config{}), b.monitor()
		time.Sleep(time.Second)
		healthy := func(s *status.Status) { testkit.Equal(t, s.Text(), s.Verdict, status.Healthy) }
		watch(t, m, 20*time.Second, healthy)
		join(b)
		time.Sleep(time.Second)
		first.Stop()
		b.publish(9)
		watch(t, m, 30*time.Second, healthy)
	})
}

type slowToJoin struct{ *faultyBroker }

func (b slowToJoin) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	pause.For(ctx, 6*time.Second)
	return b.faultyBroker.Consume(ctx, sub, sink)
}

func TestASourceThatIsLostIsNamed(t *testing.T) {
	failures := map[string]func(ctx context.Context, testEnded <-chan struct{}) error{
		"fails": func(context.Context, <-chan struct{}) error { return errors.New("the node is down") },
		"hangs": func(ctx context.Context, _ <-chan struct{}) error {
			<-ctx.Done()
			return ctx.Err()
		},
		"ignores its deadline": func(_ context.Context, testEnded <-chan struct{}) error {
			<-testEnded
			return errors.New("too late")
		},
	}
	for how, fail := range failures {
		for source, want := range map[string]struct{ verdict, named, shown string }{
			"description":  {"unknown/unreadable", "Cannot read the broker's view", "HEARTBEAT"},
			"heartbeats":   {"unknown/unreadable", "Cannot read what the members say", "POSITION"},
			"dead letters": {"unknown/unreadable", "Cannot read the number of dead letters", "s ago"},
			"commands":     {"no members/no-members", "Cannot read whether the group is paused", "stopped in good order"},
		} {
			onLogAndQueue(t, source+" "+how, func(t *testing.T, b *faultyBroker) {
				member := b.start(weir.Config{})
				time.Sleep(5 * time.Second)
				if source == "commands" { // these are read only when no member says what the mode is
					member.Stop()
				}
				b.fault.Store(new(func(ctx context.Context, asked string) error {
					if asked != source {
						return nil
					}
					return fail(ctx, t.Context().Done())
				}))
				began := time.Now()
				s := b.lookOnce()
				expect(t, s, want.verdict, want.named)
				testkit.Contains(t, s.Text(), want.shown)
				testkit.Equal(t, fmt.Sprint("it took ", time.Since(began), ", which is under 15 s"), time.Since(began) < 15*time.Second, true)

				m := b.monitor()
				watch(t, m, time.Minute, func(s *status.Status) { expect(t, *s, want.verdict, want.named) })
				if how != "ignores its deadline" {
					b.fault.Store(nil)
					watch(t, m, time.Minute, func(now *status.Status) { s = *now })
					testkit.Equal(t, "what is unknown once the source is back", fmt.Sprint(s.Unknown), "[]")
				}
			})
		}
	}
}

func TestAPartitionThatCannotBeReadIsNotHealthy(t *testing.T) {
	for name, unreadable := range map[string]func(int32) bool{"one": lastPartition, "all": everyPartition} {
		onLogAndQueue(t, name, func(t *testing.T, b *faultyBroker) {
			b.unreadable = unreadable
			b.start(weir.Config{})
			time.Sleep(5 * time.Second)
			s := b.lookOnce()
			expect(t, s, "unknown/unreadable", "partition 2 has no leader")
			testkit.Contains(t, s.Text(), "g, on t", "at least 0 messages")
		})
	}
}

func TestWithNothingToShowALookFails(t *testing.T) {
	onLogAndQueue(t, "every source fails", func(t *testing.T, b *faultyBroker) {
		down := errors.New("the cluster is down")
		b.fault.Store(new(func(context.Context, string) error { return down }))
		_, err := b.monitor().Look(t.Context())
		testkit.Equal(t, "the error is the broker's", errors.Is(err, down), true)
	})
}
