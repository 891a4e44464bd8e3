//go:build !unix

package fleet

import "time"

// cpuTime is not measured here, so only garbage collection counts.
func cpuTime() time.Duration { return 0 }
