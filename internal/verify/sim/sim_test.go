package sim

import (
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	first = flag.Uint64("seed", 0, "the first seed")
	seeds = flag.Uint64("seeds", 1500, "how many seeds to run")
)

func TestPromises(t *testing.T) {
	var taken atomic.Uint64
	var wg sync.WaitGroup
	var copies, takenOver, crashes, spanning, interrupted, keyTwice atomic.Int64
	for range runtime.GOMAXPROCS(0) {
		wg.Go(func() {
			for n := taken.Add(1); n <= *seeds && !t.Failed(); n = taken.Add(1) {
				covered, err := play(*first + n - 1)
				copies.Add(int64(covered.Copies))
				takenOver.Add(int64(covered.TakenOver))
				crashes.Add(int64(covered.CrashesInMidCopy))
				spanning.Add(int64(covered.SpanningBatches))
				interrupted.Add(int64(covered.InterruptedBatches))
				keyTwice.Add(int64(covered.BatchesWithAKeyTwice))
				if err != nil {
					t.Errorf("%v\nreplay it with: make sim SEED=%d SEEDS=1", err, *first+n-1)
				}
			}
		})
	}
	wg.Wait()
	t.Logf("%d messages were parked, new owners found %d parked keys, and %d members died in mid-copy", copies.Load(), takenOver.Load(), crashes.Load())
	if *seeds >= 1000 && !t.Failed() && min(copies.Load(), takenOver.Load(), crashes.Load()) == 0 {
		t.Error("the seeds do not cover parking")
	}
	t.Logf("%d batches spanned partitions, %d of those were interrupted, and %d had a key twice", spanning.Load(), interrupted.Load(), keyTwice.Load())
	if *seeds >= 1000 && !t.Failed() && min(spanning.Load(), interrupted.Load(), keyTwice.Load()) == 0 {
		t.Error("the seeds do not cover batches")
	}
}

// These seeds reach states that are too rare for the first few thousand.
func TestRareStates(t *testing.T) {
	for state, seed := range map[string]uint64{
		"a key that was parked for a delay meets an outage":                 21930,
		"a replay waits behind an early one while the log takes no writes":  3282,
		"a poison replay comes while the next message has just failed once": 31064,
		"a suspect meets a route that is down, and two more deaths":         3623,
		"a parked replay is early while the source fills the buffer":        48013,
		"a key is parked while its batch is most of the buffer":             6091,
	} {
		if _, err := play(seed); err != nil {
			t.Errorf("%s: %v", state, err)
		}
	}
}

func play(seed uint64) (covered Coverage, err error) {
	defer func() {
		if r := recover(); r != nil {
			stack := make([]byte, 4096)
			err = fmt.Errorf("seed %d: panic: %v\n%s", seed, r, stack[:runtime.Stack(stack, false)])
		}
	}()
	return Run(seed, Sound)
}

func TestFlawsAreCaughtAndReplayed(t *testing.T) {
	for flaw, promise := range map[Flaw]string{
		CommitsFirst: "no-loss", IgnoresKeys: "key-order", SettlesAfterLoss: "no-loss", BlamesMessages: "outage", RetriesAtTimeout: "key-order",
		SettlesBeforeCopy: "no-loss", PassesParked: "key-order", QueuesReplays: "replay-order",
		ReversesKeyInBatch: "key-order", GoesOnInBatch: "key-order",
	} {
		var seed uint64
		var err error
		for ; !strings.Contains(fmt.Sprint(err), promise); seed++ {
			if _, err = Run(seed, flaw); seed == 5000 {
				t.Fatalf("a consumer that %s keeps %s", flaw, promise)
			}
		}
		if _, again := Run(seed-1, flaw); fmt.Sprint(again) != err.Error() {
			t.Errorf("seed %d gave %v, and then %v", seed-1, err, again)
		}
	}
}
