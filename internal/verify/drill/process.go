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

// A process is a member or a candidate: a child process that is started again whenever it ends.
type process struct {
	name string
	args []string
	env  []string
	link *proxy.Proxy // the relay to its broker or store

	mu        sync.Mutex
	running   *os.Process // nil between two starts
	keptDown  bool        // it is not to be started for now
	starts    int
	startedAt time.Time
	service   string // its --service, or "" for a new one at each start
	admin     string // the address of its admin pages, once it has logged that
	logTail   []byte
	logCounts map[logEvent]int
}

// newProcess returns a process that has not been started. urlVariable is NAME=URL.
// The URL goes in the environment, because there other users cannot read its password.
func newProcess(name, urlVariable string, args []string) (*process, error) {
	link, via, err := proxy.StartRelay()
	if err != nil {
		return nil, err
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "WEIR_") })
	env = append(env, urlVariable, RelayVariable+"="+via)
	return &process{name: name, args: args, env: env, link: link, logCounts: map[logEvent]int{}}, nil
}

func (d *drill) newMember(name string) (*process, error) {
	p, err := newProcess(name, "WEIR_BROKER="+d.URL, slices.Concat(d.Member, d.memberFlags(name)))
	if err == nil && name == d.topology.busyCPU {
		p.env = append(p.env, busyCPUVariable+"=1")
	}
	if err == nil && d.topology.leaky {
		p.env = append(p.env, leakVariable+"=1")
	}
	return p, err
}

// supervise starts the process, and starts it again each time it ends, until ctx ends.
// It returns an error if the process fails by itself, and not through a signal.
func (p *process) supervise(ctx context.Context) error {
	defer p.link.Close()
	// On Linux an isolated child is killed when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for ; ctx.Err() == nil; pause.For(ctx, 100*time.Millisecond) {
		cmd := exec.CommandContext(ctx, p.args[0], p.args[1:]...)
		started, err := p.start(cmd)
		if started {
			err = cmd.Wait()
		}
		log := p.markEnded()
		killed := cmd.ProcessState != nil && !cmd.ProcessState.Exited()
		if err != nil && !killed && ctx.Err() == nil {
			return fmt.Errorf("member %s failed: %w\n%s", p.name, err, bytes.TrimSpace(log))
		}
	}
	return nil
}

// start starts cmd, unless the process is kept down.
func (p *process) start(cmd *exec.Cmd) (started bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keptDown {
		return false, nil
	}
	cmd.Stderr = p
	cmd.Env = append(slices.Clone(p.env), "WEIR_SERVICE="+cmp.Or(p.service, fmt.Sprint("drill-", p.name, p.starts)))
	child.Isolate(cmd)
	err = cmd.Start()
	p.running = cmd.Process
	p.starts++
	p.startedAt = time.Now()
	p.logTail = nil
	return err == nil, err
}

// markEnded forgets the process that has ended, and returns the end of its log.
func (p *process) markEnded() []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running = nil
	p.admin = ""
	return p.logTail
}

// signal sends a signal, if the process runs. It returns the number of starts so far, so that the caller can wait for the next.
func (p *process) signal(sig syscall.Signal) (starts int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running != nil {
		_ = p.running.Signal(sig) // It may have just ended.
	}
	return p.starts
}

// takeDown is signal for a process that is not to be started again until bringUp.
func (p *process) takeDown(sig syscall.Signal) (starts int) {
	p.mu.Lock()
	p.keptDown = true
	p.mu.Unlock()
	return p.signal(sig)
}

func (p *process) bringUp() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keptDown = false
}

func (p *process) freeze() { p.signal(syscall.SIGSTOP) }
func (p *process) thaw()   { p.signal(syscall.SIGCONT) }

// reconnect ends the silence of the link. The old connections are closed, so that what they held back never arrives.
func (p *process) reconnect() {
	p.link.Drop()
	p.link.Restore()
}

func (p *process) startCount() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.starts
}

func (p *process) stopped() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.running == nil
}

// uptime returns the time since the latest start.
func (p *process) uptime() time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.startedAt)
}

// keepService gives the next starts one --service, so that weir counts them as restarts of one member.
func (p *process) keepService() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.service = "drill-" + p.name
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

// replace stops a member as a deploy would, and returns once it has started again and all are ready.
func (d *drill) replace(ctx context.Context, m *process) error {
	starts := m.signal(syscall.SIGTERM)
	if err := await(ctx, "member "+m.name+" to stop", func() bool { return m.startCount() > starts }); err != nil {
		return err
	}
	return d.awaitMembers(ctx)
}
