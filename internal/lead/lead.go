//go:build unix

// Package lead is "weir lead": it runs a program while this process holds a lease.
package lead

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/weir/weir/internal/child"
	"github.com/weir/weir/lease"
)

const (
	// gracesPerTTL sets the time from SIGTERM, at the term's deadline, to SIGKILL. It
	// is half of what remains before the lease can pass on.
	gracesPerTTL = 10

	// The guard hears of each renewal within this part of the TTL.
	updatesPerTTL = 20

	// reapPatience bounds the wait for killed processes, since one that nobody
	// reaps stays in its group for ever.
	reapPatience = 200 * time.Millisecond
)

// Config describes what to run.
type Config struct {
	Lease *lease.Lease
	Args  []string
	Env   []string

	// Guard is the command that calls the function Guard.
	Guard []string

	// StopTimeout is how long the program has after a SIGTERM that a stop caused.
	StopTimeout time.Duration

	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Log            *slog.Logger
}

// Run returns the program's exit code, once it has ended by itself or ctx has.
func Run(ctx context.Context, cfg Config) (code int, err error) {
	// The program dies with the thread that starts it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err = cfg.Lease.Lead(ctx, func(working context.Context, term *lease.Term) error {
		if code, err = cfg.runTerm(working, term); !term.Held() {
			code = 0 // it was stopped for the lease's sake, and will run again
		}
		return err
	})
	return code, err
}

func (cfg *Config) runTerm(ctx context.Context, term *lease.Term) (code int, err error) {
	guard, err := startGuard(cfg.Guard)
	if err != nil {
		return 0, fmt.Errorf("cannot start the guard: %w", err)
	}
	defer guard.dismiss()
	if !term.Held() || ctx.Err() != nil {
		return 0, nil
	}

	killing, kill := context.WithCancel(context.Background())
	defer kill()
	cmd := exec.CommandContext(killing, cfg.Args[0], cfg.Args[1:]...)
	cmd.Env = append(slices.Clip(cfg.Env), fmt.Sprint("WEIR_TOKEN=", term.Token()))
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = cfg.Stdin, cfg.Stdout, cfg.Stderr, reapPatience
	child.Isolate(cmd)
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("cannot start the program: %w", err)
	}
	p := &program{group: cmd.Process.Pid, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // the state has the result
	}()

	err = cfg.supervise(ctx, term, p, guard)
	p.destroy()
	status, _ := cmd.ProcessState.Sys().(syscall.WaitStatus)
	switch {
	case !status.Signaled():
		return status.ExitStatus(), err
	case status.Signal() == syscall.SIGTERM && p.asked:
		return 0, err
	}
	return 128 + int(status.Signal()), err
}

// supervise returns when the program has ended, or must be killed now.
func (cfg *Config) supervise(ctx context.Context, term *lease.Term, p *program, guard *guard) error {
	grace := term.TTL() / gracesPerTTL
	update := time.NewTicker(term.TTL() / updatesPerTTL)
	defer update.Stop()
	stop, deposed := ctx.Done(), term.Context().Done()
	var late, expired <-chan time.Time
	for {
		guard.killAt(p.group, term.Deadline().Add(grace))
		select {
		case <-update.C:
		case <-stop:
			stop, late = nil, time.After(cfg.StopTimeout)
			if term.Held() {
				cfg.Log.Info("stopping the program; a second signal kills it")
				p.ask()
			}
		case <-deposed:
			if errors.Is(context.Cause(term.Context()), lease.ErrLost) {
				return nil // another may lead already
			}
			deposed, expired = nil, time.After(time.Until(term.Deadline().Add(grace)))
			p.ask()
		case <-late:
			cfg.Log.Warn("the program has not stopped in time, and is killed", "timeout", cfg.StopTimeout)
			return nil
		case <-expired:
			return nil
		case <-p.exited:
			return nil
		case <-guard.exited:
			if term.Held() {
				return errors.New("the guard process has ended, so the program is killed; it could have outlived weir")
			}
			return nil
		}
	}
}

// A program is a process group.
type program struct {
	group  int
	exited chan struct{} // its first process has
	asked  bool
}

func (p *program) signal(sig syscall.Signal) (alive bool) { return syscall.Kill(-p.group, sig) == nil }

func (p *program) ask() {
	if !p.asked {
		p.asked = true
		p.signal(syscall.SIGTERM)
	}
}

// destroy also ends what the program has left behind.
func (p *program) destroy() {
	p.signal(syscall.SIGKILL)
	<-p.exited
	for start := time.Now(); p.signal(0) && time.Since(start) < reapPatience; {
		time.Sleep(5 * time.Millisecond)
	}
}
