package daemon

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// GOGC falls evenly from its default to minGCPercent, as the live bytes rise from smallHeap to largeHeap.
const (
	smallHeap = 32 << 20
	largeHeap = 88 << 20

	defaultGCPercent = 100
	minGCPercent     = 20
)

// gcPercent returns the GOGC for a heap that has so many live bytes.
func gcPercent(live uint64) int {
	above := min(max(live, smallHeap), largeHeap) - smallHeap
	return defaultGCPercent - int((defaultGCPercent-minGCPercent)*above/(largeHeap-smallHeap))
}

// paceCollector keeps Go's collector from doubling a large heap, such as a full buffer or the index of many
// parked keys, until ctx ends. A small heap is collected as usual. It does nothing if the user has set GOGC or GOMEMLIMIT.
func paceCollector(ctx context.Context) {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		paceAfterNextCollection(ctx, defaultGCPercent)
	}
}

func paceAfterNextCollection(ctx context.Context, percent int) {
	// The object is garbage at once. It is too large to share its memory with another, which could keep it alive.
	runtime.AddCleanup(new([64]byte), func(percent int) {
		if ctx.Err() != nil {
			debug.SetGCPercent(defaultGCPercent)
			return
		}
		live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
		metrics.Read(live)
		next := gcPercent(live[0].Value.Uint64())
		if next != percent {
			debug.SetGCPercent(next)
		}
		paceAfterNextCollection(ctx, next)
	}, percent)
}
