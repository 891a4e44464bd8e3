package daemon

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
)

func TestOnlyALargeHeapIsCollectedSooner(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	paceCollector(t.Context(), 1)
	awaitLimit := func(what string, least, most int64) {
		testkit.Wait(t, what, func() bool {
			runtime.GC()
			limit := debug.SetMemoryLimit(-1) // only reads it
			return least <= limit && limit <= most
		})
	}

	large := make([]byte, 2*largeHeap)
	awaitLimit("a limit a little above a large heap", 2*largeHeap*(100+minHeadroom)/100, 3*largeHeap)
	runtime.KeepAlive(large)
	awaitLimit("no limit", noMemoryLimit, noMemoryLimit)
}

func TestASpikeGetsLittleRoomAboveIt(t *testing.T) {
	const steady, spike = 100 << 20, 120 << 20
	testkit.Equal(t, "the limit while the heap is steady", memoryLimit(steady, steady, 0), 115<<20)
	testkit.Equal(t, "the limit at a spike", memoryLimit(spike, steady, 0), 126<<20)
	testkit.Equal(t, "the limit after it", memoryLimit(steady, spike, 0), 115<<20)
	testkit.Equal(t, "the limit once the heap stays that large", memoryLimit(spike, spike, 0), 138<<20)
}

func TestManySubscriptionsAreCollectedSooner(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	percent := func() uint64 {
		sample := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		metrics.Read(sample)
		return sample[0].Value.Uint64()
	}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	usual := percent()
	paceCollector(ctx, 1)
	testkit.Equal(t, "GOGC with one subscription", percent(), usual)
	paceCollector(ctx, 100)
	testkit.Equal(t, "GOGC with 100", percent(), 40)
	stop()
	testkit.Wait(t, "Go's default again", func() bool { return percent() == defaultHeadroom })
}
