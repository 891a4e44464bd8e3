package drill

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/weir/weir/internal/child"
	"github.com/weir/weir/internal/pause"
	"github.com/weir/weir/internal/proxy"
)

// The members' settings are the defaults, except for these, which keep the drill short.
const (
	bufferBytes = 1_000_000
	attempts    = 3
	backoff     = 50 * time.Millisecond
	timeout     = 2 * time.Second
	slowTime    = timeout / 2
)

// A member is a process that is started again whenever it ends.
type member struct {
	name string
	args []string
	env  []string
	link *proxy.Proxy

	mu      sync.Mutex
	process *os.Process
	starts  int
	log     []byte // the end of it
	admin   string
	held    bool // it is not started again for now
}

// newMember passes a URL in the environment, where other users cannot read its password.
func newMember(name, urlVariable string, args []string) (*member, error) {
	link, via, err := proxy.StartRelay()
	if err != nil {
		return nil, err
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WEIR_") })
	return &member{name: name, link: link, args: args, env: append(env, urlVariable, "WEIR_VIA="+via)}, nil
}

func (d *drill) newConsumer(name string) (*member, error) {
	return newMember(name, "WEIR_BROKER="+d.URL, slices.Concat(d.Member, []string{
		"--topic", d.topic, "--group", d.topic, "--dead-letter", d.deadLetters(), "--key", "json:key",
		"--http", d.service.url + name, "--admin", "127.0.0.1:0", "--buffer", fmt.Sprint(bufferBytes, "B"),
		"--attempts", strconv.Itoa(attempts), "--backoff", backoff.String(), "--timeout", timeout.String(),
	}))
}

// supervise returns an error if the member fails by itself.
func (m *member) supervise(ctx context.Context) error {
	defer m.link.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for ; ctx.Err() == nil; pause.For(ctx, 100*time.Millisecond) {
		cmd := exec.CommandContext(ctx, m.args[0], m.args[1:]...)
		cmd.Env, cmd.Stderr = m.env, m
		child.Isolate(cmd)
		m.mu.Lock()
		if m.held {
			m.mu.Unlock()
			continue
		}
		err := cmd.Start()
		m.process, m.log, m.starts = cmd.Process, nil, m.starts+1
		m.mu.Unlock()
		if err == nil {
			err = cmd.Wait()
		}

		m.mu.Lock()
		log := m.log
		m.process, m.admin = nil, ""
		m.mu.Unlock()
		if killed := cmd.ProcessState != nil && !cmd.ProcessState.Exited(); err != nil && !killed && ctx.Err() == nil {
			return fmt.Errorf("member %s failed: %w\n%s", m.name, err, bytes.TrimSpace(log))
		}
	}
	return nil
}

var adminLine = regexp.MustCompile(`admin pages" address=(\S+)\n`)

// Write takes the process's log.
func (m *member) Write(p []byte) (int, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.log = append(m.log, p...)
	if m.admin == "" {
		if match := adminLine.FindSubmatch(m.log); match != nil {
			m.admin = string(match[1])
		}
	}
	m.log = m.log[max(0, len(m.log)-2000):]
	return len(p), nil
}

// signal returns how often the member has been started.
func (m *member) signal(sig syscall.Signal) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process != nil {
		_ = m.process.Signal(sig) // it may have just ended
	}
	return m.starts
}

func (m *member) startCount() int { return m.signal(0) }

func (m *member) hold(held bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held = held
}

// page returns an admin page, or "" unless it answers 200.
func (m *member) page(path string) string {
	m.mu.Lock()
	address := m.admin
	m.mu.Unlock()
	if address == "" {
		return ""
	}
	client := http.Client{Timeout: timeout}
	resp, err := client.Get("http://" + address + path)
	if err != nil {
		return ""
	}
	defer func() { _ = resp.Body.Close() }()
	if body, err := io.ReadAll(resp.Body); err == nil && resp.StatusCode == http.StatusOK {
		return string(body)
	}
	return ""
}

var bufferedLine = regexp.MustCompile(`(?m)^weir_buffered_bytes\S* (\S+)$`)

func (m *member) bufferedBytes() (total int) {
	for _, match := range bufferedLine.FindAllStringSubmatch(m.page("/metrics"), -1) {
		n, _ := strconv.ParseFloat(match[1], 64)
		total += int(n)
	}
	return total
}

func (d *drill) member(name string) *member {
	return d.members[slices.IndexFunc(d.members, func(m *member) bool { return m.name == name })]
}

func (d *drill) kill(name string) { d.member(name).signal(syscall.SIGKILL) }

func (d *drill) awaitMembers(ctx context.Context) error {
	return await(ctx, "every member to be ready", func() bool {
		return !slices.ContainsFunc(d.members, func(m *member) bool { return m.page("/readyz") == "" })
	})
}
