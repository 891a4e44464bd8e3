package engine_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

// The scheduled jobs are more than the buffer holds, and come before any success.
func TestScheduledJobsAreNoOutageAndDelayNoOther(t *testing.T) {
	const scheduled, ordinary = 2000, 10
	for _, countdown := range []time.Duration{5 * time.Second, 10 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			s := newBadKeys(t, scheduled+ordinary, func(i int) string {
				if i < scheduled {
					return fmt.Sprint("later", i)
				}
				return fmt.Sprint("now", i)
			})
			due := time.Now().Add(countdown)
			var calls atomic.Int64
			s.cfg.Handler = testkit.Record(s.recorder, func(_ context.Context, m *weir.Message) error {
				calls.Add(1)
				if wait := time.Until(due); wait > 0 && strings.HasPrefix(string(m.Key), "later") {
					return weir.Scheduled(wait)
				}
				return nil
			})
			m := testkit.Start(t, s.cfg)
			pass(7 * time.Second)
			testkit.Equal(t, "the ordinary jobs are done", s.recorder.Done() >= ordinary, true)
			testkit.Equal(t, "an outage", m.Log.Has("outage"), false)

			if countdown > time.Minute {
				m.Stop()
				m = testkit.Start(t, s.cfg)
			}
			pass(time.Until(due) + 5*time.Second)
			testkit.Equal(t, "jobs done soon after they are due", s.recorder.Done(), scheduled+ordinary)
			testkit.Equal(t, "at most one call before a job is due", calls.Load() <= 2*scheduled+ordinary, true)
			s.checkAllRanOnceInOrder(t, m)
		})
	}
}
