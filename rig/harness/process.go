package harness

import (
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

	"github.com/weir/weir/internal/verify/drill"
	"github.com/weir/weir/internal/verify/testkit"
)

// A Process is a program that runs beside a test, until the test ends.
type Process struct {
	Log *testkit.Buffer // both of its outputs

	cmd    *exec.Cmd
	exited chan struct{}
}

// Start starts a program.
func Start(t *testing.T, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{Log: testkit.NewLog(t), cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout = p.Log
	cmd.Stderr = p.Log
	testkit.Must(t, cmd.Start())
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // the state has the result
	}()
	t.Cleanup(p.Kill)
	return p
}

// Weir starts the weir command. It finds the server in WEIR_BROKER.
func Weir(t *testing.T, args ...string) *Process {
	t.Helper()
	return Start(t, exec.Command(binary, args...))
}

// RunThroughRelay starts a member with the flags of "weir run". It reaches its broker through a relay of proxy.StartRelay.
func RunThroughRelay(t *testing.T, via string, flags ...string) *Process {
	t.Helper()
	cmd := exec.Command(binary, append([]string{drill.MemberCommand}, flags...)...)
	cmd.Env = append(os.Environ(), drill.RelayVariable+"="+via)
	return Start(t, cmd)
}

// Publish runs "weir publish" on lines.
func Publish(t *testing.T, lines []string, args ...string) {
	t.Helper()
	Run(t, strings.Join(lines, "\n"), binary, append([]string{"publish"}, args...)...)
}

// Pid is the process's id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal does nothing to a process that has ended.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// Kill sends SIGKILL and waits.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// Wait returns the exit code.
func (p *Process) Wait(t *testing.T) int {
	t.Helper()
	testkit.Wait(t, "the process to end", p.Exited)
	return p.cmd.ProcessState.ExitCode()
}

// Stop sends SIGTERM, and expects an exit code of 0.
func (p *Process) Stop(t *testing.T) {
	t.Helper()
	p.Signal(syscall.SIGTERM)
	testkit.Equal(t, "exit code after SIGTERM", p.Wait(t), 0)
}

// Await waits for a line of the log, and returns the pattern's last group.
func (p *Process) Await(t *testing.T, pattern string) string {
	t.Helper()
	re := regexp.MustCompile(pattern)
	var match []string
	testkit.Wait(t, "the log to show "+pattern, func() bool {
		exited := p.Exited()
		match = re.FindStringSubmatch(p.Log.String())
		if match == nil && exited {
			t.Fatalf("the process ended without showing %s", pattern)
		}
		return match != nil
	})
	return match[len(match)-1]
}

// Admin fetches a page from a weir that runs with "--admin 127.0.0.1:0".
func (p *Process) Admin(t *testing.T, path string) (status int, body string) {
	t.Helper()
	resp, err := http.Get("http://" + p.Await(t, `admin pages" address=(\S+)`) + path)
	testkit.Must(t, err)
	text, err := io.ReadAll(resp.Body)
	testkit.Must(t, err, resp.Body.Close())
	return resp.StatusCode, string(text)
}

// AwaitAdmin waits until a page has this status and text.
func (p *Process) AwaitAdmin(t *testing.T, path string, status int, text string) {
	t.Helper()
	testkit.Wait(t, path+" to show "+text, func() bool {
		got, body := p.Admin(t, path)
		return got == status && strings.Contains(body, text)
	})
}

// PeakMemory is the most bytes that the process has had in memory. It must not have ended.
func (p *Process) PeakMemory() int64 { return p.procNumber("status", "VmHWM:") << 10 }

// BytesRead is how much the process has read, from sockets too. It must not have ended.
func (p *Process) BytesRead() int64 { return p.procNumber("io", "rchar:") }

// procNumber reads a number from one of the process's files in /proc. It is zero once the process has ended.
func (p *Process) procNumber(file, label string) (n int64) {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.Pid(), file))
	if _, line, ok := strings.Cut(string(text), label); ok {
		_, _ = fmt.Sscan(line, &n)
	}
	return n
}

// Metric adds up the series of a metric.
func (p *Process) Metric(t *testing.T, name string) (sum int) {
	t.Helper()
	_, page := p.Admin(t, "/metrics")
	for _, match := range regexp.MustCompile(`(?m)^`+name+`(?:\{.*)? (\S+)$`).FindAllStringSubmatch(page, -1) {
		n, err := strconv.ParseFloat(match[1], 64)
		testkit.Must(t, err)
		sum += int(n)
	}
	return sum
}
