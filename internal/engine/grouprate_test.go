package engine_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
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
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
)

// A feedFault is what is wrong with one member's link to the control plane.
type feedFault int32

const (
	noFault     feedFault = iota
	cannotSend            // posts fail
	cannotRead            // readers fail
	cutOff                // both fail
	denied                // both lack the permission
	frozen                // posts, readers and the member's own loop stand still, and then go on
	readsLate             // each note takes 400 ms to read
	sendsLate             // posts time out, and reach the broker 2.5 s later
	readsNoMore           // the present readers hang for good
	feedFaults            // counts the above
)

// A faultyBroker is one member's view of the memory broker.
type faultyBroker struct {
	*memory.Broker
	fault  atomic.Int32
	feeds  atomic.Pointer[memory.Broker] // carries the feeds, if another node than the rest's does
	shards int                           // if set, the driver says that it divides the topic into so many
	late   sync.WaitGroup                // the posts that are on their way
}

func (b *faultyBroker) set(f feedFault) { b.fault.Store(int32(f)) }
func (b *faultyBroker) has(of ...feedFault) bool {
	return slices.Contains(of, feedFault(b.fault.Load()))
}

func (b *faultyBroker) awaitThaw(ctx context.Context) {
	for b.has(frozen) && pause.For(ctx, 50*time.Millisecond) {
	}
}

func (b *faultyBroker) errorIf(fault feedFault) error {
	switch {
	case b.has(denied):
		return broker.ErrDenied
	case b.has(fault, cutOff):
		return errors.New("no route")
	default:
		return nil
	}
}

func (b *faultyBroker) Consume(ctx context.Context, sub broker.Subscription, sink broker.Sink) error {
	sink.Shards("t", b.shards)
	return b.Broker.Consume(ctx, sub, sink)
}

func (b *faultyBroker) Control(group, member string) broker.Control {
	return faultyControl{b.Broker.Control(group, member), b, member}
}

type faultyControl struct {
	broker.Control
	broker *faultyBroker
	member string
}

func (c faultyControl) Close() { c.broker.late.Wait() }

func (c faultyControl) Post(ctx context.Context, feed broker.Feed, n broker.Note) error {
	b := c.broker
	b.awaitThaw(ctx)
	if err := b.errorIf(cannotSend); err != nil {
		return err
	}
	node := b.feeds.Load().Control("g", c.member)
	if b.has(sendsLate) {
		b.late.Go(func() {
			time.Sleep(2500 * time.Millisecond)
			_ = node.Post(ctx, feed, n)
		})
		return context.DeadlineExceeded
	}
	return node.Post(ctx, feed, n)
}

func (c faultyControl) Follow(ctx context.Context, feed broker.Feed, back time.Duration, r broker.Reader) error {
	b := c.broker
	if err := b.errorIf(cannotRead); err != nil {
		return err
	}
	node := b.feeds.Load()
	reading, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop(nil)
	watcher.Go(func() {
		for pause.For(reading, 250*time.Millisecond) {
			if b.feeds.Load() != node {
				stop(errors.New("the feed has moved"))
			} else if err := b.errorIf(cannotRead); err != nil {
				stop(err)
			}
		}
	})
	_ = node.Control("g", c.member).Follow(reading, feed, back, faultyReader{r, func() bool {
		b.awaitThaw(reading)
		if b.has(readsLate) {
			pause.For(reading, 400*time.Millisecond)
		} else if b.has(readsNoMore) && feed == broker.Heartbeats {
			<-reading.Done()
		}
		return reading.Err() == nil
	}})
	return context.Cause(reading)
}

type faultyReader struct {
	broker.Reader
	await func() (goesOn bool)
}

func (r faultyReader) Note(n broker.Note) {
	if r.await() {
		r.Reader.Note(n)
	}
}

// A limitedGroup is members with a group rate, on a topic "t" of 3 partitions.
type limitedGroup struct {
	t      *testing.T
	broker *memory.Broker
	record *history.Recorder
	limit  float64
	keys   [3][]string    // by partition
	seqs   map[string]int // the next of each key
}

// A limitedMember is one of them.
type limitedMember struct {
	*testkit.Member
	name string
	link *faultyBroker
}

