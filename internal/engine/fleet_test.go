package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// A group is members on a topic "t" that gets an event for each of its keys every 100 ms.
type group struct {
	t        *testing.T
	broker   *memory.Broker
	record   *history.Recorder
	stopLoad func()
	rounds   int
	keys     int
}

// A worker is a member whose handler can be changed.
type worker struct {
	*testkit.Member
	handler atomic.Pointer[weir.Handler]
}

func inGroup(t *testing.T, partitions, keys int, test func(*testing.T, *group)) {
	synctest.Test(t, func(t *testing.T) {
		g := &group{t: t, broker: memory.New(), record: history.NewRecorder(), keys: keys}
		testkit.Must(t, g.broker.Ensure(t.Context(), broker.Destination{Name: "t", Partitions: partitions}))
		ctx, cancel := context.WithCancel(t.Context())
		var load sync.WaitGroup
		load.Go(func() {
			for ; pause.For(ctx, 100*time.Millisecond); g.rounds++ {
				for k := range keys {
					_ = g.broker.Publish(ctx, "t", []broker.Message{testkit.Event(fmt.Sprint("k", k), g.rounds)})
				}
			}
		})
		g.stopLoad = func() { cancel(); load.Wait() }
		defer g.stopLoad()
		test(t, g)
	})
}

func (g *group) start(name string, changes ...func(*weir.Config)) *worker {
	w := &worker{}
	w.set(takes(10 * time.Millisecond))
	cfg := weir.Config{
		Broker: g.broker, Topics: []string{"t"}, Group: "g", Service: name, Load: func() float64 { return 0 },
		Handler: g.recorded(name, func(ctx context.Context, m *weir.Message) error { return (*w.handler.Load())(ctx, m) }),
	}
	for _, change := range changes {
		change(&cfg)
	}
	w.Member = testkit.Start(g.t, cfg)
	return w
}

func (g *group) recorded(name string, next weir.Handler) weir.Handler {
	return func(ctx context.Context, m *weir.Message) (err error) {
		end := g.record.Begin(testkit.Parse(m.Value), name)
		defer func() { end(err == nil) }()
		return next(ctx, m)
	}
}

func (w *worker) set(h weir.Handler) { w.handler.Store(&h) }
func (w *worker) claims() int        { return len(w.Stats().Claims) }

func takes(d time.Duration) weir.Handler {
	return func(ctx context.Context, _ *weir.Message) error {
		pause.For(ctx, d)
		return ctx.Err()
	}
}

func fail(context.Context, *weir.Message) error { return errors.New("the pool is dead") }

// finish checks that all is handled, in order, with no dead letter.
func (g *group) finish() {
	g.t.Helper()
	g.stopLoad()
	pass(3 * time.Minute)
	h := history.History{Published: map[string]int{}, Attempts: g.record.Attempts()}
	for k := range g.keys {
		h.Published[fmt.Sprint("k", k)] = g.rounds
	}
	for _, m := range g.broker.Messages(dlq) {
		h.DeadLetters = append(h.DeadLetters, testkit.Parse(m.Value))
	}
	testkit.Must(g.t, h.NoLoss(), h.KeyOrder(), h.NoOverlap())
	testkit.Equal(g.t, "dead letters", len(h.DeadLetters), 0)
}

func (g *group) send(c fleet.Command) {
	g.t.Helper()
	_, err := fleet.Send(g.t.Context(), g.broker.Control("g", ""), c)
	testkit.Must(g.t, err)
	pass(time.Second)
}

func quickToGiveUp(c *weir.Config) {
	c.Attempts, c.Backoff, c.Timeout = 2, time.Millisecond, 2*time.Second
}

