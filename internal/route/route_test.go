package route

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/expr"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/weirtest"
)

// twoRoutes returns a Table that gives the keys that begin with "pay" to payments, and lets all others succeed.
func twoRoutes(t *testing.T, attempts int, payments weir.Handler) *Table {
	when, err := expr.Compile(`key.startsWith("pay")`)
	testkit.Must(t, err)
	return NewTable([]Route{{Name: "payments", When: when, Handle: payments}, {Name: "rest", Handle: testkit.Succeed}}, attempts)
}

func TestARouteThatFailsEverythingIsWaitedFor(t *testing.T) {
	var msgs []weir.Message
	for i := range 200 {
		msgs = append(msgs, weir.Message{Key: fmt.Append(nil, "ship", i)})
		if i%40 == 0 {
			msgs = append(msgs, weir.Message{Key: fmt.Append(nil, "pay", i)})
		}
	}
	table := twoRoutes(t, weir.DefaultAttempts, func(context.Context, *weir.Message) error { return errors.New("HTTP 500") })
	result := weirtest.Run(t, weir.Config{Handler: table.Handle}, msgs...)
	testkit.Equal(t, "done, dead and unfinished", fmt.Sprint(len(result.Done), len(result.DeadLetters), len(result.Unfinished)), "200 0 5")
}

func TestALastAttemptCountsUnlessTheRouteMayBeDown(t *testing.T) {
	// Each step is a key and its attempt, of 3. A key with "ok" in it succeeds, and one with "422" fails for good.
	for name, c := range map[string]struct{ steps, last string }{
		"one bad message":                      {"pay 1, pay 2, pay 3", "failed"},
		"two bad messages":                     {"payA 1, payB 1, payA 2, payA 3", "postponed"},
		"an earlier attempt":                   {"payA 1, payB 1, payA 2", "failed"},
		"another route's success is no sign":   {"payA 1, payB 1, ship 1, payA 3", "postponed"},
		"its own success is":                   {"payA 1, payB 1, payA 3, pay-ok 1, payA 3, payB 3", "failed"},
		"a quiet route loses only its first":   {"pay-ok 1, payA 1, payA 3, payB 1, payB 3", "postponed"},
		"a restart loses only its first":       {"payA 3, payB 3", "postponed"},
		"a permanent failure stays one":        {"payA 1, payB 1, pay-422 3", "permanent"},
		"a permanent failure raises no doubts": {"pay-422 1, payA 1, payA 3", "failed"},
	} {
		table := twoRoutes(t, 3, func(_ context.Context, m *weir.Message) error {
			switch string(m.Key) {
			case "pay-ok":
				return nil
			case "pay-422":
				return weir.Permanent(errors.New("HTTP 422"))
			}
			return errors.New("HTTP 500")
		})
		var last error
		for step := range strings.SplitSeq(c.steps, ", ") {
			var m weir.Message
			_, err := fmt.Sscan(step, &m.Key, &m.Attempt)
			testkit.Must(t, err)
			last = table.Handle(t.Context(), &m)
		}
		testkit.Equal(t, name, string(weir.OutcomeOf(last)), c.last)
		testkit.Contains(t, last.Error(), "route payments: HTTP")
	}
}
