package kafka_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// fetchesByName reports whether the server is too old for a fetch to name its topic by id.
func fetchesByName(t *testing.T) bool {
	const firstByID = 13
	nodes, err := kadm.NewClient(newClient(t)).ApiVersions(t.Context())
	testkit.Must(t, err)
	version, _ := nodes.Sorted()[0].KeyMaxVersion(int16(kmsg.Fetch))
	return version < firstByID || os.Getenv("RIG_KAFKA_PROTOCOL") != ""
}

func TestPattern(t *testing.T) { scenario.Pattern(t, harness.Scaled(500, 20)) }

// TestPatternWithLeastPermissions runs a member and a replay with only what weir setup prints.
func TestPatternWithLeastPermissions(t *testing.T) {
	t.Parallel()
	tp := newTopic(t, 1)
	for _, tenant := range []string{"-open-a", "-closed"} {
		harness.Publish(t, []string{`{"key": "k"}`}, "--topic", tp.name+tenant, "--create", "--key", "json:key")
	}
	member, memberURL := locked.User(t)
	operator, operatorURL := locked.User(t)
	setup := []string{"setup", "--topic-pattern", tp.name + "-open.*", "--group", tp.name}
	harness.Run(t, "", harness.Binary(), setup...)
	locked.Close(t, tp.name)
	var printed struct {
		Brokers []struct {
			GrantMember   [][]string `json:"grant_member"`
			GrantOperator [][]string `json:"grant_operator"`
		}
	}
	text := harness.Run(t, "", harness.Binary(), append(setup, "--print", "--json", "--member-user", member, "--operator-user", operator)...)
	testkit.Must(t, json.Unmarshal([]byte(text), &printed))
	for _, command := range slices.Concat(printed.Brokers[0].GrantMember, printed.Brokers[0].GrantOperator) {
		grant(t, command)
	}
	grant(t, []string{"", "--allow-principal", "User:" + member, "--operation", "Describe", "--topic", tp.name + "-closed"})

	run := harness.Weir(t, "run", "--broker", memberURL, "--topic-pattern", tp.name+"-.*", "--group", tp.name, "--on-exhausted", "hold",
		"--", "sh", "-c", `test -n "$WEIR_MESSAGE_HEADER_WEIR_REPLAYS" || exit 65; echo "replayed on $WEIR_MESSAGE_TOPIC"`)
	run.Await(t, "may not read.*-closed")
	run.Await(t, "keys are parked")
	operate := func(args ...string) *harness.Process {
		p := harness.Weir(t, append(args, "--broker", operatorURL, "--group", tp.name)...)
		p.Wait(t)
		return p
	}
	testkit.Wait(t, "the parked key", func() bool { return operate("keys", "list").Log.Has("held") })
	operate("keys", "dead-letter", "k", "--yes")
	run.Await(t, "dead letter stored")
	operate("dlq", "replay", "--yes").Await(t, "replayed 1")
	run.Await(t, "replayed on "+tp.name+"-open-a")
	run.Stop(t)
	testkit.Equal(t, "a permission is missing", run.Log.Has("a permission is missing"), false)
}

// TestTenantsExample runs docs/guides/tenants.md, with a group and tenants of its own.
func TestTenantsExample(t *testing.T) {
	t.Parallel()
	group := testkit.Name()
	t.Cleanup(func() {
		remove(t, "tenant-"+group)
		remove(t, group)
	})
	publish := func(tenant string) {
		lines, err := os.ReadFile(harness.Root("examples", "tenants", tenant+".jsonl"))
		testkit.Must(t, err)
		harness.Run(t, string(lines), harness.Binary(), "publish", "--topic", "tenant-"+group+"-"+tenant, "--create", "--key", "json:invoice")
	}
	publish("acme")
	flags := []string{"-c", harness.Root("examples", "tenants", "weir.yaml"), "--group", group}
	run := exec.Command(harness.Binary(), append([]string{"run"}, flags...)...)
	run.Dir = harness.Root()
	member := harness.Start(t, run)
	member.Await(t, group+"-acme inv-1 paid")
	publish("globex")
	member.Await(t, group+"-globex inv-1 paid")
	member.Await(t, `dead letter stored" topic=tenant-`+group+"-globex")
	letters := harness.Run(t, "", harness.Binary(), append([]string{"dlq", "export"}, flags...)...)
	testkit.Contains(t, letters, "tenant-"+group+"-globex", "inv-2")
	member.Stop(t)
}
