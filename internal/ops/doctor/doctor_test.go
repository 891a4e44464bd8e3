package doctor

import (
	"strings"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/broker/ops"
	"github.com/weir/weir/internal/member"
)

func TestTimeouts(t *testing.T) {
	for want, c := range map[string]struct {
		given    weir.Config
		timeouts member.Timeouts
	}{
		"--timeout 30s and --drain-timeout 30s fit":   {},
		"--timeout 5m0s and --drain-timeout 5m0s fit": {given: weir.Config{Timeout: 5 * time.Minute}},
		"may take 30s and a drain only 25s":           {given: weir.Config{DrainTimeout: 25 * time.Second}},
		"jobs outlast the timeout: 3 jobs":            {timeouts: member.Timeouts{Count: 3, Longest: 45 * time.Second}},
	} {
		peers := []member.Peer{{Verdict: member.Alive, Report: &member.Report{
			Settings: member.Settings{Timeout: weir.DefaultTimeout, DrainTimeout: weir.DefaultDrainTimeout},
			Topics:   []member.TopicReport{{Topic: "t", Timeouts: c.timeouts}},
		}}}
		c.given.Broker, c.given.Group, c.given.Topics = memory.New(), "g", []string{"t"}
		var findings ops.Findings
		checkTimeouts(&findings, effectiveConfig(peers, c.given), peers)
		if got := Text(findings); len(findings) != 1 || !strings.Contains(got, want) {
			t.Errorf("want %q, got\n%s", want, got)
		}
	}
}
