package daemon

import (
	"runtime"
	"runtime/metrics"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
)

func TestOnlyALargeHeapIsCollectedSooner(t *testing.T) {
	t.Setenv("GOGC", "")
	t.Setenv("GOMEMLIMIT", "")
	paceCollector(t.Context())
	awaitPercent := func(what string, want uint64) {
		testkit.Wait(t, what, func() bool {
			runtime.GC()
			percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
			metrics.Read(percent)
			return percent[0].Value.Uint64() == want
		})
	}

	large := make([]byte, largeHeap)
	awaitPercent("the pace for a large heap", minGCPercent)
	runtime.KeepAlive(large)
	awaitPercent("the usual pace", defaultGCPercent)
}
