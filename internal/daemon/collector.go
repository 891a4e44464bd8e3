package daemon

import (
	"context"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// The room for garbage, as a percentage of the live bytes, falls evenly from Go's default to minHeadroom as
// those rise from smallHeap to largeHeap.
const (
	smallHeap = 32 << 20
	largeHeap = 88 << 20

	defaultHeadroom = 100
	minHeadroom     = 15

	// It also falls evenly to crowdedHeadroom as the subscriptions rise to manySubscriptions.
	crowdedHeadroom   = 40
	manySubscriptions = 100

	// spikeHeadroom is the room above a measurement that the one before does not bear out.
	spikeHeadroom = 5

	noMemoryLimit = math.MaxInt64
)

// memoryLimit returns the soft limit for a process that has so many live bytes, and so many of the runtime's own.
// The room goes by the lower of the last two measurements, so that a large buffer which is soon freed does not raise the peak twice.
func memoryLimit(live, liveBefore, overhead int64) int64 {
	if live <= smallHeap {
		return noMemoryLimit
	}
	steady := max(smallHeap, min(live, liveBefore))
	above := min(steady, largeHeap) - smallHeap
	headroom := defaultHeadroom - (defaultHeadroom-minHeadroom)*above/(largeHeap-smallHeap)
	return max(steady+steady*headroom/100, live+live*spikeHeadroom/100) + overhead
}

// measureMemory returns the live bytes as of the last collection, and what the runtime has for stacks, metadata and the like.
func measureMemory() (live, overhead int64) {
	read := func(name string) int64 {
		sample := []metrics.Sample{{Name: name}}
		metrics.Read(sample)
		return int64(sample[0].Value.Uint64())
	}
	for _, class := range []string{"heap/stacks", "heap/unused", "metadata/mspan/inuse", "metadata/mspan/free", "metadata/other", "os-stacks", "other", "profiling/buckets"} {
		overhead += read("/memory/classes/" + class + ":bytes")
	}
	return read("/gc/heap/live:bytes"), overhead
}

// paceCollector keeps Go's collector from doubling a large heap, such as a full buffer or the index of many parked keys, until ctx ends.
// It moves the soft memory limit after each collection, which unlike GOGC also has free pages given back at once.
// A small heap is collected as usual, unless it is of many subscriptions. It does nothing if the user has set GOGC or GOMEMLIMIT.
func paceCollector(ctx context.Context, subscriptions int) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return
	}
	paceAfterNextCollection(ctx, 0, noMemoryLimit)
	if headroom := headroomOf(subscriptions); headroom < defaultHeadroom {
		debug.SetGCPercent(headroom)
		context.AfterFunc(ctx, func() { debug.SetGCPercent(defaultHeadroom) })
	}
}

// headroomOf returns the most room for garbage in a process with so many subscriptions. Each keeps about 300 KB
// of clients and connections for as long as it runs, which Go's default would double.
func headroomOf(subscriptions int) int {
	return max(crowdedHeadroom, defaultHeadroom-(defaultHeadroom-crowdedHeadroom)*subscriptions/manySubscriptions)
}

func paceAfterNextCollection(ctx context.Context, liveBefore, limit int64) {
	// The object is garbage at once. It is too large to share its memory with another, which could keep it alive.
	runtime.AddCleanup(new([64]byte), func(limit int64) {
		if ctx.Err() != nil {
			debug.SetMemoryLimit(noMemoryLimit)
			return
		}
		live, overhead := measureMemory()
		next := memoryLimit(live, liveBefore, overhead)
		if next != limit {
			debug.SetMemoryLimit(next)
		}
		paceAfterNextCollection(ctx, live, next)
	}, limit)
}
