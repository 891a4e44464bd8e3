package handler_test

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/verify/testkit"
)

func TestAsProcess1ACommandLeavesNoZombie(t *testing.T) {
	if os.Getpid() != 1 {
		var out testkit.Buffer
		cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Stdout, cmd.Stderr = &out, &out
		cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
		if err := cmd.Start(); err != nil {
			testkit.Lacks(t, "a PID namespace: "+err.Error())
		}
		if err := cmd.Wait(); err != nil {
			t.Fatal(out.String())
		}
		return
	}

	own := exec.Command("true")
	testkit.Must(t, own.Start())
	for _, code := range []string{"0", "1"} {
		h, out := shell(t, `sleep 0.05 >/dev/null 2>&1 & echo $!; exit $0`, code)
		testkit.Equal(t, "done", h.Handle(t.Context(), &weir.Message{}) == nil, code == "0")
		orphan, err := strconv.Atoi(strings.TrimSpace(out.String()))
		testkit.Must(t, err)
		testkit.WaitUpTo(t, 20*time.Second, "the orphan to be reaped", func() bool { return syscall.Kill(orphan, 0) != nil })
	}
	testkit.Equal(t, "the wait for the program's own child", own.Wait(), nil)
}
