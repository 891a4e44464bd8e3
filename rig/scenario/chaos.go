package scenario

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// Chaos has three members feed a handler that fails 1% of its calls, while one
// is killed, one is stopped, one joins and the broker restarts. The verdict
// comes from the handler's record alone.
func (g Target) Chaos(t *testing.T) {
	harness.Own(t, "RIG_CONTROL")
	const keys = 1000
	topic := g.Create(t)
	msgs, published := testkit.Events(keys, harness.Scaled(100, 30))
	var ours, foreign []string
	for i, line := range linesOf(msgs) {
		if i%keys < keys/4 {
			foreign = append(foreign, line)
		} else {
			ours = append(ours, line)
		}
	}
	g.Foreign(t, topic, foreign)
	harness.Publish(t, ours, "--topic", topic, "--key", "json:key")

	// Past the mark the handler slows down, so each fault finds work in flight
	// however long the one before it took.
	var mark, calls atomic.Int64
	service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
		if calls.Add(1) > mark.Load() {
			pause.For(ctx, 500*time.Millisecond)
		}
		if pause.For(ctx, rand.N(4*time.Millisecond)); rand.IntN(100) == 0 {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})
	advance := func(percent int) {
		t.Helper()
		testkit.WaitUpTo(t, 10*time.Minute, "progress", func() bool {
			mark.Store(calls.Load() + 1000)
			return service.Done() >= len(msgs)*percent/100
		})
	}

	members := map[string]*harness.Process{}
	join := func(name string) {
		members[name] = g.Run(t, topic, "--http", service.URL+name)
		members[name].AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
	}
	join("a")
	join("b")
	join("c")

	advance(15)
	killed := service.LastMember()
	members[killed].Kill()
	delete(members, killed)
	advance(35)
	stopped := service.LastMember()
	members[stopped].Stop(t)
	delete(members, stopped)
	advance(50)
	join("d")
	advance(65)
	harness.Control(t, "restart")
	if service.Done() == len(msgs) {
		t.Error("the work was over before the broker was back, so the restart tested nothing")
	}
	advance(100)
	// Repeats must be judged too, so let the members finish all that they have.
	mark.Store(1 << 62)
	for _, m := range members {
		m.AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
		m.Stop(t)
	}

	h := history.History{Published: published, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap())
	t.Logf("%d messages took %d attempts and %.0f s; repeats: %v", len(msgs), len(h.Attempts), service.Now().Seconds(), h.NoRepeats())
}

// Freeze stops a member for longer than the broker waits. Once it wakes, it
// must start nothing from its old claims.
func (g Target) Freeze(t *testing.T) {
	topic, published := g.fill(t, 12, 100)
	var frozen atomic.Bool
	service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
		if !frozen.Load() {
			pause.For(ctx, 300*time.Millisecond)
		}
		return http.StatusOK
	})
	a := g.Run(t, topic, "--http", service.URL+"a")
	// Just after a round has begun, no request is on its way to the service.
	testkit.Wait(t, "work in flight", func() bool { n := len(service.Attempts()); return n >= 24 && n%12 == 0 })
	a.Signal(syscall.SIGSTOP)
	frozen.Store(true)

	b := g.Run(t, topic, "--http", service.URL+"b")
	testkit.Wait(t, "the other member to finish", func() bool { return service.Done() == 1200 })
	b.Stop(t)
	before := len(service.Attempts())
	a.Signal(syscall.SIGCONT)
	a.Await(t, "claim lost")
	a.AwaitAdmin(t, "/readyz", http.StatusOK, "ok")
	a.Stop(t)

	h := history.History{Published: published, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap())
	testkit.Equal(t, "attempts after the member woke", len(h.Attempts)-before, 0)
}
