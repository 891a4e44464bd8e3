package handler_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"
)

// TestMain makes this binary a worker too.
func TestMain(m *testing.M) {
	if len(os.Args) == 3 && os.Args[1] == "worker" {
		runFakeWorker(os.Args[2])
		syscall.Exit(0) // The race detector would wait for a second in os.Exit.
	}
	os.Exit(m.Run())
}

// An order is the body of a message, and tells the fake worker what to do.
type order struct {
	Name  string
	Await string // a file that must exist before it goes on
	Do    string // die, hang, grow, or orphan, which is to die and leave a child
	Reply string // with SEQ for the seq; default done
	Pad   string
}

type workerEvent struct {
	Seq  int64 `json:"weirseq"`
	Data order
}

// runFakeWorker follows the orders in its messages, each on its own goroutine, and prints what it does.
// The words in the file at versionPath change how it behaves, as a new version of a program would.
func runFakeWorker(versionPath string) {
	text, _ := os.ReadFile(versionPath)
	is := func(word string) bool { return strings.Contains(string(text), word) }
	fmt.Printf("starting %d\n", os.Getpid())
	switch {
	case is("no-start"):
		fmt.Fprintln(os.Stderr, "ImportError: no module named billing")
		os.Exit(1)
	case is("slow"):
		awaitFile(versionPath + ".go")
	case is("short-lived"):
		time.AfterFunc(50*time.Millisecond, func() { os.Exit(1) })
	}
	if is("stubborn") {
		signal.Ignore(syscall.SIGTERM)
	}

	replies := os.NewFile(3, "replies")
	for input := bufio.NewReader(os.Stdin); ; {
		line, err := input.ReadBytes('\n')
		if err != nil {
			if is("stubborn") {
				awaitFile(versionPath + ".exit")
			}
			return
		}
		if is("echo") {
			fmt.Printf("line %s", line)
		}
		events := make([]workerEvent, 1)
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("[")) {
			err = json.Unmarshal(line, &events)
		} else {
			err = json.Unmarshal(line, &events[0])
		}
		if err != nil || is("dies-on-all") {
			os.Exit(2)
		}
		e := events[0]
		switch {
		case is("fails-all"):
			e.Data.Reply = `{"seq":SEQ,"outcome":"failed"}`
		case is("short-lived"):
			e.Data.Do = "hang"
		}
		if is("in-turn") {
			e.follow(replies)
		} else {
			go e.follow(replies)
		}
	}
}

var ballast []byte

func (e workerEvent) follow(replies *os.File) {
	o := e.Data
	fmt.Printf("began %s in %d.\n", o.Name, os.Getpid())
	if o.Await != "" {
		awaitFile(o.Await)
	}
	switch o.Do {
	case "orphan":
		child := exec.Command("sleep", "600")
		if child.Start() == nil {
			fmt.Printf("child %d.\n", child.Process.Pid)
		}
		os.Exit(3)
	case "die":
		fmt.Fprintln(os.Stderr, "out of luck")
		os.Exit(3)
	case "hang":
		time.Sleep(time.Hour)
	case "grow":
		ballast = bytes.Repeat([]byte{1}, 200<<20)
	}
	if o.Reply == "" {
		o.Reply = `{"seq":SEQ,"outcome":"done"}`
	}
	_, _ = replies.WriteString(strings.ReplaceAll(o.Reply, "SEQ", fmt.Sprint(e.Seq)) + "\n")
}

func awaitFile(path string) {
	for {
		if _, err := os.Stat(path); err == nil {
			return
		}
		time.Sleep(2 * time.Millisecond)
	}
}
