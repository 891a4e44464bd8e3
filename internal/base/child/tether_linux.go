package child

import (
	"golang.org/x/sys/unix"
)

// A tether makes the kernel kill a process group when this process ends, at the cost of a pipe.
//
// When one end of a pipe is closed, Linux sends a chosen signal to the owner of the other. Only this
// process holds the two ends, and both have the group for their owner, since either may close first.
type tether [2]int

func newTether() (tether, error) {
	var t tether
	if err := unix.Pipe2(t[:], unix.O_CLOEXEC); err != nil {
		return t, err
	}
	// A sandbox may lack these calls. The command then still dies with its parent, without its children.
	t.set(unix.F_SETSIG, int(unix.SIGKILL))
	t.set(unix.F_SETFL, unix.O_ASYNC)
	return t, nil
}

func (t tether) tie(group int) { t.set(unix.F_SETOWN, -group) }

func (t tether) untie() {
	t.set(unix.F_SETOWN, 0)
	_ = unix.Close(t[0])
	_ = unix.Close(t[1])
}

func (t tether) set(command, value int) {
	for _, end := range t {
		_, _ = unix.FcntlInt(uintptr(end), command, value)
	}
}
