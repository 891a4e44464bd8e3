package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/weir/weir/internal/verify/testkit"
)

// withTopic returns the flags for a topic that has these lines.
func withTopic(t *testing.T, lines string) []string {
	url, _ := startBroker(t)
	code, out := call(t.Context(), lines, "publish --create --topic t --broker "+url)
	testkit.Equal(t, out, code, 0)
	return []string{"--broker", url, "--topic", "t", "--group", "g"}
}

func startProcess(t *testing.T, attr *syscall.SysProcAttr, args ...string) leader {
	p := leader{exec.Command(os.Args[0], args...), testkit.NewLog(t)}
	p.Stdout, p.Stderr, p.SysProcAttr, p.WaitDelay = p.out, p.out, attr, time.Second
	err := p.Start()
	if err != nil && attr != nil {
		testkit.Lacks(t, "a PID namespace: "+err.Error())
	}
	testkit.Must(t, err)
	t.Cleanup(func() {
		_ = p.Process.Kill()
		_ = p.Wait()
	})
	return p
}

func TestAKilledRunTakesItsCommandsChildrenWithIt(t *testing.T) {
	t.Parallel()
	args := append(append([]string{"run"}, withTopic(t, "1")...), "--", "sh", "-c", `read body; sleep 30 & echo "child $!."; wait`)
	p := startProcess(t, nil, args...)
	child := p.await(t, `child (\d+)\.`)
	testkit.Must(t, p.Process.Kill())
	testkit.WaitUpTo(t, 20*time.Second, "the child to end", func() bool { return !isRunning(child) })
}

func TestProcess1ReapsOrphansAndLosesNoExitCode(t *testing.T) {
	t.Parallel()
	const script = `read code; true & setsid sleep 0.05 >/dev/null 2>&1 & echo handled; exit $code`
	args := append(append([]string{"run"}, withTopic(t, strings.Repeat("0\n", 39)+"65")...), "--order", "none", "--", "sh", "-c", script)
	p := startProcess(t, &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}, args...)
	testkit.Wait(t, "the messages", func() bool { return p.out.Count("handled\n") >= 40 && p.out.Has("dead letter stored") })
	testkit.WaitUpTo(t, 20*time.Second, "no child to be left", func() bool {
		children, _ := exec.Command("ps", "-o", "pid=", "--ppid", strconv.Itoa(p.Process.Pid)).Output()
		return len(children) == 0
	})
	testkit.Equal(t, "attempts", p.out.Count("handled\n"), 40)
}

// openTerminal returns the two sides of a new terminal.
func openTerminal(t *testing.T) (master, terminal *os.File) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	testkit.Must(t, err, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	testkit.Must(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	testkit.Must(t, err)
	t.Cleanup(func() {
		testkit.Must(t, terminal.Close())
		_ = master.Close() // The test may have closed it.
	})
	return master, terminal
}

// newTerminal returns a terminal, and what it shows.
func newTerminal(t *testing.T) (*os.File, *testkit.Buffer) {
	master, terminal := openTerminal(t)
	screen := testkit.NewLog(t)
	go func() { _, _ = io.Copy(screen, master) }()
	return terminal, screen
}

func TestTheTokenIsShownOnlyOnATerminal(t *testing.T) {
	t.Parallel()
	group := strings.Join(withTopic(t, "1"), " ")
	const own = "a-token-of-my-own"
	link := regexp.MustCompile(`(http://127[^\s"?]*)(\S*?)"?\s`)
	for _, command := range []string{"run " + group + " --admin 127.0.0.1:0 %s -- true", "dashboard " + group + " --listen 127.0.0.1:0 %s"} {
		for _, c := range []struct {
			onTerminal bool
			token      string
			want       int
		}{{true, "", http.StatusOK}, {false, "", http.StatusUnauthorized}, {true, own, http.StatusOK}, {false, own, http.StatusOK}} {
			shown := testkit.NewLog(t)
			var out io.Writer = shown
			if c.onTerminal {
				out, shown = newTerminal(t)
			}
			flag := ""
			if c.token != "" {
				flag = "--admin-token " + c.token
			}
			ctx, stop := context.WithCancel(t.Context())
			code := make(chan int, 1)
			go func() { code <- execute(ctx, strings.Fields(fmt.Sprintf(command, flag)), nil, out, out) }()
			testkit.Wait(t, "the link, with the group at work", func() bool {
				return link.MatchString(shown.String()) && (strings.HasPrefix(command, "dashboard") || shown.Has("msg=ready"))
			})

			what := fmt.Sprintf("%.9s %+v: ", command, c)
			found := link.FindStringSubmatch(shown.String())
			testkit.Equal(t, what+"a token is shown", shown.Has("token="), c.onTerminal && c.token == "")
			testkit.Equal(t, what+"the user's token is shown", shown.Has(own), false)
			testkit.Equal(t, what+"the flag is named", shown.Has("--admin-token"), c.want != http.StatusOK)
			if c.token != "" {
				found[2] = "?token=" + c.token
			}
			for path, want := range map[string]int{found[2]: c.want, "metrics": http.StatusOK} {
				resp, err := http.Get(found[1] + path)
				testkit.Must(t, err)
				testkit.Must(t, resp.Body.Close())
				testkit.Equal(t, what+"the status", resp.StatusCode, want)
			}
			stop()
			testkit.Equal(t, what+"the exit code", <-code, 0)
		}
	}
}

func TestAProgramsChildrenDieWhenWeirAndItsGuardAreKilledTogether(t *testing.T) {
	l := startLeader(t, newLeaseURL(t), stubborn)
	child := l.await(t, `child (\d+)\n`)
	l.await(t, "the program runs")
	text, err := exec.Command("ps", "-o", "pid=", "--ppid", strconv.Itoa(l.Process.Pid)).Output()
	testkit.Must(t, err)
	guard, err := strconv.Atoi(strings.TrimSpace(string(text)))
	testkit.Must(t, err)

	// weir is frozen first, so that it cannot act on the guard's end.
	testkit.Must(t, l.Process.Signal(syscall.SIGSTOP))
	testkit.Wait(t, "weir to freeze", func() bool { return strings.HasPrefix(stateOf(strconv.Itoa(l.Process.Pid)), "T") })
	testkit.Must(t, syscall.Kill(guard, syscall.SIGKILL), l.Process.Kill())
	testkit.WaitUpTo(t, 20*time.Second, "the child to end", func() bool { return !isRunning(child) })
}
