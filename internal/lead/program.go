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

// reapPatience bounds the wait for killed processes, since one that nobody reaps
// stays in its group for ever.
const reapPatience = 200 * time.Millisecond

// A program is a process group under a guard.
type program struct {
	guard           *exec.Cmd
	orders, reports *os.File
	group           int
	asked           bool // to stop

	exited   chan struct{} // its first process has, or the guard
	status   syscall.WaitStatus
	reported bool
}

func (cfg *Config) start(token lease.Token, killAt time.Time) (p *program, err error) {
	p = &program{guard: exec.Command(cfg.Guard[0], slices.Concat(cfg.Guard[1:], cfg.Args)...), exited: make(chan struct{})}
	var theirOrders, theirReports *os.File
	if theirOrders, p.orders, err = os.Pipe(); err == nil {
		p.reports, theirReports, err = os.Pipe()
	}
	if err == nil {
		g := p.guard
		g.Env, g.ExtraFiles = append(slices.Clip(cfg.Env), fmt.Sprint("WEIR_TOKEN=", token)), []*os.File{theirOrders, theirReports}
		g.Stdin, g.Stdout, g.Stderr, g.WaitDelay = cfg.Stdin, cfg.Stdout, cfg.Stderr, reapPatience
		g.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // so that a signal to weir's group misses it
		p.killAt(killAt)
		err = child.Start(g)
	}
	_, _ = theirOrders.Close(), theirReports.Close()
	if err != nil {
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
		p.status, p.reported = syscall.WaitStatus(status), reported
	}()
	return p, nil
}

func (p *program) killAt(at time.Time) {
	// The system's clock is read first, so a freeze in between makes the order early, never late.
	now := systemClock()
	_ = p.orders.SetWriteDeadline(time.Now().Add(reapPatience)) // a guard that is frozen must not block weir
	send(p.orders, int64(now+time.Until(at)))
}

func (p *program) signal(sig syscall.Signal) (alive bool) { return syscall.Kill(-p.group, sig) == nil }

func (p *program) ask() {
	if !p.asked {
		p.asked = true
		p.signal(syscall.SIGTERM)
	}
}

// destroy returns when the whole group has ended.
func (p *program) destroy() {
	p.signal(syscall.SIGKILL)
	_ = p.guard.Process.Signal(syscall.SIGCONT) // it has yet to report
	<-p.exited
	p.close()
	for start := time.Now(); p.signal(0) && time.Since(start) < reapPatience; {
		time.Sleep(5 * time.Millisecond)
	}
}

func (p *program) close() {
	_, _ = p.orders.Close(), p.reports.Close()
	_ = child.Wait(p.guard)
}

func (p *program) exitCode() (int, error) {
	switch {
	case !p.reported:
		return 0, errors.New("the guard process was killed, and so the program was too")
	case !p.status.Signaled():
		return p.status.ExitStatus(), nil
	case p.status.Signal() == syscall.SIGTERM && p.asked:
		return 0, nil
	}
	return 128 + int(p.status.Signal()), nil
}
