package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/verify/testkit"
)

// shellWorker prints each line under the name in $1, and answers done. For a message with the word wait, it first waits for the file $2.
const shellWorker = `
echo "$1 starts as $$."
while read -r line; do
	printf '%s\n' "$1 got $line"
	case $line in
	*'"wait"'*) until [ -e "$2" ]; do sleep 0.01; done ;;
	*'"fork"'*) sleep 600 & echo "child $!."; wait ;;
	esac
	seq=${line#*'"weirseq":'}
	echo "{\"seq\":${seq%%,*},\"outcome\":\"done\"}" >&3
done
echo "$1 exits"`

func runArgs(topic []string, more ...string) []string {
	return append(append([]string{"run"}, topic...), more...)
}

func awaitMetric(t *testing.T, p leader, series string) {
	url := "http://" + p.await(t, `admin pages" address=(\S+)`) + "/metrics"
	testkit.Wait(t, series, func() bool {
		resp, err := http.Get(url)
		testkit.Must(t, err)
		page, err := io.ReadAll(resp.Body)
		testkit.Must(t, err, resp.Body.Close())
		return strings.Contains(string(page), series+"\n")
	})
}

func TestWrongWorkerFlags(t *testing.T) {
	const good = "run --broker kafka://localhost:1 --topic t --group g "
	for args, want := range map[string]string{
		"--workers 2":            "give one handler",
		"--workers 0 -- true":    "at least 1",
		"--workers 5000 -- true": "use 1 to 1024",
		"--workers 2 --worker-concurrency 999999 -- true":      "use 1 to 500000",
		"--workers 2 --http http://h":                          "needs a command",
		"--workers 2 -- ./nowhere":                             "cannot run the handler",
		"--workers 2 --on-exit 2=done -- true":                 "without --workers",
		"--workers 2 --worker-max-memory 500 -- true":          "with a unit",
		"--worker-concurrency 2 -- true":                       "need --workers",
		"--canary-command ./nowhere -- true":                   "--canary-command: cannot run",
		"--canary-command true --canary-http http://h -- true": "give one canary",
		"--canary-command true --http http://h --batch 2":      "need --http or --workers",
	} {
		code, out := call(ended(), "", good+args)
		testkit.Equal(t, args, code, exitUsage)
		testkit.Contains(t, out, want)
	}
}

func TestAKilledRunTakesItsWorkersAndTheirChildrenWithIt(t *testing.T) {
	t.Parallel()
	p := startProcess(t, nil, runArgs(withTopic(t, `"fork"`), "--workers", "1", "--", "sh", "-c", shellWorker, "sh", "w")...)
	worker, child := p.await(t, `starts as (\d+)\.`), p.await(t, `child (\d+)\.`)
	testkit.Must(t, p.Process.Kill())
	testkit.Wait(t, "both to end", func() bool { return !isRunning(worker) && !isRunning(child) })
}

// Ctrl-C signals the terminal's whole foreground group, and a terminal that closes sends SIGHUP.
func TestAStopFromTheTerminalLetsWorkersFinish(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(master *os.File) error{
		"Ctrl-C": func(master *os.File) error { _, err := master.WriteString("\x03"); return err },
		"closed": (*os.File).Close,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			master, terminal := openTerminal(t)
			gate, topic := filepath.Join(t.TempDir(), "gate"), withTopic(t, `"wait"`)
			// env undoes a nohup around the tests.
			args := runArgs(topic, "--workers", "2", "--", "sh", "-c", shellWorker, "sh", "w", gate)
			p := leader{exec.Command("env", append([]string{"--default-signal=HUP", os.Args[0]}, args...)...), testkit.NewLog(t)}
			p.Stdin, p.Stdout, p.Stderr, p.WaitDelay = terminal, p.out, p.out, time.Second
			p.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
			testkit.Must(t, p.Start())
			t.Cleanup(func() { _ = p.Process.Kill() })
			p.await(t, `w got .*"wait"`)
			testkit.Must(t, stop(master))
			p.await(t, "stopping")
			testkit.Must(t, os.WriteFile(gate, nil, 0o600))
			testkit.Equal(t, "the exit code", p.code(), 0)
			testkit.Equal(t, "the attempts", p.out.Count("w got"), 1)
			testkit.Equal(t, "a worker has failed", p.out.Has("a worker"), false)
			testkit.Contains(t, p.out.String(), "w exits")
		})
	}
}

