package engine_test

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

// Messages, contexts and jobs are allocated many at a time, or reused.
func TestAMessageCostsNoAllocationOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		msgs, _ := testkit.Events(1000, 100)
		_, cfg := setup(t, msgs...)
		cfg.Handler = func(context.Context, *weir.Message) error { return nil }
		cfg.OnAttempt = func(weir.Attempt) {}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		m := testkit.Start(t, cfg)
		pass(2 * time.Second)
		runtime.ReadMemStats(&after)
		testkit.Equal(t, "done", m.Count(weir.OutcomeDone), len(msgs))
		each := float64(after.Mallocs-before.Mallocs) / float64(len(msgs))
		t.Logf("%.3f allocations for each message", each)
		if each >= 0.5 {
			t.Error("that is too many")
		}
	})
}
