package broker_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestPatternSelects(t *testing.T) {
	for _, c := range []struct {
		name, expr, deadLetter string
		traits                 broker.Traits
		taken, others          string
	}{
		{name: "whole names", expr: "a|tenant-[0-9]+", taken: "a tenant-1", others: "ab my-tenant-1 tenant-1x"},
		{
			name: "default names", expr: ".*", taken: "a a-retry dlq parked weir.a",
			others: "a.g.dlq a.g.retry a.g.parked a.g.parked.3 a.g.parked.0.slice.1.of.4 a.g.weir.state g.weir.dlq g.weir.retry g.weir.parked " +
				"g.weir.heartbeats g.weir.summaries g.weir.commands a.g.dlq.weir.marks a.DLT a-sub-DLQ a-sub-RETRY",
		},
		{
			name: "names with dashes", expr: ".*", traits: broker.Traits{NoDots: true}, taken: "a-1",
			others: "a-g-dlq a-g-retry a-g-parked a-g-weir-state g-weir-dlq g-weir-commands a-g-dlq-weir-marks",
		},
		{name: "its own dead letters", expr: ".*", deadLetter: "{topic}-{group}-failed", taken: "a a-other-failed", others: "a-g-failed"},
		{name: "renamed topics", expr: ".*", traits: broker.Traits{Names: broker.Names{"parked": "wait.{topic}", "commands": "x+"}}, taken: "a xx", others: "wait.a x+"},
		{name: "a topic with tombstones", expr: "a.*", taken: "a", others: "a-failed a-failed.weir.marks"},
	} {
		t.Run(c.name, func(t *testing.T) {
			p, err := c.traits.NewPattern(c.expr, "g", c.deadLetter)
			testkit.Must(t, err)
			taken, _ := p.Select(strings.Fields(c.others + " " + c.taken))
			testkit.Equal(t, "taken", strings.Join(taken, " "), c.taken)
		})
	}
}

func TestBadPatternIsRefused(t *testing.T) {
	for expr, want := range map[string]string{
		"*-orders":                "missing argument to repetition operator",
		"tenant-(":                "missing closing )",
		"a)(b":                    "unexpected )",
		"(?!dlq).*":               "unsupported Perl syntax",
		strings.Repeat("a", 1001): "more than 1000 bytes",
	} {
		_, err := broker.Traits{}.NewPattern(expr, "g", "")
		testkit.Contains(t, fmt.Sprint(err), want)
	}
}