func TestGhostHandsBackAndReturns(t *testing.T) {
	for name, c := range map[string]struct {
		partitions, keys int
		ailment          weir.Handler
		order            weir.Order
	}{
		"fails beside peers":     {4, 20, fail, weir.OrderKey},
		"hangs beside peers":     {4, 20, testkit.Hang, weir.OrderKey},
		"postpones beside peers": {4, 20, func(context.Context, *weir.Message) error { return weir.Postpone(0) }, weir.OrderKey},
		"is the sole active":     {1, 5, fail, weir.OrderKey},
		"has one total order":    {1, 5, fail, weir.OrderPartition},
	} {
		t.Run(name, func(t *testing.T) {
			inGroup(t, c.partitions, c.keys, func(t *testing.T, g *group) {
				order := func(cfg *weir.Config) { cfg.Order = c.order }
				a := g.start("a", quickToGiveUp, order)
				pass(time.Second)
				b := g.start("b", quickToGiveUp, order)
				pass(5 * time.Second)
				a.set(c.ailment)
				testkit.WaitUpTo(t, 10*time.Second, "the takeover", func() bool { return b.claims() == c.partitions })
				pass(time.Second)
				testkit.Equal(t, "status", a.Stats().Fleet.Status, fleet.Ghost)

				pass(5 * time.Minute)
				if n := b.Stats().Rebalances; n > int64(8*c.partitions) {
					t.Errorf("%d rebalances in 5 minutes", n)
				}
				a.set(testkit.Succeed)
				pass(2*time.Minute + 10*time.Second)
				testkit.Equal(t, "back", a.Stats().Fleet.Status != fleet.Ghost && a.claims() >= c.partitions/2, true)
				g.finish()
			})
		})
	}
}

func TestJobsFromBeforeItFellIllDoNotClearAGhost(t *testing.T) {
	inGroup(t, 2, 20, func(t *testing.T, g *group) {
		a, _ := g.start("a", quickToGiveUp), g.start("b")
		pass(5 * time.Second)
		a.set(func(ctx context.Context, m *weir.Message) error {
			return takes(time.Duration(5+m.Offset%10)*100*time.Millisecond)(ctx, m)
		})
		pass(2 * time.Second)
		a.set(fail)
		pass(8 * time.Second)
		testkit.Equal(t, "claims", a.claims(), 0)
		a.set(testkit.Succeed)
		g.finish()
	})
}

func TestPoisonCutsNoLongJobShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t)
		testkit.Must(t, b.Ensure(t.Context(), broker.Destination{Name: "two", Partitions: 2}))
		cfg.Topics, cfg.Attempts = []string{"two"}, 2
		cfg.Handler = func(ctx context.Context, m *weir.Message) error {
			switch {
			case m.Partition == 1:
				return takes(time.Second)(ctx, m)
			case m.Offset == 1:
				return errors.New("bad")
			}
			return takes(20*time.Second)(ctx, m)
		}
		a := testkit.Start(t, cfg)
		pass(time.Second)
		testkit.Start(t, cfg)
		pass(5 * time.Second)
		// Partition 0 gets k4 and k5, and partition 1 the events of k0.
		busy, _ := testkit.Events(1, 19)
		testkit.Must(t, b.Publish(t.Context(), "two", append(busy, testkit.Event("k4", 0), testkit.Event("k5", 0))))
		pass(time.Minute)
		testkit.Equal(t, "done, and dead", [2]int{a.Count(weir.OutcomeDone), len(b.Messages("two.g.dlq"))}, [2]int{1, 1})
		testkit.Equal(t, "cancelled", a.Log.Has("are cancelled"), false)
	})
}

func TestGhostKeepsItsOtherTopics(t *testing.T) {
	inGroup(t, 2, 10, func(t *testing.T, g *group) {
		testkit.Must(t, g.broker.Ensure(t.Context(), broker.Destination{Name: "other", Partitions: 2}))
		both := func(c *weir.Config) { c.Topics = []string{"t", "other"} }
		a, _ := g.start("a", both), g.start("b", both)
		pass(5 * time.Second)
		a.set(fail)
		pass(7 * time.Second)
		claims := a.Stats().Claims
		testkit.Equal(t, "keeps only the other", len(claims) == 1 && claims[0].Topic == "other", true)
		testkit.Equal(t, "status", a.Stats().Fleet.Status, fleet.Ghost)
	})
}

