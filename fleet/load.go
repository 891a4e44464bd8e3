package fleet

import (
	"runtime"
	"runtime/metrics"
	"time"
)

// gcOverload is the collector's part of the CPU that counts as a full load.
const gcOverload = 0.3

// ProcessLoad returns a function that measures this process since its last call:
// the part of its CPUs that it used, or a like figure for garbage collection if that is higher.
func ProcessLoad() func() float64 {
	samples := []metrics.Sample{{Name: "/cpu/classes/gc/total:cpu-seconds"}, {Name: "/cpu/classes/gc/mark/idle:cpu-seconds"}}
	read := func() (time.Time, time.Duration, float64) {
		metrics.Read(samples)
		return time.Now(), cpuTime(), samples[0].Value.Float64() - samples[1].Value.Float64()
	}
	at, cpu, gc := read()
	return func() float64 {
		wasAt, wasCPU, wasGC := at, cpu, gc
		at, cpu, gc = read()
		available := max(at.Sub(wasAt).Seconds(), 0.001) * float64(runtime.GOMAXPROCS(0))
		return min(1, max((cpu-wasCPU).Seconds(), (gc-wasGC)/gcOverload)/available)
	}
}
