//go:build unix

package lead

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"github.com/weir/weir/internal/base/child"
	"github.com/weir/weir/lease"
)

// reapTimeout bounds the wait for killed processes, since one that nobody reaps
// stays in its group for ever.
const reapTimeout = 200 * time.Millisecond

// A program is a process group under a guard.
type program struct {
	guard              *exec.Cmd
	deadlines, reports *os.File
	group              int
	terminated         bool // it has been sent SIGTERM

	// exited is closed when the program's first process has ended, or the guard has.
	exited   chan struct{}
	status   syscall.WaitStatus
	reported bool // the guard has sent status
}

// start starts a guard, and returns once that has started the program.
func (cfg *Config) start(token lease.Token, killAt time.Time) (*program, error) {
	guard := exec.Command(cfg.Guard[0], slices.Concat(cfg.Guard[1:], cfg.Args)...)
	guard.Env = append(slices.Clip(cfg.Env), fmt.Sprint("WEIR_TOKEN=", token))
	guard.Stdin, guard.Stdout, guard.Stderr = cfg.Stdin, cfg.Stdout, cfg.Stderr
	guard.WaitDelay = reapTimeout
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that a signal to weir's group misses it
	p := &program{guard: guard, exited: make(chan struct{})}
	if err := p.startGuard(killAt); err != nil {
		p.close()
		return nil, fmt.Errorf("cannot start the guard: %w", err)
	}

	group, started := receive(p.reports)
	if !started {
		p.close()
		return nil, errors.New("the program did not start")
	}
	p.group = int(group)
	go func() {
		defer close(p.exited)
		status, reported := receive(p.reports)
		p.status = syscall.WaitStatus(status)
		p.reported = reported
	}()
	return p, nil
}

// startGuard makes the two pipes, and starts the guard with its first deadline waiting in one.
func (p *program) startGuard(killAt time.Time) error {
	theirDeadlines, deadlines, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = theirDeadlines.Close() }()
	p.deadlines = deadlines

	reports, theirReports, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = theirReports.Close() }()
	p.reports = reports

	p.guard.ExtraFiles = []*os.File{theirDeadlines, theirReports}
	p.killAt(killAt)
	return child.Start(p.guard)
}

// killAt tells the guard when to kill the program.
func (p *program) killAt(at time.Time) {
	// The system's clock is read first, so a freeze in between makes the deadline early, never late.
	now := systemClock()
	_ = p.deadlines.SetWriteDeadline(time.Now().Add(reapTimeout)) // a guard that is frozen must not block weir
	send(p.deadlines, int64(now+time.Until(at)))
}

// signal signals the program's whole group, and reports whether that still has a process.
func (p *program) signal(sig syscall.Signal) (alive bool) { return syscall.Kill(-p.group, sig) == nil }

// terminate asks the program to stop, once.
func (p *program) terminate() {
	if !p.terminated {
		p.terminated = true
		p.signal(syscall.SIGTERM)
	}
}

// destroy kills the program's group, and returns when that has ended.
func (p *program) destroy() {
	p.signal(syscall.SIGKILL)
	_ = p.guard.Process.Signal(syscall.SIGCONT) // it has yet to report
	<-p.exited
	p.close()
	for start := time.Now(); p.signal(0) && time.Since(start) < reapTimeout; {
		time.Sleep(5 * time.Millisecond)
	}
}

// close closes the pipes, and waits for the guard to end.
func (p *program) close() {
	_ = p.deadlines.Close()
	_ = p.reports.Close()
	_ = child.Wait(p.guard)
}

// exitCode returns the program's exit code as a shell would, but 0 if it died of the SIGTERM that weir sent.
func (p *program) exitCode() (int, error) {
	switch {
	case !p.reported:
		return 0, errors.New("the guard process was killed, and so the program was too")
	case !p.status.Signaled():
		return p.status.ExitStatus(), nil
	case p.status.Signal() == syscall.SIGTERM && p.terminated:
		return 0, nil
	}
	return 128 + int(p.status.Signal()), nil
}
