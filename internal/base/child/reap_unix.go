//go:build unix

package child

import (
	"errors"
	"os"
	"os/exec"
	"sync"
	"syscall"
)

// Process 1, as in a container, becomes the parent of every orphan. An orphan that ends stays
// a zombie, and keeps its process id, until that parent waits for it.
var isInit = os.Getpid() == 1

// awaited has the ids of the children whose exit status a caller of Wait needs.
var awaited struct {
	starting sync.RWMutex // is held for reading while a child may be missing from ids
	ids      sync.Map
}

// Start is exec.Cmd.Start for a process that may call ReapOrphans. Wait must follow.
func Start(cmd *exec.Cmd) error {
	awaited.starting.RLock()
	defer awaited.starting.RUnlock()
	err := cmd.Start()
	if err == nil {
		awaited.ids.Store(cmd.Process.Pid, cmd)
	}
	return err
}

// Wait is exec.Cmd.Wait for a command that Start has started.
func Wait(cmd *exec.Cmd) error {
	err := cmd.Wait()
	if cmd.Process != nil {
		awaited.ids.CompareAndDelete(cmd.Process.Pid, cmd)
	}
	return err
}

// reapGroup waits for the orphans of a group whose first process has been waited for. It
// touches no other child, so it is safe in a program that starts children of its own.
func reapGroup(group int) {
	if !isInit || syscall.Kill(-group, 0) != nil {
		return
	}
	go func() { // It ends with the last of the group.
		for {
			_, err := syscall.Wait4(-group, nil, 0, nil)
			if err != nil && !errors.Is(err, syscall.EINTR) {
				return
			}
		}
	}()
}
