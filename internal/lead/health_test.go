//go:build unix

package lead

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"testing"
	"testing/synctest"
	"time"

	"github.com/weir/weir/internal/verify/testkit"
)

func TestWhenAProgramIsUnhealthy(t *testing.T) {
	const watchFor = time.Hour
	for name, c := range map[string]struct {
		passes   func(age time.Duration) bool
		hangs    bool
		from, to time.Duration // when it is given up
		want     string
		warnings int
	}{
		"healthy":       {passes: func(time.Duration) bool { return true }, from: watchFor, to: watchFor, want: "<nil>"},
		"a slow start":  {passes: func(age time.Duration) bool { return age > 4*time.Minute }, from: watchFor, to: watchFor, want: "<nil>", warnings: 4},
		"short stalls":  {passes: func(age time.Duration) bool { return age%time.Minute < 53*time.Second }, hangs: true, from: watchFor, to: watchFor, want: "<nil>"},
		"never started": {passes: func(time.Duration) bool { return false }, from: 5 * time.Minute, to: 301 * time.Second, want: "--start-timeout", warnings: 5},
		"fails":         {passes: func(age time.Duration) bool { return age <= time.Minute }, from: 70 * time.Second, to: 71 * time.Second, want: "for 10s: refused"},
		"hangs":         {passes: func(age time.Duration) bool { return age <= time.Minute }, hangs: true, from: 70 * time.Second, to: 75 * time.Second, want: "for 10s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				began := time.Now()
				h := Health{StartTimeout: 5 * time.Minute, UnhealthyAfter: 10 * time.Second, Check: func(ctx context.Context) error {
					if c.passes(time.Since(began)) {
						return nil
					}
					if c.hangs {
						<-ctx.Done()
					}
					return errors.New("refused")
				}}
				ctx, cancel := context.WithTimeout(t.Context(), watchFor)
				defer cancel()
				var log testkit.Buffer
				testkit.Contains(t, fmt.Sprint(h.watch(ctx, slog.New(slog.NewTextHandler(&log, nil)))), c.want)
				testkit.Equal(t, "warnings before the first pass", log.Count("leads meanwhile\" cause=refused"), c.warnings)
				took := time.Since(began)
				testkit.Equal(t, fmt.Sprint("it took ", took), c.from <= took && took <= c.to, true)
			})
		})
	}
}

func TestOneCheckThatMetAFreezeOfWeirIsNoFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		checks := 0
		h := Health{StartTimeout: time.Minute, UnhealthyAfter: time.Second, Check: func(ctx context.Context) error {
			checks++
			if checks == 3 {
				time.Sleep(5 * time.Second)
			}
			return ctx.Err()
		}}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		testkit.Must(t, h.watch(ctx, slog.New(slog.DiscardHandler)))
	})
}
