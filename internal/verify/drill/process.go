package drill

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/weir/weir/internal/base/child"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/verify/proxy"
)

// The members' settings are the defaults, except for these, which keep the drill short.
const (
	bufferBytes = 1_000_000
	attempts    = 3
	backoff     = 50 * time.Millisecond
	timeout     = 2 * time.Second
	slowTime    = timeout / 2
)

// A process is a process that is started again whenever it ends.
type process struct {
	name string
	args []string
	env  []string
	link *proxy.Proxy

	mu        sync.Mutex
	process   *os.Process
	starts    int
	log       []byte // the end of it
	admin     string
	service   string
	startedAt time.Time
	sightings map[sighting]int
	held      bool // it is not started again for now
}

// newMember passes a URL in the environment, where other users cannot read its password.
func newMember(name, urlVariable string, args []string) (*process, error) {
	link, via, err := proxy.StartRelay()
	if err != nil {
		return nil, err
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WEIR_") })
	return &process{name: name, link: link, sightings: map[sighting]int{}, args: args, env: append(env, urlVariable, RelayVariable+"="+via)}, nil
}

func (d *drill) newConsumer(name string) (*process, error) {
	m, err := newMember(name, "WEIR_BROKER="+d.URL, slices.Concat(d.Member, d.flagsOf(name)))
	if err == nil && name == d.set.busyCPU {
		m.env = append(m.env, busyCPUVariable+"=1")
	}
	return m, err
}

// supervise returns an error if the member fails by itself.
func (m *process) supervise(ctx context.Context) error {
	defer m.link.Close()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for ; ctx.Err() == nil; pause.For(ctx, 100*time.Millisecond) {
		cmd := exec.CommandContext(ctx, m.args[0], m.args[1:]...)
		cmd.Stderr = m
		child.Isolate(cmd)
		m.mu.Lock()
		if m.held {
			m.mu.Unlock()
			continue
		}
		cmd.Env = append(slices.Clone(m.env), "WEIR_SERVICE="+cmp.Or(m.service, fmt.Sprint("drill-", m.name, m.starts)))
		err := cmd.Start()
		m.process, m.log, m.starts, m.startedAt = cmd.Process, nil, m.starts+1, time.Now()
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

// signal returns how often the member has been started.
func (m *process) signal(sig syscall.Signal) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process != nil {
		_ = m.process.Signal(sig) // it may have just ended
	}
	return m.starts
}

func (m *process) startCount() int { return m.signal(0) }

func (m *process) hold(held bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.held = held
}

func (m *process) stopped() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.process == nil
}

func (m *process) age() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	return time.Since(m.startedAt)
}

// keepService makes its next starts count as restarts. Otherwise each is of a new service.
func (m *process) keepService() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.service = "drill-" + m.name
}

func (d *drill) member(name string) *process {
	return d.members[slices.IndexFunc(d.members, func(m *process) bool { return m.name == name })]
}

func (d *drill) kill(name string) { d.member(name).signal(syscall.SIGKILL) }

func (d *drill) awaitMembers(ctx context.Context) error {
	return await(ctx, "every member to be ready", func() bool {
		return !slices.ContainsFunc(d.members, func(m *process) bool { return m.page("/readyz") == "" })
	})
}