func inLimitedGroup(t *testing.T, limit float64, test func(*testing.T, *limitedGroup)) {
	synctest.Test(t, func(t *testing.T) {
		g := &limitedGroup{t: t, broker: memory.New(), record: history.NewRecorder(), limit: limit, seqs: map[string]int{}}
		probes, _ := testkit.Events(300, 1)
		for _, topic := range []string{"t", "probe"} {
			testkit.Must(t, g.broker.Ensure(t.Context(), broker.Destination{Name: topic, Partitions: len(g.keys)}))
		}
		testkit.Must(t, g.broker.Publish(t.Context(), "probe", probes))
		for _, m := range g.broker.Messages("probe") {
			g.keys[m.Partition] = append(g.keys[m.Partition], string(m.Key))
		}
		test(t, g)
	})
}

// publish adds n messages to each of the partitions.
func (g *limitedGroup) publish(n int, partitions ...int) {
	var msgs []broker.Message
	for _, p := range partitions {
		for i := range n {
			key := g.keys[p][i%len(g.keys[p])]
			msgs = append(msgs, testkit.Event(key, g.seqs[key]))
			g.seqs[key]++
		}
	}
	testkit.Must(g.t, g.broker.Publish(g.t.Context(), "t", msgs))
}

func (g *limitedGroup) start(name string, changes ...func(*weir.Config)) *limitedMember {
	link := &faultyBroker{Broker: g.broker}
	link.feeds.Store(g.broker)
	cfg := weir.Config{
		Broker: link, Topics: []string{"t"}, Group: "g", Service: name, GroupRate: g.limit, Handler: takes(10 * time.Millisecond),
		Load: func() float64 {
			link.awaitThaw(context.Background())
			return 0
		},
	}
	for _, change := range changes {
		change(&cfg)
	}
	handler := cfg.Handler
	cfg.Handler = func(ctx context.Context, m *weir.Message) (err error) {
		end := g.record.Begin(testkit.Parse(m.Value), name)
		defer func() { end(err == nil) }()
		return handler(ctx, m)
	}
	if cfg.BatchSize > 1 {
		cfg.Handler = nil
		cfg.BatchHandler = func(_ context.Context, msgs []*weir.Message) error {
			for _, m := range msgs {
				g.record.Begin(testkit.Parse(m.Value), name)(true)
			}
			return nil
		}
	}
	m := &limitedMember{Member: testkit.Start(g.t, cfg), name: name, link: link}
	g.t.Cleanup(func() { link.set(noFault) })
	return m
}

// startThree starts the members a, b and c, which get the partitions 0, 1 and 2.
func (g *limitedGroup) startThree(changes ...func(*weir.Config)) (members []*limitedMember) {
	for _, name := range []string{"a", "b", "c"} {
		members = append(members, g.start(name, changes...))
		pass(1300 * time.Millisecond)
	}
	pass(5 * time.Second)
	return members
}

// kill stops a member without a word to the others.
func (m *limitedMember) kill() {
	m.link.set(cutOff)
	m.Stop()
}

// rates lets time pass, and returns the starts a second of each member meanwhile, and of all under "".
func (g *limitedGroup) rates(d time.Duration) map[string]float64 {
	from := g.record.Now()
	pass(d)
	rates := map[string]float64{}
	for _, a := range g.record.Attempts() {
		if a.Start >= from {
			rates[a.Member] += 1 / d.Seconds()
			rates[""] += 1 / d.Seconds()
		}
	}
	return rates
}

func (g *limitedGroup) within(what string, got, least, most float64) {
	g.t.Helper()
	g.t.Logf("%s: %.1f a second", what, got)
	if got < least || got > most {
		g.t.Errorf("%s: %.2f a second, want %v to %v", what, got, least, most)
	}
}

func (g *limitedGroup) keptTo(limit int, window time.Duration) error {
	return (&history.History{Attempts: g.record.Attempts()}).RateLimit(limit, window)
}

