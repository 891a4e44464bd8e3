package kafka_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestPattern(t *testing.T) { scenario.Pattern(t, harness.Scaled(500, 20)) }

// TestTenantsExample runs docs/guides/tenants.md.
func TestTenantsExample(t *testing.T) {
	t.Parallel()
	t.Cleanup(func() {
		remove(t, "tenant-")
		remove(t, "billing.weir.")
	})
	publish := func(tenant string) {
		lines, err := os.ReadFile(harness.Root("examples", "tenants", tenant+".jsonl"))
		testkit.Must(t, err)
		harness.Run(t, string(lines), harness.Binary(), "publish", "--topic", "tenant-"+tenant, "--create", "--key", "json:invoice")
	}
	publish("acme")
	run := exec.Command(harness.Binary(), "run", "-c", "examples/tenants/weir.yaml")
	run.Dir = harness.Root()
	member := harness.Start(t, run)
	member.Await(t, "acme inv-1 paid")
	publish("globex")
	member.Await(t, "globex inv-1 paid")
	member.Await(t, "dead letter stored")
	letters := harness.Run(t, "", harness.Binary(), "dlq", "export", "-c", harness.Root("examples", "tenants", "weir.yaml"))
	testkit.Contains(t, letters, "tenant-globex", "inv-2")
	member.Stop(t)
}
