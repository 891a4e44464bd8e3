package handler

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/child"
	"github.com/weir/weir/lease"
)

const (
	envPrefix = "WEIR_MESSAGE_"

	// pipeGrace is how long to wait for a pipe that the command has left open in
	// a background process.
	pipeGrace = 500 * time.Millisecond

	// maxShortEnvironment is what a message's variables are shortened to. Linux takes
	// no more than 128 KB in one, and macOS 1 MB in all.
	maxShortEnvironment = 100 << 10
)

// CommandConfig describes a command handler.
type CommandConfig struct {
	// Args are the program and its arguments. No shell reads them.
	Args []string

	// Stdout and Stderr get the command's output, from several commands at once.
	// Nil discards it.
	Stdout, Stderr io.Writer

	// ContentType is for messages that name none. Default DefaultContentType.
	ContentType string

	// Outcomes change what the exit codes mean. An end by a signal is always a failure.
	Outcomes []Rule

	// Logger hears of headers that are left out. Default slog.Default().
	Logger *slog.Logger
}

// Command runs a program for each message, with the body on standard input.
type Command struct {
	cfg       CommandConfig
	env       []string
	outcomes  rules
	omissions *omissionLog
	startErr  atomic.Pointer[error] // why the command could not be started the last time, or nil
}

// NewCommand checks that the program can be run.
func NewCommand(cfg CommandConfig) (*Command, error) {
	if err := checkProgram(cfg.Args); err != nil {
		return nil, err
	}
	outcomes, err := exitCodes.with(cfg.Outcomes)
	if err != nil {
		return nil, err
	}
	cfg.ContentType = cmp.Or(cfg.ContentType, DefaultContentType)
	return &Command{cfg: cfg, env: inheritedEnv(), outcomes: outcomes, omissions: newOmissionLog(cfg.Logger)}, nil
}

// checkProgram returns an error unless args begin with a program that can be run.
func checkProgram(args []string) error {
	if len(args) == 0 {
		return errors.New("the handler's command is empty")
	}
	if _, err := exec.LookPath(args[0]); err != nil {
		return fmt.Errorf("cannot run the handler: %w; give a program on the PATH or the path of an executable file, "+
			"and each argument apart from it", err)
	}
	return nil
}

// inheritedEnv returns this process's environment, without the variables that describe a message.
func inheritedEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, envPrefix) })
}

// Handle is a weir.Handler. It kills the command's process group when ctx ends, when the command
// ends with the message not done, and when this process ends before the command.
func (c *Command) Handle(ctx context.Context, m *weir.Message) error {
	runtime.LockOSThread() // as child.StartGroup asks
	defer runtime.UnlockOSThread()
	stderr := tail{also: cmp.Or(c.cfg.Stderr, io.Discard)}
	cmd := c.newCmd(ctx, view{Message: m}, &stderr)
	group, err := child.StartGroup(cmd)
	if errors.Is(err, syscall.E2BIG) {
		short := shorten(m, func(v view) bool {
			return len(strings.Join(variablesOf(ctx, v, c.cfg.ContentType), " ")) <= maxShortEnvironment
		})
		cmd = c.newCmd(ctx, short, &stderr)
		group, err = child.StartGroup(cmd)
		if err == nil {
			c.omissions.report(short, "they do not fit in a command's environment")
		}
	}
	if err != nil {
		return c.notStarted(err)
	}
	defer group.Release()
	c.startErr.Store(nil)
	err = group.Wait()
	if cmd.ProcessState == nil { // waiting itself has failed
		group.Kill()
		return err
	}

	outcome := c.outcomes.outcomeOf(cmd.ProcessState.ExitCode())
	if outcome == weir.OutcomeDone {
		return nil
	}
	group.Kill() // or a child would run beside the retry
	// Without a token the code is the program's own, since no fence can have refused it.
	if code := cmd.ProcessState.ExitCode(); code == lease.ExitFenced && tokenOf(ctx) != "" && !c.outcomes.names(code) {
		outcome = OutcomeFenced
	}
	if outcome == weir.OutcomeFailed && ctx.Err() != nil {
		return fmt.Errorf("the command was killed: %w", ctx.Err())
	}
	return askFor(outcome, explainWith(cmd.ProcessState.String(), stderr.last, endOf(stderr.last)), 0)
}

// newCmd returns the command for one message, not yet started.
func (c *Command) newCmd(ctx context.Context, v view, stderr io.Writer) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.cfg.Args[0], c.cfg.Args[1:]...)
	cmd.Env = slices.Concat(c.env, variablesOf(ctx, v, c.cfg.ContentType))
	cmd.WaitDelay = pipeGrace
	cmd.Stdin = bytes.NewReader(v.Value)
	cmd.Stdout = c.cfg.Stdout
	cmd.Stderr = stderr
	return cmd
}

// notStarted returns the outcome of a command that could not be started.
func (c *Command) notStarted(err error) error {
	err = explainStart(err)
	c.startErr.Store(&err)
	return postpone(err, 0)
}

// explainStart words the error of a program that the system would not start.
func explainStart(err error) error {
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, syscall.ENOEXEC) {
		err = fmt.Errorf("%w; a script needs a #! line that names an interpreter which exists, and ends in LF, not CRLF", err)
	}
	return fmt.Errorf("cannot start the handler: %w", err)
}

// Check returns an error while the command cannot be started.
func (c *Command) Check(context.Context) error {
	if err := c.startErr.Load(); err != nil {
		return *err
	}
	return nil
}

// variablesOf returns what a message adds to the environment.
func variablesOf(ctx context.Context, v view, defaultType string) []string {
	m := v.Message
	env := make([]string, 0, usualFields+len(m.Headers)+len(m.Properties))
	add := func(name, value string) {
		name = strings.Map(func(r rune) rune {
			if r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
				return r
			}
			return '_'
		}, strings.ToUpper(name))
		env = append(env, envPrefix+name+"="+escape(value, plainInVariable))
	}
	add("ID", m.ID)
	add("Time", timeOf(m))
	own := attributesOf(m)
	for name, value := range own {
		add("Ce-"+name, value)
	}
	body := contentOf(m, own, defaultType)
	add("Content-Type", body.mediaType)
	if body.coding != "" {
		add("Content-Encoding", body.coding) // a property of that name takes its place
	}
	for _, name := range traceHeaders {
		if value, ok := m.Header(name); ok {
			add(name, string(value))
		}
	}
	eachMetadata(ctx, m, add)
	if headers := fragileHeaders(v); headers != "" {
		env = append(env, envPrefix+"HEADERS="+headers)
	}
	if v.omitted != "" {
		env = append(env, envPrefix+"OMITTED="+v.omitted)
	}
	if token := tokenOf(ctx); token != "" {
		env = append(env, "WEIR_TOKEN="+token) // as under weir lead
	}
	return env
}

// A tail passes output on, and keeps its end.
type tail struct {
	also io.Writer
	last []byte
}

func (t *tail) Write(p []byte) (int, error) {
	_, _ = t.also.Write(p) // a broken log must not fail the command
	t.last = appendToEnd(t.last, p)
	return len(p), nil
}

// appendToEnd adds p to the end of some output, and keeps only as much as is searched for an error.
func appendToEnd(end, p []byte) []byte {
	end = append(end, p[max(0, len(p)-maxSearched):]...)
	return end[max(0, len(end)-maxSearched):]
}
