package scenario

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/weir/weir/broker/drivers"
	"github.com/weir/weir/internal/member"
	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// FleetDrill runs the drill's scenarios of a fleet. At full size they run one at a
// time, and their figures must meet the targets too.
func FleetDrill(t *testing.T) {
	full := harness.Scaled(1, 0) == 1
	for _, name := range append(drill.ScenariosOn(harness.Traits()), drill.Scale) {
		if !drivers.TakesDialer(harness.URL()) && slices.Contains(drill.NeedRelay, name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			// The jitter's busy member would starve the others.
			if !full && name != "jitter" {
				t.Parallel()
			}
			p := harness.Weir(t, "drill", "--faults", name, "--json", "--timeline", filepath.Join(t.TempDir(), "drill.html"),
				"--rounds", strconv.Itoa(harness.Scaled(drill.DefaultRounds, 1)), "--soak", strconv.Itoa(harness.Scaled(300, 10))+"s", "--crowd", strconv.Itoa(harness.Scaled(drill.DefaultCrowd, 20)))
			testkit.WaitUpTo(t, 20*time.Minute, "the drill", p.Exited)
			var report drill.Report
			testkit.Must(t, json.Unmarshal([]byte(p.Await(t, `(?m)^(\{.*)$`)), &report))
			promise := report.Promise(name)
			if t.Log(promise.Evidence); promise.Verdict != drill.Held && (full || promise.Verdict != drill.Missed) {
				t.Errorf("%s is %s", name, promise.Verdict)
			}
		})
	}
}

// Steering runs the commands that list and steer members.
func (g Target) Steering(t *testing.T) {
	topic, _ := g.fill(t, 10, 1)
	weir := func(code int, args ...string) *harness.Process {
		t.Helper()
		p := harness.Weir(t, append(args, "--group", topic)...)
		testkit.Equal(t, strings.Join(args, " "), p.Wait(t), code)
		return p
	}
	weir(1, "pause").Await(t, "check the name")

	service := harness.Serve(t, ok)
	running := g.Run(t, topic, "--http", service.URL, "--canary-http", service.URL, "--env", "prod", "--service", "billing", "--app-version", "1.2\x1b[2J")
	id := running.Await(t, `member=(prod-billing-[0-9a-f]{12})\b`)
	becomes := func(metric string, want int) {
		t.Helper()
		testkit.Wait(t, metric, func() bool { return running.Metric(t, metric) == want })
	}
	becomes("weir_group_members_wanted", 1)
	weir(0, "members").Await(t, id+` +alive .* 1\.2\\x1b\[2J`)

	weir(0, "pause").Await(t, "confirmed by 1 member")
	becomes("weir_paused", 1)
	weir(0, "resume")
	weir(1, "drain", "--member", id[:len(id)-1]).Await(t, "did you mean .?"+id)
	weir(0, "drain", "--member", id)
	becomes("weir_claims", 0)
	weir(0, "resume", "--member", id)
	weir(0, "set", "--weight", "2", "--concurrency", "7")
	becomes("weir_weight", 2)
	becomes("weir_concurrency_limit", 7)
	weir(0, "set", "--concurrency", "default")
	becomes("weir_concurrency_limit", 64)
	weir(0, "canary", "--percent", "12%")
	becomes("weir_canary_percent", 12)

	running.Stop(t)
	var list struct{ Members []member.Peer }
	testkit.Must(t, json.Unmarshal([]byte(weir(0, "members", "--json").Await(t, `(?m)^(\{.*)$`)), &list))
	testkit.Equal(t, "it has left", len(list.Members) == 1 && list.Members[0].ID == id && list.Members[0].Verdict == member.Left, true)
}