func TestOutageEmptiesNoGroup(t *testing.T) {
	for partitions, handovers := range map[int]int{6: 0, 1: 2} {
		t.Run(fmt.Sprint(partitions, " partitions"), func(t *testing.T) {
			inGroup(t, partitions, 120, func(t *testing.T, g *group) {
				var workers []*worker
				for _, name := range []string{"a", "b", "c", "d"} {
					workers = append(workers, g.start(name))
					pass(330 * time.Millisecond)
				}
				pass(5 * time.Second)
				for _, w := range workers {
					w.set(fail)
				}
				wanted := workers[0].Stats().Fleet.Summary.Topics["t"].Demand.Wanted
				for range 60 {
					pass(time.Second + time.Millisecond)
					testkit.Equal(t, "claims", workers[0].claims()+workers[1].claims()+workers[2].claims()+workers[3].claims(), partitions)
				}
				testkit.Equal(t, "members wanted", workers[0].Stats().Fleet.Summary.Topics["t"].Demand.Wanted, wanted)
				stepped := 0
				for _, w := range workers {
					stepped += strings.Count(w.Log.String(), " hands ")
					w.set(testkit.Succeed)
				}
				testkit.Equal(t, "handovers", stepped, handovers)
				g.finish()
				for _, w := range workers {
					testkit.Equal(t, "a ghost when the outage ends", w.Log.Has("ghost:"), false)
				}
			})
		})
	}
}

func TestWhatIsNoGhost(t *testing.T) {
	for name, handler := range map[string]weir.Handler{
		"a job inside its timeout": takes(29 * time.Second),
		"one bad message": func(_ context.Context, m *weir.Message) error {
			if testkit.Parse(m.Value).Seq == 60 && string(m.Key) == "k0" {
				return errors.New("bad")
			}
			return nil
		},
	} {
		t.Run(name, func(t *testing.T) {
			inGroup(t, 2, 10, func(t *testing.T, g *group) {
				a, b := g.start("a"), g.start("b")
				pass(5 * time.Second)
				a.set(handler)
				b.set(handler)
				pass(90 * time.Second)
				testkit.Equal(t, "handed its work back", a.Log.Has(" hands ") || b.Log.Has(" hands "), false)
			})
		})
	}
}

func TestThrottledMemberIsNoGhost(t *testing.T) {
	for name, partitions := range map[string]int{"beside a peer that succeeds": 2, "beside an idle peer": 1} {
		for _, delay := range []time.Duration{0, 5 * time.Second, time.Hour} {
			for _, keys := range []int{8, 80} { // too few for an outage, and enough
				t.Run(fmt.Sprint(name, ", ", delay, ", ", keys, " keys"), func(t *testing.T) {
					inGroup(t, partitions, keys, func(t *testing.T, g *group) {
						a := g.start("a")
						pass(time.Second)
						g.start("b")
						pass(5 * time.Second)
						a.set(func(context.Context, *weir.Message) error { return weir.Throttled(delay) })
						for range 40 {
							pass(time.Second)
							testkit.Equal(t, "failing", a.Stats().Fleet.Status == fleet.Failing, false)
						}
						testkit.Equal(t, "handed its work back", a.Log.Has(" hands "), false)
						testkit.Equal(t, "claims", a.claims(), 1)
					})
				})
			}
		}
	}
}

func TestMemberWithOnlyParkedKeysThatFailIsNoGhost(t *testing.T) {
	for name, c := range map[string]struct {
		peerHasWork, restarts bool
		exhausted             weir.Exhausted
	}{
		"beside a peer that succeeds": {true, false, weir.ExhaustedDeadLetter},
		"beside an idle peer":         {false, false, weir.ExhaustedDeadLetter},
		"as their next owner":         {true, true, weir.ExhaustedDeadLetter},
		"that are held":               {true, true, weir.ExhaustedHold},
	} {
		t.Run(name, func(t *testing.T) {
			inLimitedGroup(t, 0, func(t *testing.T, g *limitedGroup) {
				bad := g.keys[0][:40]
				settings := func(cfg *weir.Config) {
					cfg.OnExhausted = c.exhausted
					cfg.Backoff = 30 * time.Second // long enough to be parked
					cfg.Attempts = 3
					cfg.Handler = func(ctx context.Context, m *weir.Message) error {
						if slices.Contains(bad, string(m.Key)) {
							return fail(ctx, m)
						}
						return nil
					}
				}
				// work lets time pass, in which the partitions get new messages of all their keys.
				work := func(d time.Duration, partitions ...int) {
					for range d / time.Second {
						g.publish(len(g.keys[0]), partitions...)
						pass(time.Second)
					}
				}
				members := g.startThree(settings)
				work(50*time.Second, 0, 1, 2)
				if c.restarts {
					for _, m := range members {
						m.Stop()
					}
					members = g.startThree(settings)
				}
				testkit.Equal(t, "parked keys", members[0].Stats().Claims[0].ParkedKeys, len(bad))
				attempts := members[0].Count(weir.OutcomeFailed)
				if c.peerHasWork {
					work(5*time.Minute, 1)
				} else {
					pass(5 * time.Minute)
				}
				testkit.Equal(t, "it has retried them", members[0].Count(weir.OutcomeFailed) > attempts, true)
				for _, m := range members {
					testkit.Equal(t, m.name+" handed its work back", m.Log.Has(" hands "), false)
				}
			})
		})
	}
}

