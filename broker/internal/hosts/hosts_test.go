package hosts

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestAHostThatFailedGoesLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := NewList([]string{"a", "b", "c"}, time.Minute)
		expect := func(want string) {
			t.Helper()
			if got := strings.Join(l.InOrder(), ""); got != want {
				t.Errorf("the order is %s, want %s", got, want)
			}
		}
		l.Failed("b")
		time.Sleep(time.Second)
		l.Failed("a")
		expect("cba")
		l.Answered("b")
		expect("bca")
		time.Sleep(time.Minute)
		expect("abc")
	})
}

// race asks hosts that behave as their names say.
func race(ctx context.Context, names ...string) (o Outcome[string], discarded []string, err error) {
	ask := func(ctx context.Context, i int) (string, error) {
		switch names[i] {
		case "silent":
			<-ctx.Done()
			return "", ctx.Err()
		case "late":
			<-ctx.Done()
		case "refuses":
			return "", errors.New("refused")
		}
		return names[i], nil
	}
	o, err = Race(ctx, names, time.Second, ask, func(name string) { discarded = append(discarded, name) })
	return o, discarded, err
}

func TestARaceWaitsOnlyAStaggerForEachSilentHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		o, discarded, err := race(t.Context(), "silent", "refuses", "late", "answers", "spare")
		if err != nil || o.Winner != "answers" || o.Value != "answers" || time.Since(began) != 2*time.Second {
			t.Errorf("got %+v and %v after %v", o, err, time.Since(began))
		}
		if !slices.Equal(o.Silent, []string{"silent", "late"}) || !slices.Equal(discarded, []string{"late"}) {
			t.Errorf("silent are %v, and discarded %v", o.Silent, discarded)
		}
	})
}

func TestARaceThatNoHostAnswersEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		o, _, err := race(ctx, "silent", "refuses")
		if !errors.Is(err, context.DeadlineExceeded) || len(o.Errors) != 2 {
			t.Errorf("got %v, after %v", err, o.Errors)
		}
	})
}
