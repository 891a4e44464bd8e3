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
	read := func() usage {
		metrics.Read(samples)
		return usage{at: time.Now(), cpu: cpuTime().Seconds(), gc: samples[0].Value.Float64() - samples[1].Value.Float64()}
	}
	last := read()
	return func() float64 {
		now := read()
		available := max(now.at.Sub(last.at).Seconds(), 0.001) * float64(runtime.GOMAXPROCS(0))
		used := max(now.cpu-last.cpu, (now.gc-last.gc)/gcOverload)
		last = now
		return min(1, used/available)
	}
}

// usage is the CPU time that the process has used up to a moment, in seconds.
type usage struct {
	at  time.Time
	cpu float64
	gc  float64 // the garbage collector's part, without what it took from idle CPUs
}
