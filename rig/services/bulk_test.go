package services_test

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

// TestTheBulkExampleWritesItsTable follows docs/guides/bulk.md.
func TestTheBulkExampleWritesItsTable(t *testing.T) {
	t.Parallel()
	changes, err := os.ReadFile(harness.Root("examples", "changes.jsonl"))
	testkit.Must(t, err)
	topic := scenario.NewTopic(t, 3)
	harness.Publish(t, []string{string(changes)}, "--topic", topic.Name, "--key", "json:sku")
	database := filepath.Join(t.TempDir(), "stock.db")
	service := harness.Start(t, exec.Command("python3", harness.Root("examples", "python", "bulk.py"), "0", database))

	weir := harness.Weir(t, "run", "--topic", topic.Name, "--group", topic.Name, "--admin", "127.0.0.1:0",
		"--http", service.Await(t, `listening on (\S+)`), "--batch", "500", "--batch-wait", "200ms", "--batch-per-key", "50", "--concurrency", "1")
	testkit.Wait(t, "seven results", func() bool { return weir.Metric(t, "weir_attempts_total") == 7 })
	weir.Stop(t)

	testkit.Equal(t, "dead letters", weir.Log.Count("dead letter stored"), 1)
	const query = `import sqlite3, sys; print(sqlite3.connect(sys.argv[1]).execute("SELECT * FROM stock ORDER BY sku").fetchall())`
	testkit.Equal(t, "the table", strings.TrimSpace(harness.Run(t, "", "python3", "-c", query, database)), "[('bolt', 80), ('nut', 35)]")
}

func TestTheBulkExampleDeletesTheRowOfATombstone(t *testing.T) {
	t.Parallel()
	database := filepath.Join(t.TempDir(), "stock.db")
	service := harness.Start(t, exec.Command("python3", harness.Root("examples", "python", "bulk.py"), "0", database))
	const batch = `[
		{"weirkey":"nut","data":{"op":"upsert","sku":"nut","quantity":1}},
		{"weirkey":"{%22sku%22:%22bolt%22}","data":{"op":"upsert","sku":"bolt","quantity":1}},
		{"weirkey":"washer","data":{"op":"upsert","sku":"washer","quantity":1}},
		{"weirkey":"nut","weirtombstone":true},
		{"weirkey":"{%22sku%22:%22bolt%22}","weirtombstone":true}]`
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, service.Await(t, `listening on (\S+)`), strings.NewReader(batch))
	testkit.Must(t, err)
	reply, err := http.DefaultClient.Do(request)
	testkit.Must(t, err)
	testkit.Must(t, reply.Body.Close())
	const query = `import sqlite3, sys; print(sqlite3.connect(sys.argv[1]).execute("SELECT sku FROM stock").fetchall())`
	testkit.Equal(t, "the table", strings.TrimSpace(harness.Run(t, "", "python3", "-c", query, database)), "[('washer',)]")
}