func TestGroupRateFollowsTheWork(t *testing.T) {
	for name, change := range map[string]func(*weir.Config){
		"by default":   func(*weir.Config) {},
		"on a wan":     func(c *weir.Config) { c.Network = weir.NetworkWAN },
		"with batches": func(c *weir.Config) { c.BatchSize = 100 },
		"with retries": func(c *weir.Config) {
			c.Backoff = time.Millisecond
			c.Handler = func(ctx context.Context, m *weir.Message) error {
				if m.Attempt == 1 && m.Offset%10 == 0 {
					return fail(ctx, m)
				}
				return nil
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inLimitedGroup(t, 50, func(t *testing.T, g *limitedGroup) {
				members := g.startThree(change)
				pass(10 * time.Second)
				g.publish(600, 0, 1, 2)
				rates := g.rates(30 * time.Second)
				g.within("spread evenly", rates[""], 45, 50)
				for _, m := range members {
					g.within(m.name, rates[m.name], 15, 17)
					testkit.Equal(t, "limited", m.Stats().Fleet.GroupRate.Limited, true)
				}
				pass(20 * time.Second)
				for p := range 3 {
					g.publish(1500, p)
					g.within("while all work moves to one", g.rates(3 * time.Second)[""], 30, 50)
					g.within("all on one", g.rates(25 * time.Second)[""], 45, 50)
					testkit.Wait(t, "the rest", func() bool { return members[0].Sum().Backlog+members[1].Sum().Backlog+members[2].Sum().Backlog == 0 })
					pass(3 * time.Second)
				}
				testkit.Must(t, g.keptTo(50, time.Second))
				for _, m := range members {
					testkit.Equal(t, "a warning about the rate", m.Log.Has("cannot prove"), false)
				}
			})
		})
	}
}

func TestGroupRateGoesToThoseWhoCanUseIt(t *testing.T) {
	for name, slow := range map[string]func(*weir.Config){
		"a slow handler": func(c *weir.Config) { c.Concurrency, c.Handler = 1, takes(200*time.Millisecond) },
		"its own rate":   func(c *weir.Config) { c.Rate = 5 },
	} {
		t.Run(name, func(t *testing.T) {
			inLimitedGroup(t, 50, func(t *testing.T, g *limitedGroup) {
				g.publish(5000, 0, 1, 2)
				g.start("slow", slow)
				g.start("quick")
				pass(10 * time.Second)
				rates := g.rates(30 * time.Second)
				g.within("slow", rates["slow"], 4.5, 5.1)
				g.within("both", rates[""], 45, 50)
				testkit.Must(t, g.keptTo(50, time.Second))
			})
		})
	}
	t.Run("a trickle beside a flood", func(t *testing.T) {
		inLimitedGroup(t, 50, func(t *testing.T, g *limitedGroup) {
			members := g.startThree()
			g.publish(5000, 0)
			pass(5 * time.Second)
			total := 0.0
			for range 30 {
				g.publish(4, 1, 2)
				total += g.rates(time.Second)[""]
			}
			g.within("all", total/30, 45, 50)
			if waiting := members[1].Sum().Backlog + members[2].Sum().Backlog; waiting > 12 {
				t.Errorf("%d messages of the trickles wait", waiting)
			}
			testkit.Must(t, g.keptTo(50, time.Second))
		})
	})
}

func TestLowerOfTheRatesCounts(t *testing.T) {
	inLimitedGroup(t, 50, func(t *testing.T, g *limitedGroup) {
		g.startThree()
		g.publish(2000, 0, 1, 2)
		commands := &group{t: t, broker: g.broker}
		commands.send(fleet.Command{Rate: new(10.0)})
		pass(3 * time.Second)
		g.within("at 10 for each", g.rates(10 * time.Second)[""], 29, 30.5)
		commands.send(fleet.Command{Rate: new(100.0)})
		pass(3 * time.Second)
		g.within("at 100 for each", g.rates(10 * time.Second)[""], 45, 50)
		testkit.Must(t, g.keptTo(50, time.Second))
	})
}

