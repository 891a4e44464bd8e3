package handler_test

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/handler"
	"github.com/weir/weir/internal/verify/testkit"
)

// newFIFO makes a named pipe. A process that has it open for writing is seen to end when reading ends.
func newFIFO(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "pipe")
	testkit.Must(t, syscall.Mkfifo(path, 0o600))
	return path
}

// awaitWriters opens a FIFO, calls fn once something is written, and returns what follows until all writers have ended.
func awaitWriters(t *testing.T, path string, fn func()) string {
	file, err := os.Open(path)
	testkit.Must(t, err)
	defer func() { _ = file.Close() }()
	_, err = file.Read(make([]byte, 1))
	testkit.Must(t, err)
	fn()
	_ = file.SetReadDeadline(time.Now().Add(10 * time.Second)) // On macOS a FIFO has none, and the writer's own end bounds the wait.
	rest, err := io.ReadAll(file)
	testkit.Must(t, err)
	return string(rest)
}

func TestACommandsChildrenDieWithTheConsumer(t *testing.T) {
	const variable = "HANDLER_TEST_FIFO"
	if path := os.Getenv(variable); path != "" {
		// The body comes only after weir has tied the command to itself.
		h, _ := shell(t, `read body; (trap '' HUP IO TERM; printf x; sleep 20; echo survived) >"$0" & wait`, path)
		testkit.Must(t, h.Handle(t.Context(), &weir.Message{}))
		return
	}
	path := newFIFO(t)
	consumer := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	consumer.Env = append(os.Environ(), variable+"="+path)
	testkit.Must(t, consumer.Start())
	defer func() { _ = consumer.Wait() }()
	testkit.Equal(t, "the child's output", awaitWriters(t, path, func() { testkit.Must(t, consumer.Process.Kill()) }), "")
}

func TestOnlyACommandThatSucceedsMayLeaveAChildRunning(t *testing.T) {
	for code, want := range map[int]string{0: "survived\n", 1: "", 75: ""} {
		path, release := newFIFO(t), filepath.Join(t.TempDir(), "release")
		script := fmt.Sprintf(`exec >"$0" 2>&1; printf x; (until [ -e "$1" ]; do sleep 0.01; done; echo survived) & exit %d`, code)
		h, err := handler.NewCommand(handler.CommandConfig{Args: []string{"sh", "-c", script, path, release}})
		testkit.Must(t, err)
		result := make(chan error, 1)
		go func() { result <- h.Handle(t.Context(), &weir.Message{}) }()
		testkit.Equal(t, fmt.Sprint("after exit ", code), awaitWriters(t, path, func() {
			<-result
			testkit.Must(t, os.WriteFile(release, nil, 0o600))
		}), want)
	}
}
