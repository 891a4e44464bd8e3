package scenario

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// Tenants checks that with --tenant, one tenant's message does not wait for the flood that another has published before it.
// The Target's topics must have one partition. Times are judged only at full size.
func (g Target) Tenants(t *testing.T) {
	flood := harness.Scaled(200_000, 3000)
	if !isFullSize() {
		t.Parallel()
		// One worker would take 30 s for the flood, and the buffer holds a small part of it.
		_, ahead := g.waitBehind(t, flood, "--tenant", "json:tenant", "--concurrency", "1", "--buffer", "200KB")
		if ahead > flood/2 {
			t.Errorf("%d of the flood's %d messages ran first", ahead, flood)
		}
		return
	}
	fair, _ := g.waitBehind(t, flood, "--tenant", "json:tenant")
	plain, _ := g.waitBehind(t, flood)
	if fair*10 >= plain {
		t.Errorf("the wait was %v with --tenant, which is not under a tenth of the %v without", fair, plain)
	}
}

// waitBehind runs a flood of one tenant, followed by a message of another, with a handler that takes 10 ms.
// It returns how long after the first attempt that message started, and how many attempts came before it.
func (g Target) waitBehind(t *testing.T, flood int, flags ...string) (wait time.Duration, ahead int) {
	in := g.newInput(t)
	for i := range flood {
		in.add(fmt.Sprint("large-", i%1000))
	}
	last := history.Message{Key: "small-0"}
	in.add(last.Key)
	in.flush()
	service := harness.Serve(t, func(ctx context.Context, _ history.Message) int {
		pause.For(ctx, 10*time.Millisecond)
		return http.StatusOK
	})

	member := g.Run(t, in.topic, append(flags, "--http", service.URL)...)
	testkit.WaitUpTo(t, parkingPatience(), "the small tenant's message", func() bool { return service.Succeeded(last) })
	peak := member.PeakMemory()
	member.Stop(t)
	attempts := service.Attempts()
	ahead = slices.IndexFunc(attempts, func(a history.Attempt) bool { return a.Message == last })
	wait = attempts[ahead].Start - attempts[0].Start
	t.Logf("with the flags %q it started after %.1f s and %d of %d messages, in %d MB", flags, wait.Seconds(), ahead, flood, peak/1e6)

	// Another member finishes the flood, of which much may be parked.
	member = g.Run(t, in.topic, "--http", service.URL, "--concurrency", "256")
	member.Await(t, "msg=ready")
	awaitDone(t, "the flood", service, in.total)
	member.Stop(t)
	h := history.History{Published: in.published, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
	return wait, ahead
}
