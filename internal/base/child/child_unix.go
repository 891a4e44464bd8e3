//go:build unix

// Package child ties a child process to weir.
package child

import (
	"fmt"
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

// A Group is a running command with the processes that it starts. Until it is
// released, all of them are killed when this process ends, in whatever way.
type Group struct {
	cmd   *exec.Cmd
	untie func()
}

// StartGroup isolates and starts a command that exec.CommandContext has made. As with
// Isolate, the caller locks its goroutine to its thread until the command ends.
func StartGroup(cmd *exec.Cmd) (*Group, error) {
	Isolate(cmd)
	// All that can run out is taken first, so that a command never starts only to be killed.
	t, err := newTether()
	if err != nil {
		return nil, fmt.Errorf("cannot tie it to weir: %w", err)
	}
	if err := Start(cmd); err != nil {
		t.untie()
		return nil, err
	}
	t.tie(cmd.Process.Pid)
	return &Group{cmd, t.untie}, nil
}

// Wait waits for the group's first process, as exec.Cmd.Wait does. Release must follow.
func (g *Group) Wait() error { return Wait(g.cmd) }

// Kill kills what is left of the group.
func (g *Group) Kill() {
	_ = g.cmd.Cancel() // it fails when nothing is left
}

// Terminate sends SIGTERM to what is left of the group.
func (g *Group) Terminate() {
	_ = syscall.Kill(-g.ID(), syscall.SIGTERM) // it fails when nothing is left
}

// ID returns the id of the group, which is that of its first process.
func (g *Group) ID() int { return g.cmd.Process.Pid }

// Release lets what is left of the group live on.
func (g *Group) Release() {
	g.untie()
	reapGroup(g.cmd.Process.Pid)
}
