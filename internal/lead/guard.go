//go:build unix

package lead

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/base/child"
)

// The guard is a second process, which starts the program and kills its group when
// weir cannot: because weir has been killed, or is frozen past its term. As the
// parent, it knows the group from the first moment.
//
// It reads times to kill at, by systemClock, from one pipe. On another it reports
// the group, and then the program's wait status. Each is an int64.
const (
	deadlinesFD = 3
	reportsFD   = 4
)

// systemClock is monotonic, and unlike Go's the same in every process.
func systemClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // it fails only for an unknown clock
	return time.Duration(now.Nano())
}

// send writes a number to a pipe. It ignores a failure, since each side notices the other's end when it reads.
func send(pipe *os.File, n int64) { _ = binary.Write(pipe, binary.NativeEndian, n) }

func receive(pipe *os.File) (n int64, ok bool) {
	err := binary.Read(pipe, binary.NativeEndian, &n)
	return n, err == nil
}

// Guard is the main function of the guard process. It runs the program that args name, and kills its
// group at the last deadline that it has read, or when weir closes the pipe.
func Guard(args []string) error {
	// These signals are caught and dropped. If they were ignored, the program would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	syscall.CloseOnExec(deadlinesFD)
	syscall.CloseOnExec(reportsFD)
	deadlines, reports := os.NewFile(deadlinesFD, "deadlines"), os.NewFile(reportsFD, "reports")
	at, ok := receive(deadlines)
	if !ok || len(args) == 0 {
		return errors.New("this command is for weir lead alone")
	}

	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	due := time.AfterFunc(time.Duration(at)-systemClock(), kill)
	go func() { // it ends with the process
		defer kill()
		for at, ok := receive(deadlines); ok; at, ok = receive(deadlines) {
			due.Reset(time.Duration(at) - systemClock())
		}
	}()

	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	runtime.LockOSThread()
	group, err := child.StartGroup(cmd)
	if err != nil {
		return fmt.Errorf("cannot start the program: %w", err)
	}
	defer group.Release()
	send(reports, int64(cmd.Process.Pid))
	_ = group.Wait() // the state has the result
	group.Kill()
	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	send(reports, int64(status))
	return nil
}