func TestMembersTakeTurnsAtALowGroupRate(t *testing.T) {
	for _, c := range []struct {
		limit  float64
		starts int
		window time.Duration
	}{{2.5, 2, time.Second}, {1, 1, time.Second}, {0.2, 1, 5 * time.Second}} {
		t.Run(fmt.Sprint(c.limit), func(t *testing.T) {
			inLimitedGroup(t, c.limit, func(t *testing.T, g *limitedGroup) {
				members := g.startThree()
				g.publish(500, 0, 1, 2)
				pass(10 * time.Second)
				rates := g.rates(2 * time.Minute)
				most := float64(c.starts) / c.window.Seconds()
				g.within("all", rates[""], 0.7*most, most)
				for _, m := range members {
					g.within(m.name, rates[m.name], most/5, most/2)
					testkit.Equal(t, "stalled", m.Stats().Claims[0].Stalled, 0)
				}
				testkit.Must(t, g.keptTo(c.starts, c.window))
			})
		})
	}
}

func TestLowestGroupRateCountsDuringADeploy(t *testing.T) {
	inLimitedGroup(t, 50, func(t *testing.T, g *limitedGroup) {
		g.publish(3000, 0, 1, 2)
		old := g.start("old")
		pass(10 * time.Second)
		lower := g.start("lower", func(c *weir.Config) { c.GroupRate = 20 })
		pass(6 * time.Second)
		g.within("beside a lower one", g.rates(10 * time.Second)[""], 18, 20)
		testkit.Equal(t, "the limit in force", old.Stats().Fleet.GroupRate.Limit, 20)
		lower.kill()
		g.start("higher", func(c *weir.Config) { c.GroupRate = 100 })
		pass(8 * time.Second)
		g.within("beside a higher one", g.rates(10 * time.Second)[""], 45, 50)
		testkit.Must(t, g.keptTo(50, time.Second))

		unlimited := g.start("unlimited", func(c *weir.Config) { c.GroupRate, c.Rate = 0, 1 })
		pass(5 * time.Second)
		testkit.Equal(t, "warnings", old.Log.Count("a member has no group rate"), 1)
		unlimited.Stop()
		old.Stop()
		pass(4 * time.Second)
		g.within("once the old one has left", g.rates(10 * time.Second)[""], 90, 100)
		testkit.Must(t, g.keptTo(100, time.Second))
	})
}

func TestLeaderHasTheWholeGroupRate(t *testing.T) {
	inLimitedGroup(t, 50, func(t *testing.T, g *limitedGroup) {
		server := testkit.NewLeases()
		members := g.startThree(func(c *weir.Config) { c.Lease = newLease(t, server.Client(nil)) })
		g.publish(2000, 0, 1, 2)
		g.within("the leader", g.rates(10 * time.Second)["a"], 45, 50)
		members[0].Stop()
		pass(10 * time.Second)
		g.within("the next leader", g.rates(10 * time.Second)[""], 45, 50)
		testkit.Must(t, g.keptTo(50, time.Second))
	})
}

func TestMemberWithoutProofWaitsAndSaysWhy(t *testing.T) {
	for fault, why := range map[feedFault]string{
		cannotSend:  "sending heartbeats fails: no route",
		cannotRead:  "reading the shares in the heartbeats fails: no route",
		cutOff:      "no route",
		denied:      "the broker denies it",
		readsNoMore: "do not come back to it",
	} {
		t.Run(why, func(t *testing.T) {
			inLimitedGroup(t, 50, func(t *testing.T, g *limitedGroup) {
				a := g.startThree()[0]
				g.publish(3000, 0, 1, 2)
				pass(5 * time.Second)
				a.link.set(fault)
				pass(7 * time.Second)
				rates := g.rates(5 * time.Second)
				testkit.Equal(t, "its starts", rates["a"], 0)
				g.within("the others", rates[""], 45, 50)
				testkit.Contains(t, a.Log.String(), "cannot prove a share of the group's rate", why)
				testkit.Contains(t, fmt.Sprint(a.Ready()), "cannot prove a share", why)
				if fault == cannotRead || fault == readsNoMore {
					report := g.reportOf(a)
					testkit.Contains(t, report.GroupRate.Unproven, why)
					testkit.Contains(t, report.Topics[0].NotReady, why)
					testkit.Contains(t, report.Topics[0].Motion.Stalled[0].Reason, "cannot prove a share")
				}

				a.link.set(noFault)
				pass(70 * time.Second) // a denied feed is tried again after a minute
				g.within("when it is back", g.rates(10 * time.Second)["a"], 15, 17)
				testkit.Must(t, a.Ready(), g.keptTo(50, time.Second))
			})
		})
	}
}

