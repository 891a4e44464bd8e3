package drill

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// Spin keeps all of a member's CPUs busy, until stop is called.
func Spin() (stop func()) {
	var stopped atomic.Bool
	var spinners sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		spinners.Go(func() {
			for spins := 0; !stopped.Load(); {
				spins++
			}
		})
	}
	return func() {
		stopped.Store(true)
		spinners.Wait()
	}
}
