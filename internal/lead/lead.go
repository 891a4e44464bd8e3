//go:build unix

// Package lead is "weir lead": it runs a program while this process holds a lease.
package lead

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/weir/weir/internal/base/child"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/lease"
)

const (
	// gracesPerTTL sets the time from SIGTERM, at the term's deadline, to SIGKILL. It
	// is half of what remains before the lease can pass on.
	gracesPerTTL = 10

	// The guard hears of each renewal within this part of the TTL.
	updatesPerTTL = 20

	// pauseAfterResigning is how long a candidate whose program has failed as the leader leaves the lease to the others.
	pauseAfterResigning = time.Second
)

// errResign ends a term after which this candidate campaigns again.
var errResign = errors.New("the program cannot lead")

// Counts are the terms that have ended for a fault of the program's. They may be read while Run runs.
type Counts struct{ unhealthy, refusals atomic.Int64 }

// Unhealthy counts the programs that were stopped for failing their health check.
func (c *Counts) Unhealthy() int64 { return c.unhealthy.Load() }

// Refusals counts the programs that have said that a fence refused their token.
func (c *Counts) Refusals() int64 { return c.refusals.Load() }

// Config describes what to run.
type Config struct {
	Lease *lease.Lease
	Args  []string
	Env   []string

	// Guard is the command that calls the function Guard with the arguments after these.
	Guard []string

	// StopTimeout is how long the program has after a SIGTERM that a stop or its health caused.
	StopTimeout time.Duration

	Health Health
	Counts *Counts

	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Log            *slog.Logger
}

// Run returns the program's exit code, once it has ended by itself or ctx has.
// In process 1 it also reaps orphans from then on.
func Run(ctx context.Context, cfg Config) (code int, err error) {
	child.ReapOrphans()
	for {
		err = cfg.Lease.Lead(ctx, func(working context.Context, term *lease.Term) error {
			code, err = cfg.runTerm(working, term)
			if !term.Held() {
				code = 0 // it was stopped for the lease's sake, and will run again
			}
			return err
		})
		if !errors.Is(err, errResign) {
			return code, err
		}
		pause.For(ctx, pauseAfterResigning)
	}
}

// killTime returns when the program is killed, unless the term is renewed before.
func killTime(term *lease.Term) time.Time { return term.Deadline().Add(term.TTL() / gracesPerTTL) }

// runTerm runs the program for one term, and returns its exit code or errResign.
// The program has ended by then, so the lease may pass on.
func (cfg *Config) runTerm(ctx context.Context, term *lease.Term) (code int, err error) {
	p, err := cfg.start(term.Token(), killTime(term))
	if err != nil {
		return 0, err
	}
	cfg.Log.Info("the program runs", "pid", p.group)

	// An unhealthy program is stopped as it is when weir stops, with the lease renewed meanwhile.
	wanted, stop := context.WithCancelCause(ctx)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if cause := cfg.Health.watch(wanted, cfg.Log); cause != nil {
			cfg.Counts.unhealthy.Add(1)
			cfg.Log.Error("the program is unhealthy; the lease is given up once it has ended", "cause", cause)
			stop(errResign)
		}
	})
	cfg.supervise(wanted, term, p)
	p.destroy()
	stop(nil)
	watcher.Wait()

	code, err = p.exitCode()
	switch {
	case err != nil:
		return 0, err
	case code == lease.ExitFenced:
		cfg.Counts.refusals.Add(1)
		cfg.Log.Error("the program says that a fence has refused its token; campaigning again", "token", term.Token())
		return 0, errResign
	case errors.Is(context.Cause(wanted), errResign):
		return 0, errResign
	}
	return code, nil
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
			if !term.Held() {
				continue
			}
			if !errors.Is(context.Cause(ctx), errResign) {
				cfg.Log.Info("stopping the program; a second signal kills it")
			}
			p.terminate()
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