// reportOf returns a member's last report, as weir status reads it.
func (g *limitedGroup) reportOf(m *limitedMember) *member.Report {
	w, err := member.Watch(g.t.Context(), g.broker.Control("g", ""), "g", member.Recent)
	testkit.Must(g.t, err)
	defer w.Close()
	peers, err := w.Peers(g.t.Context())
	testkit.Must(g.t, err)
	return peers[slices.IndexFunc(peers, func(p member.Peer) bool { return p.ID == m.Stats().Fleet.ID })].Report
}

// A feed that shows each side only its own heartbeats breaks the contract of a driver. Where the driver
// divides the topic into shards, those keep the limit. Without them the checker must see it passed.
func TestGroupRateOnASplitFeed(t *testing.T) {
	for _, shards := range []int{3, 0} {
		inLimitedGroup(t, 50, func(t *testing.T, g *limitedGroup) {
			members := g.startThree(func(c *weir.Config) { c.Broker.(*faultyBroker).shards = shards })
			g.publish(3000, 0)
			pass(10 * time.Second)
			members[2].link.feeds.Store(memory.New())
			g.publish(3000, 2)
			pass(10 * time.Second)
			rate := g.rates(10 * time.Second)[""]
			if shards == 0 {
				testkit.Contains(t, fmt.Sprint(g.keptTo(50, time.Second)), "51 attempts started")
				return
			}
			g.within("both sides", rate, 45, 50)
			members[2].link.feeds.Store(g.broker)
			pass(20 * time.Second)
			testkit.Must(t, g.keptTo(50, time.Second))
		})
	}
}

func TestGroupRateHoldsUnderFaults(t *testing.T) {
	seeds := uint64(20)
	if os.Getenv("RIG_FULL") != "" {
		seeds = 1000
	}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			limit := []int{2, 7, 20, 50}[random.IntN(4)]
			inLimitedGroup(t, float64(limit), func(t *testing.T, g *limitedGroup) {
				g.publish(10*limit, 0, 1, 2)
				members := g.injectFaults(random)
				for _, m := range members {
					m.link.set(noFault)
				}
				pass(65 * time.Second) // a denied feed is tried again after a minute
				g.publish(30*limit, 0, 1, 2)
				pass(5 * time.Second)
				g.within("once the faults are over", g.rates(15 * time.Second)[""], 0.7*float64(limit), float64(limit))
				testkit.Must(t, g.keptTo(limit, time.Second))
			})
		})
	}
}

// injectFaults starts, stops, kills and disturbs members for about a minute and a half, and returns those that are left.
func (g *limitedGroup) injectFaults(random *rand.Rand) (members []*limitedMember) {
	for step := range 60 {
		i := random.IntN(max(1, len(members)))
		switch action := random.IntN(10); {
		case len(members) < 2 || action == 0 && len(members) < 5:
			interval := []time.Duration{200 * time.Millisecond, time.Second, 2 * time.Second}[random.IntN(3)]
			batch := []int{1, 1, 10}[random.IntN(3)]
			members = append(members, g.start(fmt.Sprint("m", step), func(c *weir.Config) { c.HeartbeatInterval, c.BatchSize = interval, batch }))
		case action == 1:
			members[i].link.set(noFault)
			members[i].Stop()
			members = slices.Delete(members, i, i+1)
		case action == 2:
			members[i].kill()
			members = slices.Delete(members, i, i+1)
		case action <= 5:
			members[i].link.set(feedFault(random.IntN(int(feedFaults))))
		case action == 6: // the whole feed fails or recovers
			fault := []feedFault{noFault, noFault, cutOff, frozen}[random.IntN(4)]
			for _, m := range members {
				m.link.set(fault)
			}
		default:
			members[i].link.set(noFault)
		}
		g.publish(random.IntN(4*int(g.limit)), random.IntN(len(g.keys)))
		pass(time.Duration(random.IntN(3000)) * time.Millisecond)
	}
	return members
}