func TestSIGHUPReplacesWorkersUnlessTheNewVersionIsBroken(t *testing.T) {
	t.Parallel()
	script := writeFile(t, shellWorker)
	p := startProcess(t, &syscall.SysProcAttr{Setsid: true}, runArgs(withTopic(t, "1"), "--admin", "127.0.0.1:0", "--workers", "2", "--", "sh", script, "w")...)
	deploy := func(text string) {
		testkit.Must(t, os.Rename(writeFile(t, text), script), p.Process.Signal(syscall.SIGHUP))
	}
	p.await(t, "w got")
	awaitMetric(t, p, `weir_workers_ready{group="g",handler="stable"} 2`)

	deploy("exit 1")
	awaitMetric(t, p, `weir_worker_failed_reloads_total{group="g",handler="stable"} 1`)
	awaitMetric(t, p, `weir_workers_ready{group="g",handler="stable"} 2`)
	testkit.Equal(t, "an old worker has ended", p.out.Has("w exits"), false)

	deploy("set new" + shellWorker)
	awaitMetric(t, p, `weir_worker_restarts_total{cause="reload",group="g",handler="stable"} 2`)
	testkit.Equal(t, "the new workers", p.out.Count("new starts"), 2)
	testkit.Equal(t, "the attempts", p.out.Count(" got "), 1)
}

func TestWorkersGetTokensBatchesAndTheCanarysShare(t *testing.T) {
	t.Parallel()
	var lines strings.Builder
	for i := range 40 {
		fmt.Fprintf(&lines, "{\"k\":%d}\n", i)
	}
	script := writeFile(t, shellWorker)
	p := startProcess(t, nil, runArgs(withTopic(t, lines.String()), "--admin", "127.0.0.1:0", "--key", "json:k", "--workers", "1", "--batch", "10",
		"--lease", "sqlite://"+filepath.Join(t.TempDir(), "weir.db"), "--canary-percent", "50", "--canary-command", "sh "+script+" new", "--", "sh", script, "old")...)
	awaitMetric(t, p, `weir_attempts_total{group="g",outcome="done",topic="t"} 40`)
	awaitMetric(t, p, `weir_workers_ready{group="g",handler="canary"} 1`)
	p.await(t, `old got \[\{.*"weirtoken":"1"`)
	p.await(t, `new got \[\{.*"weirtoken":"1"`)
}

func TestRoutesHaveWorkersOfTheirOwn(t *testing.T) {
	t.Parallel()
	script := writeFile(t, shellWorker)
	config := writeFile(t, fmt.Sprintf(`
admin: 127.0.0.1:0
worker-max-messages: 1
routes:
  - {name: small, when: body.n < 10, workers: 2, command: [sh, %[1]s, small]}
  - {name: large, when: body.n < 1000, workers: 1, worker-max-messages: 100, command: [sh, %[1]s, large]}
  - {name: rest, command: [sh, -c, "echo rest got $(cat)"]}
`, script))
	p := startProcess(t, nil, runArgs(withTopic(t, "{\"n\":1}\n{\"n\":100}\n{\"n\":5000}"), "-c", config)...)
	p.await(t, `small got .*"data":\{"n":1\}`)
	p.await(t, `large got .*"data":\{"n":100\}`)
	p.await(t, `rest got \{"n":5000\}`)
	awaitMetric(t, p, `weir_worker_restarts_total{cause="max-messages",group="g",handler="small"} 1`)
	awaitMetric(t, p, `weir_worker_restarts_total{cause="max-messages",group="g",handler="large"} 0`)
	awaitMetric(t, p, `weir_workers_wanted{group="g",handler="small"} 2`)
}

func TestVariablesSetWorkersAndTheConcurrencyFollows(t *testing.T) {
	topic := withTopic(t, "1")
	t.Setenv("WEIR_WORKERS", "3")
	t.Setenv("WEIR_WORKER_CONCURRENCY", "50")
	p := startProcess(t, nil, runArgs(topic, "--admin", "127.0.0.1:0", "--", "sh", "-c", shellWorker, "sh", "w")...)
	awaitMetric(t, p, `weir_workers_ready{group="g",handler="stable"} 3`)
	awaitMetric(t, p, `weir_concurrency_limit{group="g",topic="t"} 150`)
}

func TestAProgramThatCrashesAtItsStartIsAnOutage(t *testing.T) {
	t.Parallel()
	script := writeFile(t, "echo no such module >&2; exit 1")
	p := startProcess(t, nil, runArgs(withTopic(t, strings.Repeat("1\n", 20)), "--admin", "127.0.0.1:0", "--order", "none",
		"--attempts", "1", "--workers", "2", "--", "sh", script, "w")...)
	p.await(t, `msg="outage: .*no such module`)
	testkit.Must(t, os.Rename(writeFile(t, shellWorker), script))
	awaitMetric(t, p, `weir_attempts_total{group="g",outcome="done",topic="t"} 20`)
	testkit.Equal(t, "a dead letter", p.out.Has("dead letter"), false)
}
