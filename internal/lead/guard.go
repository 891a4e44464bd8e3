//go:build unix

package lead

import (
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A guard is a second process, which kills the program's group when weir cannot:
// because weir has been killed, or is frozen past its term.
type guard struct {
	cmd    *exec.Cmd
	orders *os.File
	exited chan struct{}
}

// An order names a process group, and when to kill it by systemClock.
type order struct{ Group, At int64 }

// systemClock is monotonic, and unlike Go's the same in every process.
func systemClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}

func startGuard(args []string) (*guard, error) {
	input, orders, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = input.Close() }()
	g := &guard{cmd: exec.Command(args[0], args[1:]...), orders: orders, exited: make(chan struct{})}
	// In a group of its own, so that a signal to weir's misses it.
	g.cmd.Stdin, g.cmd.SysProcAttr = input, &syscall.SysProcAttr{Setpgid: true}
	ready, err := g.cmd.StdoutPipe()
	if err == nil {
		err = g.cmd.Start()
	}
	if err != nil {
		_ = orders.Close()
		return nil, err
	}
	_, err = ready.Read(make([]byte, 1))
	go func() {
		defer close(g.exited)
		_ = g.cmd.Wait()
	}()
	if err != nil {
		g.dismiss()
		return nil, err
	}
	return g, nil
}

func (g *guard) killAt(group int, at time.Time) {
	// The system's clock is read first, so a freeze in between makes the order early, never late.
	now := systemClock()
	// A guard that is frozen must not block weir, and one that has gone is noticed by its exit.
	_ = g.orders.SetWriteDeadline(time.Now().Add(reapPatience))
	_ = binary.Write(g.orders, binary.NativeEndian, order{int64(group), int64(now + time.Until(at))})
}

func (g *guard) dismiss() {
	_ = g.cmd.Process.Kill()
	<-g.exited
	_ = g.orders.Close()
}

// Guard is the guard's whole work. It reads orders from in, and carries out the last
// when its time comes or in ends.
func Guard(in io.Reader, out io.Writer) {
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	_, _ = out.Write([]byte{'\n'})
	orders := make(chan order)
	go func() {
		defer close(orders)
		for o := (order{}); binary.Read(in, binary.NativeEndian, &o) == nil; {
			orders <- o
		}
	}()

	var last order
	var due <-chan time.Time
	for waiting := true; waiting; {
		select {
		case o, open := <-orders:
			if waiting = open; open {
				last, due = o, time.After(time.Duration(o.At)-systemClock())
			}
		case <-due:
			waiting = false
		}
	}
	if last.Group > 1 {
		_ = syscall.Kill(-int(last.Group), syscall.SIGKILL)
	}
}
