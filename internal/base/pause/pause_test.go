package pause

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestLoopsThatStartApartWakeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		for _, step := range []struct{ work, wakesAt time.Duration }{
			{0, time.Second}, {300 * time.Millisecond, 2 * time.Second}, {1700 * time.Millisecond, 4 * time.Second},
		} {
			time.Sleep(step.work)
			For(t.Context(), UntilTick(began, time.Second))
			if age := time.Since(began); age != step.wakesAt {
				t.Errorf("after %v of work, the loop woke at %v, and not at %v", step.work, age, step.wakesAt)
			}
		}
	})
}
