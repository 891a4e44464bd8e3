package pulsar_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/apache/pulsar-client-go/pulsar"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
	"github.com/weir/weir/rig/scenario"
)

const clientModule = "github.com/apache/pulsar-client-go"

// buildWithClient builds weir on a copy of the client that logs a discarded entry in the given words.
func buildWithClient(t *testing.T, words string) string {
	dir := t.TempDir()
	client := filepath.Join(dir, "client")
	modfile := filepath.Join(dir, "go.mod")
	program := filepath.Join(dir, "weir")
	source := strings.TrimSpace(harness.Run(t, "", "go", "list", "-m", "-f", "{{.Dir}}", clientModule))
	testkit.Must(t, os.CopyFS(client, os.DirFS(source)))
	file := filepath.Join(client, "pulsar", "consumer_partition.go")
	code, err := os.ReadFile(file)
	testkit.Must(t, err, os.WriteFile(file, bytes.ReplaceAll(code, []byte("Discarding corrupted message"), []byte(words)), 0o600))
	harness.Run(t, "", "cp", harness.Root("go.mod"), harness.Root("go.sum"), dir)
	harness.Run(t, "", "go", "mod", "edit", "-replace", clientModule+"="+client, modfile)
	harness.Run(t, "", "go", "build", "-C", harness.Root(), "-modfile", modfile, "-o", program, "./cmd/weir")
	return program
}

func TestAnotherClientIsCheckedBeforeItConsumes(t *testing.T) {
	if harness.Scaled(1, 0) == 0 {
		t.Skip("builds weir twice, so it needs RIG_FULL=1")
	}
	t.Parallel()
	tp := scenario.NewTopic(t, 0)
	send(tp, batch(&pulsar.ProducerMessage{Key: "a", Payload: []byte{}}))
	start := func(words string) *harness.Process {
		return harness.Start(t, exec.Command(buildWithClient(t, words), "run", "--broker", harness.URL(), "--topic", tp.Name, "--group", tp.Name, "--admin", "127.0.0.1:0", "--", "true"))
	}
	silent := start("Dropping an entry")
	silent.Await(t, "dropped an empty message")
	silent.Stop(t)
	testkit.Equal(t, "lag", lag(tp), 1)

	alike := start("Discarding corrupted message")
	testkit.Wait(t, "the empty message", func() bool { return lag(tp) == 0 })
	testkit.Equal(t, "attempts", alike.Metric(t, "weir_attempts_total"), 1)
}
