//go:build unix

package child

import (
	"io"
	"os/exec"
	"testing"

	"github.com/weir/weir/internal/verify/testkit"
)

// Closing the pipe is what the end of this process would do.
func TestShellTetherKillsTheGroupUnlessUntied(t *testing.T) {
	for untied, want := range map[bool]string{false: "", true: "alive\n"} {
		tether, err := newShellTether()
		testkit.Must(t, err)
		cmd := exec.CommandContext(t.Context(), "sh", "-c", "(read line; echo alive); exit")
		Isolate(cmd)
		stdin, inErr := cmd.StdinPipe()
		stdout, outErr := cmd.StdoutPipe()
		testkit.Must(t, inErr, outErr, cmd.Start())
		tether.tie(cmd.Process.Pid)

		if untied {
			tether.untie()
		} else {
			testkit.Must(t, tether.pipe.Close(), Wait(tether.shell))
		}
		testkit.Must(t, stdin.Close())
		out, err := io.ReadAll(stdout)
		testkit.Must(t, err)
		testkit.Equal(t, "the output of the command's child", string(out), want)
		testkit.Equal(t, "the command succeeded", cmd.Wait() == nil, untied)
	}
}
