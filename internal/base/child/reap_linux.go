package child

import (
	"os"
	"os/signal"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// ReapOrphans makes process 1 wait for every orphan, for as long as it runs. In any other process
// it does nothing. All children must then be started with Start or StartGroup.
func ReapOrphans() {
	if !isInit {
		return
	}
	ended := make(chan os.Signal, 1)
	signal.Notify(ended, syscall.SIGCHLD)
	go func() {
		for {
			for pid := firstZombie(); pid != 0; pid = firstZombie() {
				if !reapUnlessAwaited(pid) {
					time.Sleep(time.Millisecond) // it hides the others until its owner has waited for it
				}
			}
			<-ended
		}
	}()
}

// firstZombie returns a child that has ended, or zero, and leaves its status to be waited for.
func firstZombie() int {
	var info unix.Siginfo
	if unix.Waitid(unix.P_ALL, 0, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil {
		return 0
	}
	// unix.Siginfo does not name the process id, which begins a union that is aligned as a pointer is.
	type childInfo struct {
		_   [3]int32
		_   [0]uintptr
		pid int32
	}
	return int((*childInfo)(unsafe.Pointer(&info)).pid)
}

func reapUnlessAwaited(pid int) bool {
	if _, ok := awaited.ids.Load(pid); ok {
		return false
	}
	awaited.starting.Lock()
	defer awaited.starting.Unlock()
	if _, ok := awaited.ids.Load(pid); ok {
		return false
	}
	_, _ = syscall.Wait4(pid, nil, syscall.WNOHANG, nil) // reapGroup may have been first
	return true
}
