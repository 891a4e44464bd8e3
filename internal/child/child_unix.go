//go:build unix

// Package child ties a child process to weir.
package child

import (
	"os/exec"
	"syscall"
)

// Isolate puts a command in a process group of its own. A terminal's Ctrl-C
// then reaches only weir, and the end of the command's context kills the whole
// group. On Linux the command also dies with the thread that starts it, so the
// caller locks its goroutine to that thread until the command ends.
func Isolate(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
