package weir

import "runtime/metrics"

// Sprints buffer nothing, which leaves so small a heap that the collector would run for
// half of the time. While they last, headroom takes the place of some of the buffer,
// unless the heap is large without it.
type headroom struct {
	bytes    []byte // never read or written
	used     bool
	needless int // calls of expire until it may be used again
}

const (
	maxHeadroom = 16 << 20
	largeHeap   = 20 << 20
)

func (h *headroom) use(buffer int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	if metrics.Read(live); live[0].Value.Uint64() > uint64(largeHeap+len(h.bytes)) {
		h.bytes, h.needless = nil, 2
	}
	if h.used = true; h.bytes == nil && h.needless == 0 {
		h.bytes = make([]byte, min(buffer/4, maxHeadroom))
	}
}

// expire frees it, unless it has been used since the last call.
func (h *headroom) expire() {
	if !h.used {
		h.bytes = nil
	}
	h.used, h.needless = false, max(0, h.needless-1)
}
