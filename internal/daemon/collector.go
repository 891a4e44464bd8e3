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
	minHeadroom     = 20

	noMemoryLimit = math.MaxInt64
)

// memoryLimit returns the soft limit for a process that has so many live bytes, and so many of the runtime's own.
func memoryLimit(live, overhead int64) int64 {
	if live <= smallHeap {
		return noMemoryLimit
	}
	above := min(live, largeHeap) - smallHeap
	headroom := defaultHeadroom - (defaultHeadroom-minHeadroom)*above/(largeHeap-smallHeap)
	return live + live*headroom/100 + overhead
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
// A small heap is collected as usual. It does nothing if the user has set GOGC or GOMEMLIMIT.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		paceAfterNextCollection(ctx, noMemoryLimit)
	}
}

func paceAfterNextCollection(ctx context.Context, limit int64) {
	// The object is garbage at once. It is too large to share its memory with another, which could keep it alive.
	runtime.AddCleanup(new([64]byte), func(limit int64) {
		if ctx.Err() != nil {
			debug.SetMemoryLimit(noMemoryLimit)
			return
		}
		next := memoryLimit(measureMemory())
		if next != limit {
			debug.SetMemoryLimit(next)
		}
		paceAfterNextCollection(ctx, next)
	}, limit)
}
