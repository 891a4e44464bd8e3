package scenario

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/parking"
	"github.com/weir/weir/internal/verify/history"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/bare"
	"github.com/weir/weir/rig/harness"
)

// parkingMemory is the most that a member may take while it parks, in bytes.
const parkingMemory = 200_000_000

// parkingPatience is how long a step of these scenarios may take.
func parkingPatience() time.Duration { return time.Duration(harness.Scaled(10, 2)) * time.Minute }

func isFullSize() bool { return harness.Scaled(1, 0) == 1 }

// Parking checks that keys which fail cost the others little time and the member little memory, and that their messages
// run in order later. At full size one check parks perKey messages for each of manyKeys and then ten times as many, and
// the checks run one at a time. Times are judged only at full size.
func (g Target) Parking(t *testing.T, manyKeys, perKey int) {
	if !isFullSize() {
		t.Parallel()
	}
	run := func(name string, check func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			if !isFullSize() {
				t.Parallel()
			}
			check(t)
		})
	}
	run("one key", func(t *testing.T) { g.badKeys(t, harness.Scaled(165_000, 2200), oneBadKey) })
	run("a fifth of the keys", func(t *testing.T) { g.badKeys(t, harness.Scaled(400_000, 3000), aFifthAreBad) })
	run("many keys", func(t *testing.T) { g.manyParkedKeys(t, harness.Scaled(manyKeys, 100), perKey) })
}

// oneBadKey gives the key of the i-th message: ten of the bad key, and then one of a healthy key.
func oneBadKey(i int) string {
	if i%11 < 10 {
		return "bad-0"
	}
	return fmt.Sprint("good-", i/11%harness.Scaled(1000, 50))
}

// aFifthAreBad gives the key of the i-th message. The keys take turns, and every fifth is bad.
func aFifthAreBad(i int) string {
	k := i % harness.Scaled(1000, 50)
	if k%5 == 0 {
		return fmt.Sprint("bad-", k)
	}
	return fmt.Sprint("good-", k)
}

func isBad(key string) bool { return strings.HasPrefix(key, "bad-") }

// runParking starts a member that gives no message up. In a quick run its buffer is small, so that few messages fill it.
func (g Target) runParking(t *testing.T, in *input, service *harness.Service) *harness.Process {
	flags := []string{"--http", service.URL, "--attempts", "1000000", "--max-backoff", fmt.Sprint(harness.Scaled(4000, 500), "ms")}
	if !isFullSize() {
		flags = append(flags, "--buffer", "100KB")
	}
	return g.Run(t, in.topic, flags...)
}

// awaitDone waits until n messages have succeeded, and returns the time since the service's first request.
func awaitDone(t *testing.T, what string, service *harness.Service, n int) time.Duration {
	t.Helper()
	testkit.WaitUpTo(t, parkingPatience(), what, func() bool { return service.Done() >= n })
	return service.Now() - service.Attempts()[0].Start
}

// stopAndWeigh stops a member, and returns its peak memory in MB, which must be within the limit.
func stopAndWeigh(t *testing.T, member *harness.Process) int64 {
	t.Helper()
	peak := member.PeakMemory()
	member.Stop(t)
	if peak >= parkingMemory {
		t.Errorf("a member took %d MB, and the limit is %d MB", peak/1e6, parkingMemory/1_000_000)
	}
	return peak / 1e6
}

// parked counts the parked messages of the topic's group.
func (in *input) parked() (messages int) {
	logs, err := in.broker.(ops.ParkingStore).ParkingLogs(in.t.Context(), in.topic, in.topic)
	testkit.Must(in.t, err)
	for _, log := range logs {
		count, err := parking.Totals(in.t.Context(), log)
		testkit.Must(in.t, err)
		messages += int(count.Messages)
	}
	return messages
}

// badKeys runs n messages, of which those with a bad key fail until the member is restarted.
func (g Target) badKeys(t *testing.T, n int, keyOf func(i int) string) {
	in := g.newInput(t)
	bad := 0
	for i := range n {
		in.add(keyOf(i))
		if isBad(keyOf(i)) {
			bad++
		}
	}
	in.flush()
	var mended atomic.Bool
	service := harness.Serve(t, func(_ context.Context, m history.Message) int {
		if isBad(m.Key) && !mended.Load() {
			return http.StatusInternalServerError
		}
		return http.StatusOK
	})

	member := g.runParking(t, in, service)
	healthyTook := awaitDone(t, "the healthy messages", service, n-bad)
	peak := stopAndWeigh(t, member)
	parked := in.parked()
	t.Logf("%d healthy messages took %.1f s, with %d of %d bad ones parked, in %d MB", n-bad, healthyTook.Seconds(), parked, bad, peak)
	if parked == 0 {
		t.Error("nothing was parked")
	}

	mended.Store(true)
	restarted := time.Now()
	member = g.runParking(t, in, service)
	awaitDone(t, "the mended messages", service, n)
	restTook := time.Since(restarted)
	peak = stopAndWeigh(t, member)
	t.Logf("after the restart the rest took %.1f s, in %d MB", restTook.Seconds(), peak)
	testkit.Equal(t, "messages that are still parked", in.parked(), 0)
	h := history.History{Published: in.published, Attempts: service.Attempts()}
	testkit.Must(t, h.NoLoss(), h.KeyOrder(), h.NoOverlap(), h.NoRepeats())

	if isFullSize() {
		g.judgeDelay(t, n, keyOf, healthyTook)
	}
}

// judgeDelay compares the time that the healthy messages took with a run of them alone, and with a plain copy of the bad ones.
func (g Target) judgeDelay(t *testing.T, n int, keyOf func(i int) string, took time.Duration) {
	healthy := g.newInput(t)
	bad := g.newInput(t)
	for i := range n {
		if key := keyOf(i); isBad(key) {
			bad.add(key)
		} else {
			healthy.add(key)
		}
	}
	healthy.flush()
	bad.flush()

	service := harness.Serve(t, ok)
	member := g.runParking(t, healthy, service)
	alone := awaitDone(t, "the healthy messages alone", service, healthy.total)
	member.Stop(t)

	ctx, cancel := context.WithTimeout(t.Context(), parkingPatience())
	defer cancel()
	copying, err := bare.Copy(ctx, harness.URL(), bad.topic, g.Create(t), bad.total)
	testkit.Must(t, err)

	delay := took - alone
	limit := 5*time.Second + 2*copying
	t.Logf("alone they took %.1f s, so the delay is %.1f s; the bare client copied the bad ones in %.1f s, so the limit is %.1f s",
		alone.Seconds(), delay.Seconds(), copying.Seconds(), limit.Seconds())
	if delay > limit {
		t.Error("the healthy keys were delayed for too long")
	}
}