func TestPoisonOnAQuietTopicStillBecomesADeadLetter(t *testing.T) {
	for _, keys := range []int{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			b, cfg := setup(t)
			var calls atomic.Int64
			cfg.Handler = func(ctx context.Context, m *weir.Message) error {
				if string(m.Key) == "good" {
					return nil
				}
				calls.Add(1)
				return fail(ctx, m)
			}
			for range 3 {
				testkit.Start(t, cfg)
			}
			pass(5 * time.Second)
			msgs, _ := testkit.Events(keys, 1)
			testkit.Must(t, b.Publish(t.Context(), "t", msgs))
			pass(time.Minute)
			if keys == 1 {
				testkit.Equal(t, "calls for a lone one", calls.Load(), weir.DefaultAttempts)
			} else { // several are tried on other members, and then look like an outage
				testkit.Equal(t, "dead letters before a success", len(b.Messages(dlq)), 0)
				testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("good", 0)}))
				pass(time.Minute)
			}
			testkit.Equal(t, "dead letters", len(b.Messages(dlq)), keys)
		})
	}
}

func TestPoisonThatBlocksAMemberDoesNotGoRound(t *testing.T) {
	for _, order := range []weir.Order{weir.OrderPartition, weir.OrderKey} {
		// Each member has one key.
		inGroup(t, 3, 3, func(t *testing.T, g *group) {
			for _, name := range []string{"a", "b", "c"} {
				g.start(name, func(c *weir.Config) { c.Order, c.Attempts = order, 12 }).set(func(_ context.Context, m *weir.Message) error {
					return map[bool]error{true: errors.New("bad")}[testkit.Parse(m.Value) == history.Message{Key: "k0", Seq: 100}]
				})
			}
			pass(5 * time.Minute) // 12 attempts take up to 4
			testkit.Equal(t, "dead letters", len(g.broker.Messages(dlq)), 1)
		})
	}
}

func TestHealth(t *testing.T) {
	inGroup(t, 2, 10, func(t *testing.T, g *group) {
		var sick [2]atomic.Bool
		check := func(i int) func(*weir.Config) {
			return func(c *weir.Config) {
				c.Health = func(context.Context) error {
					return map[bool]error{true: errors.New("no database")}[sick[i].Load()]
				}
			}
		}
		a := g.start("a", check(0), quickToGiveUp)
		pass(5 * time.Second)
		sick[1].Store(true)
		b := g.start("b", check(1), quickToGiveUp)
		pass(time.Minute)
		testkit.Equal(t, "joined while sick", b.Stats().Rebalances, 0)
		testkit.Contains(t, b.Ready().Error(), "no database")

		sick[1].Store(false)
		pass(5 * time.Second)
		sick[0].Store(true)
		pass(10 * time.Second)
		testkit.Equal(t, "claims of the well one", b.claims(), 2)

		sick[1].Store(true)
		pass(3 * time.Second)
		a.set(fail)
		b.set(fail)
		pass(2 * time.Minute)
		testkit.Equal(t, "claims when all are sick", a.claims()+b.claims(), 2)

		for i, w := range []*worker{a, b} {
			sick[i].Store(false)
			w.set(testkit.Succeed)
		}
		pass(10 * time.Second)
		testkit.Equal(t, "claims afterwards", [2]int{a.claims(), b.claims()}, [2]int{1, 1})
		g.finish()
	})
}

