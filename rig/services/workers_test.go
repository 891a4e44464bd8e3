package services_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

func TestTheExampleWorkersRun(t *testing.T) {
	t.Parallel()
	orders, err := os.ReadFile(harness.Root("examples", "orders.jsonl"))
	testkit.Must(t, err)
	// The large one passes the size of a pipe and asyncio's default limit. Node may take U+2028 for a line break.
	large := fmt.Sprintf(`{"order_id":"L-1","status":"größer","amount":1,"note":"%s"}`, strings.Repeat("✓\u2028", 100_000))
	topic := scenario.NewTopic(t, 3)
	harness.Publish(t, []string{string(orders), large, `{"order_id":"N-1"}`}, "--topic", topic.Name, "--key", "json:order_id")

	for script, program := range map[string]string{"worker.py": "python3", "async_worker.py": "python3", "worker.mjs": "node"} {
		t.Run(script, func(t *testing.T) {
			t.Parallel()
			weir := harness.Weir(t, "run", "--topic", topic.Name, "--group", testkit.Name(), "--workers", "1", "--worker-concurrency", "10",
				"--", program, harness.Root("examples", "workers", script))
			weir.Await(t, `(?s)A-1 created.*A-1 paid.*A-1 shipped`)
			weir.Await(t, `L-1 größer`)
			weir.Await(t, `dead letter stored.*reason=permanent.*negative amount`)
			if program == "python3" {
				weir.Await(t, `handler failed.*key=N-1 attempt=2.*KeyError`)
			}
			weir.Stop(t)
			testkit.Equal(t, "a worker has failed, or needed a signal", weir.Log.Has(`msg="a worker has failed`) || weir.Log.Has("did not exit"), false)
		})
	}
}

// TestTheTasksExampleRunsItsJobs follows docs/guides/from-celery.md.
func TestTheTasksExampleRunsItsJobs(t *testing.T) {
	t.Parallel()
	topic := testkit.Name()
	enqueue := exec.Command("python3", harness.Root("examples", "tasks", "enqueue.py"), topic)
	enqueue.Env = append(os.Environ(), "PATH="+filepath.Dir(harness.Binary())+":"+os.Getenv("PATH"))
	testkit.Equal(t, "the exit code of enqueue.py", harness.Start(t, enqueue).Wait(t), 0)
	harness.Publish(t, []string{`{"task":"build_report","args":[600],"key":"slow"}`}, "--topic", topic, "--key", "json:key")

	weir := harness.Weir(t, "run", "--topic", topic, "--group", topic, "--key", "json:key", "--timeout", "4s", "--drain-timeout", "1s", "--backoff", "1m",
		"--workers", "2", "--", "python3", harness.Root("examples", "tasks", "tasks.py"))
	for _, line := range []string{
		"mailed welcome to ada@example.com", "mailed receipt to ada@example.com", "built the report", "mailed reminder to ada@example.com",
		"dead letter stored.*nobody is no address", "handler failed.*key=slow attempt=1.*timed out after 4s",
	} {
		weir.Await(t, line)
	}
	weir.Stop(t)
	testkit.Equal(t, "the reports that have cleaned up", weir.Log.Count("cleaned up"), 2)
	testkit.Contains(t, harness.Run(t, "", harness.Binary(), "dlq", "list", "--topic", topic, "--group", topic), "nobody is no address")
}
