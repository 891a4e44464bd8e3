package payments_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/weir/weir/internal/verify/testkit"
	"github.com/weir/weir/rig/harness"
)

// A fault strikes a process that is at work. It returns what ends the fault.
type fault func(*pipeline) (mend func())

func killMember(r role) fault {
	return func(p *pipeline) func() {
		victim := p.active(r)
		p.members[r][victim].Kill()
		p.members[r][victim] = p.start(r)
		return func() {}
	}
}

// freezeMember stops a member together with its workers, as the pause of a virtual machine would.
func freezeMember(r role) fault {
	return func(p *pipeline) func() {
		member := p.members[r][p.active(r)]
		return freeze(append(workersOf(member), member.Pid()))
	}
}

func killWorker(r role) fault {
	return func(p *pipeline) func() {
		_ = syscall.Kill(p.worker(r), syscall.SIGKILL) // weir may have replaced it already
		return func() {}
	}
}

func freezeWorker(r role) fault {
	return func(p *pipeline) func() { return freeze([]int{p.worker(r)}) }
}

// freeze stops processes. It holds on to them, so that the thaw cannot reach another that has got the same id.
func freeze(pids []int) (thaw func()) {
	var frozen []*os.Process
	for _, pid := range pids {
		if process, err := os.FindProcess(pid); err == nil && process.Signal(syscall.SIGSTOP) == nil {
			frozen = append(frozen, process)
		}
	}
	return func() {
		for _, process := range frozen {
			_ = process.Signal(syscall.SIGCONT) // weir kills a worker that stays frozen
		}
	}
}

// active returns the index of a member that has work: partitions, the queue or the relay's lease.
func (p *pipeline) active(r role) (index int) {
	testkit.Wait(p.t, "a member to have the work", func() bool {
		index = slices.IndexFunc(p.members[r], func(member *harness.Process) bool {
			if r == relaying {
				return harness.Number(p.t, p.shopDB, fmt.Sprintf("SELECT 1 FROM weir_leases WHERE ttl_ms > 0 AND holder LIKE '%%:%d'", member.Pid())) == 1
			}
			return member.Metric(p.t, "weir_claims") > 0
		})
		return index >= 0
	})
	return index
}

// worker returns the process id of a worker of a member that has work.
func (p *pipeline) worker(r role) (pid int) {
	member := p.members[r][p.active(r)]
	testkit.Wait(p.t, "a worker", func() bool {
		if workers := workersOf(member); len(workers) > 0 {
			pid = workers[0]
		}
		return pid != 0
	})
	return pid
}

// workersOf returns the children of a member that run one of the example's programs.
func workersOf(member *harness.Process) (pids []int) {
	lists, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/children", member.Pid()))
	for _, list := range lists {
		children, _ := os.ReadFile(list) // its thread may have ended
		for child := range strings.FieldsSeq(string(children)) {
			command, _ := os.ReadFile("/proc/" + child + "/cmdline")
			if pid, err := strconv.Atoi(child); err == nil && (strings.Contains(string(command), "book.py") || strings.Contains(string(command), "file.mjs")) {
				pids = append(pids, pid)
			}
		}
	}
	return pids
}
