package engine_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/fleet"
	"github.com/weir/weir/internal/verify/testkit"
)

func (g *group) withCanary(percent float64, h weir.Handler) func(*weir.Config) {
	return func(c *weir.Config) { c.Canary = &weir.Canary{Handler: g.recorded("canary", h), Percent: percent} }
}

// canaryKeys counts the keys that the canary gets in the next second.
func (g *group) canaryKeys() int {
	from, keys := g.record.Now(), map[string]bool{}
	pass(time.Second)
	for _, a := range g.record.Since(from) {
		if a.Member == "canary" {
			keys[a.Key] = true
		}
	}
	return len(keys)
}

func flaky(rate float64) weir.Handler {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(1, 2))
	return func(context.Context, *weir.Message) error {
		mu.Lock()
		defer mu.Unlock()
		return map[bool]error{true: errors.New("flake")}[random.Float64() < rate]
	}
}

func TestCanaryIsRolledBackOnlyWhenClearlyWorse(t *testing.T) {
	for name, c := range map[string]struct {
		stable, canary weir.Handler
		rolledBack     bool
	}{
		"fails everything":   {testkit.Succeed, fail, true},
		"calls it permanent": {testkit.Succeed, func(context.Context, *weir.Message) error { return weir.Permanent(errors.New("no")) }, true},
		"panics":             {testkit.Succeed, func(context.Context, *weir.Message) error { panic("boom") }, true},
		"fails a fifth":      {flaky(0.01), flaky(0.2), true},
		"is slow":            {testkit.Succeed, takes(150 * time.Millisecond), true},
		"is as flaky":        {flaky(0.03), flaky(0.03), false},
		"is sound":           {testkit.Succeed, testkit.Succeed, false},
	} {
		t.Run(name, func(t *testing.T) {
			inGroup(t, 4, 50, func(t *testing.T, g *group) {
				// Only one member's canary is at fault, and the other follows.
				a, b := g.start("a", g.withCanary(30, c.canary)), g.start("b", g.withCanary(30, testkit.Succeed))
				a.set(c.stable)
				pass(10 * time.Second)
				testkit.Equal(t, "rolled back", [2]bool{a.Stats().Canary.RolledBack, b.Stats().Canary.RolledBack}, [2]bool{c.rolledBack, c.rolledBack})
				pass(time.Minute)
				testkit.Equal(t, "has work", g.canaryKeys() > 0, !c.rolledBack)
				g.finish()
			})
		})
	}
}

func TestCanaryOutlastsAnOutage(t *testing.T) {
	inGroup(t, 1, 50, func(t *testing.T, g *group) {
		var down atomic.Bool
		both := func(context.Context, *weir.Message) error {
			return map[bool]error{true: errors.New("no database")}[down.Load()]
		}
		a := g.start("a", g.withCanary(30, both))
		a.set(both)
		pass(5 * time.Second)
		down.Store(true)
		pass(time.Minute)
		down.Store(false)
		g.finish()
		testkit.Equal(t, "rolled back", a.Stats().Canary.RolledBack, false)
	})
}

func TestCanaryCommands(t *testing.T) {
	inGroup(t, 1, 400, func(t *testing.T, g *group) {
		g.start("a", g.withCanary(10, testkit.Succeed)).set(testkit.Succeed)
		pass(time.Second)
		for _, c := range []struct {
			canary   fleet.Canary
			from, to int
		}{{fleet.Canary{Percent: 50}, 170, 230}, {fleet.Canary{Off: true}, 0, 0}, {fleet.Canary{Percent: 100}, 400, 400}, {fleet.Canary{}, 25, 55}} {
			g.send(fleet.Command{Canary: &c.canary})
			if n := g.canaryKeys(); n < c.from || n > c.to {
				t.Errorf("%+v takes %d of 400 keys", c.canary, n)
			}
		}
		g.send(fleet.Command{Canary: &fleet.Canary{Percent: 100}, Versions: []string{"an older one"}})
		testkit.Equal(t, "keeps its own percentage", g.canaryKeys() <= 55, true)
	})
}

func TestCanaryByHeaderInBatches(t *testing.T) {
	for _, order := range []weir.Order{weir.OrderKey, weir.OrderPartition} {
		synctest.Test(t, func(t *testing.T) {
			msgs, _ := testkit.Events(5, 4)
			for i := range msgs {
				msgs[i].Headers = []weir.Header{{Name: "Ring", Value: []byte{"aab"[i%3]}}}
			}
			b, cfg := setup(t, msgs...)
			var done, tried testkit.Inbox
			into := func(inbox *testkit.Inbox, err error) weir.BatchHandler {
				return func(ctx context.Context, batch []*weir.Message) error {
					for _, m := range batch {
						_ = inbox.Handle(ctx, new(m.Clone()))
						m.Value[0] = 'x' // the stable handler must not see this
					}
					return err
				}
			}
			cfg.Order, cfg.BatchHandler = order, into(&done, nil)
			cfg.Canary = &weir.Canary{Header: "ring=b", BatchHandler: into(&tried, errors.New("boom"))}
			testkit.Start(t, cfg)
			pass(time.Minute)

			testkit.Equal(t, "tried", len(tried.Messages()) >= 2, true)
			for _, m := range tried.Messages() {
				testkit.Equal(t, "tag", testkit.Header(m, "ring"), "b")
			}
			next := map[string]int{}
			for i, m := range done.Messages() {
				e := testkit.Parse(m.Value)
				testkit.Equal(t, "attempt and place", [2]int{m.Attempt, e.Seq}, [2]int{1, next[e.Key]})
				if next[e.Key]++; order == weir.OrderPartition {
					testkit.Equal(t, "offset", m.Offset, int64(i))
				}
			}
			testkit.Equal(t, "done, and dead", [2]int{len(done.Messages()), len(b.Messages(dlq))}, [2]int{20, 0})
		})
	}
}
