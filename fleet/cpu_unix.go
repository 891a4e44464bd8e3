//go:build unix

package fleet

import (
	"syscall"
	"time"
)

// cpuTime returns the CPU time that this process has used.
func cpuTime() time.Duration {
	var u syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &u) // it fails only on wrong arguments
	return time.Duration(u.Utime.Nano() + u.Stime.Nano())
}
