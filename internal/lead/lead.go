//go:build unix

// Package lead is "weir lead": it runs a program while this process holds a lease.
package lead

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"time"

	"github.com/weir/weir/internal/base/child"
	"github.com/weir/weir/lease"
)

const (
	// gracesPerTTL sets the time from SIGTERM, at the term's deadline, to SIGKILL. It
	// is half of what remains before the lease can pass on.
	gracesPerTTL = 10

	// The guard hears of each renewal within this part of the TTL.
	updatesPerTTL = 20
)

// Config describes what to run.
type Config struct {
	Lease *lease.Lease
	Args  []string
	Env   []string

	// Guard is the command that calls the function Guard with the arguments after these.
	Guard []string

	// StopTimeout is how long the program has after a SIGTERM that a stop caused.
	StopTimeout time.Duration

	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Log            *slog.Logger
}

// Run returns the program's exit code, once it has ended by itself or ctx has.
// In process 1 it also reaps orphans from then on.
func Run(ctx context.Context, cfg Config) (code int, err error) {
	child.ReapOrphans()
	err = cfg.Lease.Lead(ctx, func(working context.Context, term *lease.Term) error {
		code, err = cfg.runTerm(working, term)
		if !term.Held() {
			code = 0 // it was stopped for the lease's sake, and will run again
		}
		return err
	})
	return code, err
}

// killTime returns when the program is killed, unless the term is renewed before.
func killTime(term *lease.Term) time.Time { return term.Deadline().Add(term.TTL() / gracesPerTTL) }

// runTerm runs the program for one term, and returns its exit code.
func (cfg *Config) runTerm(ctx context.Context, term *lease.Term) (code int, err error) {
	p, err := cfg.start(term.Token(), killTime(term))
	if err != nil {
		return 0, err
	}
	cfg.Log.Info("the program runs", "pid", p.group)
	cfg.supervise(ctx, term, p)
	p.destroy()
	return p.exitCode()
}

// supervise returns when the program has ended, or must be killed now.
func (cfg *Config) supervise(ctx context.Context, term *lease.Term, p *program) {
	update := time.NewTicker(term.TTL() / updatesPerTTL)
	defer update.Stop()
	// A stop and the end of the term each ask the program to stop, once, and start a timer.
	stop := ctx.Done()
	termEnded := term.Context().Done()
	var stopTimedOut, graceOver <-chan time.Time
	for {
		p.killAt(killTime(term))
		select {
		case <-update.C:
		case <-stop:
			stop = nil
			stopTimedOut = time.After(cfg.StopTimeout)
			if term.Held() {
				cfg.Log.Info("stopping the program; a second signal kills it")
				p.terminate()
			}
		case <-termEnded:
			if errors.Is(context.Cause(term.Context()), lease.ErrLost) {
				return // another may lead already
			}
			termEnded = nil
			graceOver = time.After(time.Until(killTime(term)))
			p.terminate()
		case <-stopTimedOut:
			cfg.Log.Warn("the program has not stopped in time, and is killed", "timeout", cfg.StopTimeout)
			return
		case <-graceOver:
			return
		case <-p.exited:
			return
		}
	}
}
