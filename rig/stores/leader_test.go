package stores_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

func drillCommand(t *testing.T, wantCode int, args ...string) *drill.Report {
	p := harness.Weir(t, append([]string{"drill", "--lease", storeURL, "--ttl", ttl().String(), "--json", "--timeline", filepath.Join(t.TempDir(), "drill.html")}, args...)...)
	testkit.WaitUpTo(t, 10*time.Minute, "the drill", p.Exited)
	testkit.Equal(t, "exit code", p.Wait(t), wantCode)
	var report drill.Report
	testkit.Must(t, json.Unmarshal([]byte(p.Await(t, `(?m)^(\{.*)$`)), &report))
	return &report
}

// Where the lease is in a database on a server, so is the fence.
func leaderFaults(t *testing.T) *drill.Report {
	if scheme != "postgres" && scheme != "mysql" {
		return drillCommand(t, 0, "--faults", "leader")
	}
	url := harness.NewDatabase(t)
	journal, err := drill.NewSQLJournal(t.Context(), harness.OpenSQL(t, url), "journal", true)
	testkit.Must(t, err)
	report, err := drill.Run(t.Context(), drill.Config{
		Faults: drill.LeaderFaults(), Log: func(string) {},
		Lease: &drill.LeaseConfig{URL: url, TTL: ttl(), Candidate: []string{harness.Binary(), "drill-candidate"}, Journal: journal},
	})
	testkit.Must(t, err)
	return report
}

func testLeaderFaults(t *testing.T) {
	report := leaderFaults(t)
	promise := report.Promise("one-leader")
	testkit.Equal(t, promise.Evidence, promise.Verdict, drill.Held)
	// Consul waits twice the TTL, and ZooKeeper until its next tick.
	imposed := map[string]time.Duration{"consul": ttl(), "zk": 2 * time.Second}[scheme]
	for _, f := range report.Faults {
		t.Logf("%s: %.2f s", f.Name, f.Recovery.Seconds())
		limit := ttl() + 2*time.Second + imposed
		if f.Name == "leader-resign" {
			limit = time.Second
		}
		if os.Getenv("RIG_FULL") != "" && f.Recovery > limit {
			t.Errorf("%s took longer than %v", f.Name, limit)
		}
	}
	if os.Getenv("RIG_FULL") != "" {
		testNoFence(t)
	}
}

func testNoFence(t *testing.T) {
	promise := drillCommand(t, 1, "--faults", "leader-freeze", "--no-fence").Promise("one-leader")
	testkit.Equal(t, "verdict", promise.Verdict, drill.Broken)
	testkit.Contains(t, promise.Evidence, "split brain")
}
