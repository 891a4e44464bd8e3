package engine_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestWrongTimestampDoesNotHideAStuckMessage(t *testing.T) {
	for name, c := range map[string]struct {
		stamp func(now time.Time) time.Time
		want  time.Duration
	}{
		"a minute old": {func(now time.Time) time.Time { return now.Add(-time.Minute) }, 3 * time.Minute},
		"a day ahead":  {func(now time.Time) time.Time { return now.Add(24 * time.Hour) }, 2 * time.Minute},
		"seconds":      {func(now time.Time) time.Time { return time.UnixMilli(now.Unix()) }, 2 * time.Minute},
		"microseconds": {func(now time.Time) time.Time { return time.UnixMilli(now.UnixMicro()) }, 2 * time.Minute},
		"nanoseconds":  {func(now time.Time) time.Time { return time.UnixMilli(now.UnixNano()) }, 2 * time.Minute},
		"zero":         {func(time.Time) time.Time { return time.UnixMilli(0) }, 2 * time.Minute},
		"minus one":    {func(time.Time) time.Time { return time.UnixMilli(-1) }, 2 * time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, cfg := setup(t, broker.Message{Time: c.stamp(time.Now())})
				cfg.Handler = func(context.Context, *weir.Message) error { return weir.Postpone(time.Hour) }
				m := testkit.Start(t, cfg)
				pass(2 * time.Minute)
				testkit.Equal(t, "the oldest age", m.Stats().Claims[0].OldestAge.Round(10*time.Second), c.want)
			})
		})
	}
}