func TestRestartingMemberStaysOut(t *testing.T) {
	inGroup(t, 2, 10, func(t *testing.T, g *group) {
		g.start("a")
		pass(5 * time.Second)
		var joined []bool
		for range 8 {
			b := g.start("b")
			pass(4 * time.Second)
			joined = append(joined, b.claims() > 0)
			b.Stop()
			pass(100 * time.Millisecond)
		}
		testkit.Equal(t, "joined", fmt.Sprint(joined), "[true true true true false false false false]")
		b := g.start("b")
		pass(15 * time.Second)
		testkit.Equal(t, "claims once it has lasted", b.claims(), 1)
		g.finish()
	})
}

func TestWeightFollowsLoad(t *testing.T) {
	for name, byLatency := range map[string]bool{"load": false, "latency": true} {
		t.Run(name, func(t *testing.T) {
			inGroup(t, 12, 60, func(t *testing.T, g *group) {
				var busy atomic.Bool
				load := func(own bool) func(*weir.Config) {
					return func(c *weir.Config) {
						c.Load = func() float64 {
							if byLatency {
								return -1
							}
							return map[bool]float64{true: 1}[own && busy.Load()]
						}
					}
				}
				g.start("a", load(false))
				b := g.start("b", load(true))
				pass(time.Minute)
				testkit.Equal(t, "claims at first", b.claims(), 6)
				busy.Store(true)
				b.set(takes(80 * time.Millisecond))
				pass(5 * time.Second)
				testkit.Equal(t, "claims after a spike", b.claims(), 6)
				pass(time.Minute)
				testkit.Equal(t, "claims under load", b.claims(), 2)
				busy.Store(false)
				b.set(takes(10 * time.Millisecond))
				pass(time.Minute)
				testkit.Equal(t, "claims afterwards", b.claims(), 6)
				g.finish()
			})
		})
	}
}

func TestCommands(t *testing.T) {
	inGroup(t, 4, 20, func(t *testing.T, g *group) {
		a := g.start("a")
		pass(2 * time.Second)
		started := func(d time.Duration) int {
			from := g.record.Now()
			pass(d)
			return len(g.record.Since(from))
		}
		g.send(fleet.Command{Mode: fleet.Pause})
		a.Stop()
		from := g.record.Now()
		a, b := g.start("a"), g.start("b")
		pass(time.Minute)
		testkit.Equal(t, "attempts in a pause", len(g.record.Since(from)), 0)

		g.send(fleet.Command{Rate: new(10.0)})
		g.send(fleet.Command{Mode: fleet.Run})
		testkit.Equal(t, "at 10 a second in each", started(10*time.Second)/10, 20)
		g.send(fleet.Command{Rate: new(0.0), Concurrency: new(1)})
		testkit.Equal(t, "at one at a time in each", (started(10*time.Second)+5)/10, 200)
		g.send(fleet.Command{Concurrency: new(0)})

		g.send(fleet.Command{Member: b.Stats().Fleet.ID, Weight: new(3.0)})
		testkit.Equal(t, "claims by weight", [2]int{a.claims(), b.claims()}, [2]int{1, 3})
		g.send(fleet.Command{Member: b.Stats().Fleet.ID, Mode: fleet.Drain})
		testkit.Equal(t, "claims after a drain", [2]int{a.claims(), b.claims()}, [2]int{4, 0})
		g.send(fleet.Command{Mode: fleet.Run})
		testkit.Equal(t, "claims after resuming", b.claims(), 3)
		g.finish()
		testkit.Must(t, (&history.History{Attempts: g.record.Attempts()}).NoRepeats())
	})
}

func TestConcurrencyCanBeRaised(t *testing.T) {
	inGroup(t, 1, 20, func(t *testing.T, g *group) {
		a := g.start("a", func(c *weir.Config) { c.Concurrency = 2 })
		a.set(takes(time.Second))
		pass(2 * time.Second)
		g.send(fleet.Command{Concurrency: new(15)})
		pass(time.Second / 2)
		testkit.Equal(t, "running", a.Sum().Running, 15)
	})
}

func TestMaxWaitStandsStillInAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t, testkit.Event("a", 0))
		cfg.Handler = func(context.Context, *weir.Message) error { return weir.NotYet }
		testkit.Start(t, cfg)
		g := &group{t: t, broker: b}
		pass(time.Minute)
		g.send(fleet.Command{Mode: fleet.Pause})
		pass(20 * time.Minute)
		g.send(fleet.Command{Mode: fleet.Run})
		pass(8 * time.Minute)
		testkit.Equal(t, "dead letters", len(b.Messages(dlq)), 0)
		pass(2 * time.Minute)
		testkit.Equal(t, "dead letters in the end", len(b.Messages(dlq)), 1)
	})
}

