package drill

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/weir/weir/internal/base/pause"
)

// This file has the scenario of a member that runs out of memory. The member enforces its own limit, as the kernel
// would a container's, so it needs no privilege and takes no more than leakLimit from the machine.

const (
	outOfMemoryScenario = "out-of-memory"

	// leakVariable lets a member begin to leak at leakSignal.
	leakVariable = "WEIR_DRILL_LEAK"
	leakSignal   = syscall.SIGUSR1

	// It keeps another leakStep in each leakInterval, and dies when it has leakLimit.
	leakLimit    = 128 << 20
	leakStep     = 1 << 20
	leakInterval = 20 * time.Millisecond
)

// outOfMemory times how soon the work of a member moves that has leaked until it was killed.
func (d *drill) outOfMemory(ctx context.Context) error {
	var results measurements
	err := d.repeat(ctx, &results, outOfMemoryScenario, d.killLimit(), d.exhaustOne)
	d.report.measure(outOfMemoryScenario, &results)
	return err
}

// exhaustOne has a busy member leak. Its recovery counts from its death, since it works until then.
func (d *drill) exhaustOne(ctx context.Context, f *Fault) error {
	victim := d.lastActive()
	deathsBefore := victim.logCount(ranOutOfMemory)
	var diedAt time.Duration
	var survived error
	leakToDeath := func() {
		victim.takeDown(leakSignal)
		survived = await(ctx, "member "+victim.name+" to run out of memory", func() bool {
			return victim.stopped() && victim.logCount(ranOutOfMemory) > deathsBefore
		})
		diedAt = d.service.Now()
	}
	err := d.timeTakeover(ctx, f, victim, leakToDeath, victim.bringUp)
	if f.MetWork {
		f.Recovery -= diedAt - f.From
	}
	return errors.Join(survived, err)
}

// LeakWhenAsked runs in a member. Until stop is called, it lets the drill make this process run out of memory.
func LeakWhenAsked() (stop func()) {
	if os.Getenv(leakVariable) == "" {
		return func() {}
	}
	asked := make(chan os.Signal, 1)
	signal.Notify(asked, leakSignal)
	ctx, cancel := context.WithCancel(context.Background())
	var leaker sync.WaitGroup
	leaker.Go(func() {
		select {
		case <-asked:
			leak(ctx)
		case <-ctx.Done():
		}
	})
	return func() {
		cancel()
		leaker.Wait()
	}
}

// leak takes memory up to leakLimit, and then kills this process. Long before that the
// collector reaches its own limit, and competes with the member's work and heartbeats.
func leak(ctx context.Context) {
	debug.SetMemoryLimit(leakLimit / 2)
	var kept [][]byte
	for len(kept) < leakLimit/leakStep {
		if !pause.For(ctx, leakInterval) {
			return
		}
		kept = append(kept, bytes.Repeat([]byte{1}, leakStep))
	}
	fmt.Fprintln(os.Stderr, ranOutOfMemory)
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL) // A process may always signal itself.
	runtime.KeepAlive(kept)
}
