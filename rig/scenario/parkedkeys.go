package scenario

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

const (
	// releasedKey is the one that an operator retries. Its messages are spread over the whole parking log.
	releasedKey = "bad-0"

	// healthyKeys is how many keys get a message for the new owner, which is enough to reach each partition.
	healthyKeys = 30
)

// A parkingCost is what a log of parked messages costs its members.
type parkingCost struct {
	memory   int64         // the higher peak of the first owner and the second, in MB
	takeover time.Duration // from the start of the second owner until it has handled a message of each healthy key
}

// manyParkedKeys checks that memory and the time of a takeover do not depend on how many messages the parked keys have.
func (g Target) manyParkedKeys(t *testing.T, keys, perKey int) {
	small := g.parkKeys(t, keys, perKey)
	if !isFullSize() {
		return
	}
	large := g.parkKeys(t, keys, 10*perKey)
	if max(small.takeover, large.takeover) > 10*time.Second {
		t.Error("a new owner took over 10 s to start healthy work")
	}
	// The margins are for the timing of the garbage collector and of a rebalance.
	if large.memory > small.memory*11/10 || large.takeover > small.takeover+2*time.Second {
		t.Errorf("ten times the messages cost %d MB and %v, against %d MB and %v", large.memory, large.takeover, small.memory, small.takeover)
	}
}

// parkKeys has one member park perKey messages of each key, another take over, and that one release a single key.
func (g Target) parkKeys(t *testing.T, keys, perKey int) parkingCost {
	in := g.newInput(t)
	waiting := keys * perKey
	healthy := 0
	for i := range waiting {
		in.add(fmt.Sprint("bad-", i%keys))
		// Each key is first tried beside a healthy one, since a long run of keys that fail is an outage.
		if i < keys || i%20 == 0 {
			in.add(fmt.Sprint("good-", healthy%keys))
			healthy++
		}
	}
	in.flush()
	var mended atomic.Bool
	service := harness.Serve(t, func(_ context.Context, m history.Message) int {
		if isBad(m.Key) && !mended.Load() {
			return http.StatusServiceUnavailable
		}
		return http.StatusOK
	})
	service.Header.Set("Retry-After", "7200")

	first := g.runParking(t, in, service)
	took := awaitDone(t, "the healthy messages", service, healthy)
	testkit.WaitUpTo(t, parkingPatience(), "the waiting keys to be parked", func() bool {
		return pause.For(t.Context(), 200*time.Millisecond) && in.parked() >= waiting
	})
	firstPeak := stopAndWeigh(t, first)
	t.Logf("%d messages of %d keys were parked, and %d healthy ones took %.1f s, in %d MB", in.parked(), keys, healthy, took.Seconds(), firstPeak)

	for k := range healthyKeys {
		in.add(fmt.Sprint("good-", k))
	}
	in.flush()
	started := time.Now()
	second := g.runParking(t, in, service)
	awaitDone(t, "the new owner's healthy messages", service, healthy+healthyKeys)
	takeover := time.Since(started)

	mendedAt := service.Now()
	mended.Store(true)
	testkit.Wait(t, "the member to take the command", func() bool {
		retry := harness.Weir(t, "keys", "retry", releasedKey, "--topic", in.topic, "--group", in.topic, "--yes")
		return retry.Wait(t) == 0 || len(service.Since(mendedAt)) > 0
	})
	awaitDone(t, "the released key", service, healthy+healthyKeys+perKey)
	released := service.Since(mendedAt)
	release := released[len(released)-1].End - released[0].Start
	secondPeak := stopAndWeigh(t, second)
	t.Logf("a new owner did healthy work after %.1f s, in %d MB", takeover.Seconds(), secondPeak)
	t.Logf("weir keys retry started a key after %.1f s, and its %d messages took %.2f s", (released[0].Start - mendedAt).Seconds(), perKey, release.Seconds())

	testkit.Equal(t, "messages that are still parked", in.parked(), waiting-perKey)
	h := history.History{Attempts: service.Attempts()}
	testkit.Must(t, h.KeyOrder(), h.NoOverlap(), h.NoRepeats())
	postponed := slices.DeleteFunc(h.Attempts, func(a history.Attempt) bool { return a.OK })
	testkit.Equal(t, "attempts of the keys that were told to wait for two hours", len(postponed), keys)
	return parkingCost{memory: max(firstPeak, secondPeak), takeover: takeover}
}
