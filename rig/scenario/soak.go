package scenario

import (
	"os"
	"testing"
	"time"

	"github.com/weir/weir/broker"
	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// Soak lasts for RIG_SOAK, and then also restarts the broker and judges its figures. Without that it has two rounds, beside other tests.
func Soak(t *testing.T, b broker.Broker, membersURL string, gauges ...drill.Gauge) {
	cfg := drill.Config{URL: membersURL, Broker: b, Member: []string{harness.Binary(), drill.MemberCommand}, Log: func(line string) { t.Log(line) }}
	if length := os.Getenv("RIG_SOAK"); length != "" {
		var err error
		cfg.Soak, err = time.ParseDuration(length)
		testkit.Must(t, err)
		cfg.Restart = []string{harness.Own(t, "RIG_CONTROL"), "restart"}
	}
	report, err := drill.RunSoak(t.Context(), cfg, gauges...)
	testkit.Must(t, err)
	for _, p := range report.Promises {
		if t.Log(p); p.Verdict == drill.Broken || p.Verdict != drill.Held && cfg.Soak > 0 {
			t.Errorf("%s is %s", p.Name, p.Verdict)
		}
	}
	testkit.Equal(t, "why it ended early", report.Stopped, "")
}
