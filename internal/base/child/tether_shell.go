//go:build unix

package child

import (
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// A shellTether kills a process group when this process ends, where the kernel cannot be asked to.
// It is a shell that reads the group's number from a pipe, and then waits for the pipe to close.
type shellTether struct {
	shell *exec.Cmd
	pipe  io.WriteCloser
}

func newShellTether() (shellTether, error) {
	shell := exec.Command("/bin/sh", "-c", `read group || exit; read end; kill -s KILL -- "-$group"`)
	shell.Env = []string{}
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that a signal to weir's group misses it
	pipe, err := shell.StdinPipe()
	if err == nil {
		err = Start(shell)
	}
	return shellTether{shell, pipe}, err
}

func (t shellTether) tie(group int) {
	_, _ = fmt.Fprintln(t.pipe, group) // it fails only if someone has killed the shell
}

func (t shellTether) untie() {
	_ = t.shell.Process.Kill()
	_ = Wait(t.shell) // it reports that kill
}