func TestDemand(t *testing.T) {
	// 200 messages arrive in a second, and a member with 4 workers finishes 80.
	for name, c := range map[string]struct{ partitions, concurrency, wanted int }{
		"by the rate": {16, 4, 4}, "capped by partitions": {2, 4, 2}, "keeping up": {16, 64, 1},
	} {
		t.Run(name, func(t *testing.T) {
			inGroup(t, c.partitions, 20, func(t *testing.T, g *group) {
				a := g.start("a", func(cfg *weir.Config) { cfg.Concurrency = c.concurrency })
				a.set(takes(50 * time.Millisecond))
				pass(40 * time.Second)
				d := a.Stats().Fleet.Summary.Topics["t"].Demand
				testkit.Equal(t, "members wanted", d.Wanted, c.wanted)
				ratio, drain := 2.5, math.Inf(1)
				if c.wanted == 1 {
					ratio, drain = 1, 0
				}
				testkit.Equal(t, "ratio", math.Round(d.Ratio()*10)/10, ratio)
				testkit.Equal(t, "time to drain", d.SecondsToDrain(), drain)
			})
		})
	}
	t.Run("capped by keys", func(t *testing.T) {
		inGroup(t, 16, 3, func(t *testing.T, g *group) {
			a := g.start("a")
			a.set(takes(time.Second))
			pass(2 * time.Minute)
			testkit.Equal(t, "members wanted", a.Stats().Fleet.Summary.Topics["t"].Demand.Wanted, 1)
			g.stopLoad()
			pass(time.Minute)
			d := a.Stats().Fleet.Summary.Topics["t"].Demand
			testkit.Equal(t, "time to drain", math.Round(d.SecondsToDrain()/float64(d.Backlog)*3), 1)
		})
	})
}

func TestNothingIsParkedBesideAnOlderMember(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cfg := setup(t)
		cfg.Handler = func(context.Context, *weir.Message) error { return weir.Postpone(time.Hour) }
		m := testkit.Start(t, cfg)
		for seq := range 20 {
			testkit.Must(t, b.Control("g", "older").Post(t.Context(), broker.Heartbeats, broker.Note{
				Body:   fmt.Appendf(nil, `{"timestamp":%d,"instanceId":"older","status":"idle"}`, time.Now().UnixMilli()),
				Detail: fmt.Appendf(nil, `{"format":1,"seq":%d,"every":1000,"weight":1}`, seq+1),
			}))
			if seq == 10 {
				testkit.Must(t, b.Publish(t.Context(), "t", []broker.Message{testkit.Event("a", 0)}))
			}
			pass(time.Second)
		}
		testkit.Equal(t, "attempts", m.Count(weir.OutcomePostponed), 1)
		testkit.Equal(t, "parked keys beside it", m.Stats().Claims[0].ParkedKeys, 0)
		pass(time.Minute)
		testkit.Equal(t, "parked keys once it has gone", m.Stats().Claims[0].ParkedKeys, 1)
	})
}

// Nothing succeeds beside this key, so its first owner may be at fault. The second one is not.
func TestParkedKeyOnAQuietPartitionIsHandedOverOnlyOnce(t *testing.T) {
	inLimitedGroup(t, 0, func(t *testing.T, g *limitedGroup) {
		settings := func(cfg *weir.Config) {
			cfg.Backoff = 30 * time.Second
			cfg.Attempts = 2
			cfg.Handler = func(ctx context.Context, m *weir.Message) error {
				if m.Partition == 0 {
					return fail(ctx, m)
				}
				return nil
			}
		}
		// With a fourth member, whoever gets the key's partition has no other work.
		members := append(g.startThree(settings), g.start("d", settings))
		g.publish(1, 0)
		for range 180 {
			g.publish(1, 1, 2)
			pass(time.Second)
		}
		handovers := 0
		for _, m := range members {
			handovers += m.Log.Count(" hands ")
		}
		testkit.Contains(t, members[0].Log.String(), "keys are parked")
		testkit.Equal(t, "handovers", handovers, 1)
		testkit.Equal(t, "dead letters", len(g.broker.Messages(dlq)), 1)
	})
}
