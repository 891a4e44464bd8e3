package main

import (
	"database/sql"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/sqldb"
	"github.com/weir/weir/store"
)

// stubborn ignores SIGTERM, and has a child that does too.
const stubborn = `trap '' TERM; sleep 600 & echo "token $WEIR_TOKEN child $!"; wait`

type leader struct {
	*exec.Cmd
	out *testkit.Buffer
}

func newLeaseURL(t *testing.T) string {
	t.Parallel()
	return "sqlite://" + filepath.Join(t.TempDir(), "weir.db")
}

func startLeader(t *testing.T, url, script string, flags ...string) leader {
	args := append(append([]string{"lead", "--lease", url, "--name", "job", "--ttl", "4s"}, flags...), "--", "sh", "-c", script)
	l := leader{exec.Command(os.Args[0], args...), testkit.NewLog(t)}
	l.Stdout, l.Stderr, l.WaitDelay = l.out, l.out, time.Minute
	testkit.Must(t, l.Start())
	t.Cleanup(func() {
		_ = l.Process.Kill()
		_ = l.Wait()
	})
	return l
}

func (l leader) await(t *testing.T, pattern string) string {
	t.Helper()
	var match []string
	testkit.Wait(t, pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(l.out.String())
		return match != nil
	})
	return match[len(match)-1]
}

func (l leader) code() int {
	_ = l.Wait()
	return l.ProcessState.ExitCode()
}

func stateOf(pid string) string {
	state, _ := exec.Command("ps", "-o", "stat=", "-p", pid).Output()
	return string(state)
}

func isRunning(pid string) bool {
	state := stateOf(pid)
	return state != "" && !strings.Contains(state, "Z")
}

func TestLeadExitsWithTheProgram(t *testing.T) {
	url := newLeaseURL(t)
	for i, c := range []struct {
		script string
		code   int
	}{{"exit 0", 0}, {"exit 42", 42}, {"kill -9 $$", 137}} {
		l := startLeader(t, url, `sleep 600 & echo "token $WEIR_TOKEN child $!"; `+c.script)
		testkit.Equal(t, "exit code", l.code(), c.code)
		testkit.Equal(t, "what it left behind runs", isRunning(l.await(t, fmt.Sprint("token ", i+1, ` child (\d+)`))), false)
		testkit.Equal(t, "it had to wait for the last one", l.out.Has("standing by"), false)
	}
}

func TestLeadPassesAStopOn(t *testing.T) {
	url := newLeaseURL(t)
	for script, code := range map[string]int{"echo up; exec sleep 600": 0, "trap 'exit 3' TERM; echo up; while :; do sleep 0.1; done": 3, "trap '' TERM; echo up; sleep 600": 137} {
		l := startLeader(t, url, script, "--drain-timeout", map[bool]string{true: "100ms", false: "1m"}[code == 137])
		l.await(t, `up\n`)
		testkit.Must(t, l.Process.Signal(syscall.SIGTERM))
		testkit.Equal(t, script, l.code(), code)
	}
}

func TestProgramEndsBeforeTheNextBegins(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(sig.String(), func(t *testing.T) {
			url := newLeaseURL(t)
			old := startLeader(t, url, stubborn)
			child := old.await(t, `child (\d+)\n`)
			next := startLeader(t, url, "ps -o stat= -p "+child+" | grep -v Z || echo alone")
			next.await(t, "standing by")
			whileLocked(t, url, func() {
				testkit.Must(t, old.Process.Signal(sig))
				testkit.Wait(t, "the signal to take", func() bool { return strings.ContainsAny(stateOf(fmt.Sprint(old.Process.Pid)), "TZ") })
			})
			testkit.Equal(t, "exit code", next.code(), 0)
			next.await(t, "alone")

			if sig == syscall.SIGSTOP {
				testkit.Must(t, old.Process.Signal(syscall.SIGCONT))
				old.await(t, "token 3 child")
			}
		})
	}
}

func TestLeadStopsTheProgramWithoutItsStore(t *testing.T) {
	url := newLeaseURL(t)
	l := startLeader(t, url, stubborn)
	child := l.await(t, `child (\d+)\n`)
	whileLocked(t, url, func() { testkit.Wait(t, "the program to end", func() bool { return !isRunning(child) }) })
	l.await(t, `(?s)not renewed in time.*token 2 child`)
}

// whileLocked keeps every candidate from writing to the store.
func whileLocked(t *testing.T, url string, fn func()) {
	db, err := store.OpenSQL(url)
	testkit.Must(t, err)
	testkit.Must(t, db.Transact(t.Context(), sqldb.Limits{}, func(*sql.Tx, sqldb.Querier) error { fn(); return nil }), db.Pool.Close())
}

func TestLeadTakesSettingsAndKeepsThemFromTheProgram(t *testing.T) {
	l := leader{exec.Command(os.Args[0], "lead"), testkit.NewLog(t)}
	l.Env = append(os.Environ(), "WEIR_LEASE="+newLeaseURL(t), "WEIR_CONFIG="+writeFile(t, "name: job\ncommand: [env]\n"), "WEIR_GROUP=g")
	l.Stdout, l.Stderr = l.out, l.out
	testkit.Must(t, l.Run())
	testkit.Equal(t, "its variables", fmt.Sprint(regexp.MustCompile(`(?m)^WEIR_.*`).FindAllString(l.out.String(), -1)), "[WEIR_GROUP=g WEIR_TOKEN=1]")
}

func TestProgramDoesNotOutliveAKillAtItsStart(t *testing.T) {
	l := startLeader(t, newLeaseURL(t), `sleep 600 & echo "child $!"; kill -9 $(ps -o ppid= -p $PPID); wait`)
	child := l.await(t, `child (\d+)\n`)
	testkit.Wait(t, "the program's child to end", func() bool { return !isRunning(child) })
}

func TestProgramDoesNotOutliveItsGuard(t *testing.T) {
	l := startLeader(t, newLeaseURL(t), `echo "guard $PPID"; `+stubborn)
	child := l.await(t, `child (\d+)\n`)
	l.await(t, "the program runs")
	testkit.Must(t, exec.Command("kill", "-9", l.await(t, `guard (\d+)\n`)).Run())
	testkit.Equal(t, "exit code", l.code(), exitFailure)
	testkit.Equal(t, "the program's child runs", isRunning(child), false)
}
