package handler

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/child"
)

// A cause says why a worker takes no more messages.
type cause string

const (
	causeCrash       cause = "crash"
	causeFailedStart cause = "failed-start"
	causeBadReply    cause = "bad-reply"
	causeTimeout     cause = "timeout"
	causeCancelled   cause = "cancelled"
	causeMaxMessages cause = "max-messages"
	causeMaxMemory   cause = "max-memory"
	causeReload      cause = "reload"

	// causeUnwanted is that of a worker which nothing replaces: the pool closes, or a reload has turned it down.
	causeUnwanted cause = "unwanted"
)

var restartCauses = []cause{causeCrash, causeFailedStart, causeBadReply, causeTimeout, causeCancelled, causeMaxMessages, causeMaxMemory, causeReload}

const (
	// exitAfterClose is how long a worker that has closed file descriptor 3 gets to exit by itself, and so to show why.
	exitAfterClose = time.Second

	maxProbation = 5 * time.Second
)

var errClosedReplies = errors.New("the worker has closed file descriptor 3, which is for its replies; " + seeWorkerDocs)

// A worker is one process group. It starts, is ready, retires, which means that it gets no more calls, and ends.
type worker struct {
	pool    *Workers
	group   *child.Group
	input   *child.Input
	stderr  recentOutput
	sending sync.Mutex // is held from writing a call's line until the call has its position
	born    time.Time
	retired chan struct{}
	ended   chan struct{} // is closed once the group is dead and each call has its outcome

	// The pool's lock guards the rest. Nothing changes once ended is closed.
	calls              map[int64]*call
	lastSeq            int64
	messages           int
	firstCallAt        time.Time
	replies, successes int
	wasReady           bool
	hasHadLine         bool
	cause              cause // is set when it retires
	fault              error // why it has died or is being stopped; nil if it may finish its calls
	dismissed          bool  // its input has ended
	terminated         bool  // it has had SIGTERM
	dead               bool
}

// spawn starts a worker's process. The worker is not ready yet.
func (p *Workers) spawn() (*worker, error) {
	w := &worker{pool: p, born: time.Now(), calls: map[int64]*call{}, retired: make(chan struct{}), ended: make(chan struct{})}
	spawned := make(chan error, 1)
	p.running.Go(func() {
		if err := w.run(func() { spawned <- nil }); err != nil {
			spawned <- explainStart(err)
		}
	})
	return w, <-spawned
}

// run starts the process, calls onStart, and returns when the worker has ended. Its error is that of a start that failed.
func (w *worker) run(onStart func()) (err error) {
	runtime.LockOSThread() // as child.StartGroup asks
	defer runtime.UnlockOSThread()
	replies, workersEnd, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = replies.Close() }()
	w.stderr.all = cmp.Or(w.pool.cfg.Stderr, io.Discard)
	cmd, err := w.startProcess(workersEnd, &w.stderr)
	if err != nil {
		return err
	}
	onStart()

	var reading sync.WaitGroup
	reading.Go(func() { w.onRepliesEnd(w.readReplies(replies)) })
	_ = w.group.Wait() // cmd.ProcessState tells more
	w.onExit()
	// Only a process that has left the group can keep the pipe open now.
	_ = replies.SetReadDeadline(time.Now().Add(pipeGrace))
	reading.Wait()
	w.group.Release()
	// An error is shown by one line. Without a stack trace any of these may have the cause, so they are joined.
	output := w.stderr.last()
	lastWords := bytes.Join(bytes.Fields(endOf(output)), []byte(" "))
	w.end(explainWith(cmd.ProcessState.String(), output, lastWords))
	w.logEnd()
	return nil
}

// startProcess starts the program with replies as its file descriptor 3, and closes that file here.
func (w *worker) startProcess(replies *os.File, stderr io.Writer) (cmd *exec.Cmd, err error) {
	defer func() { _ = replies.Close() }()
	if w.input, err = child.NewInput(); err != nil {
		return nil, err
	}
	// A program has started when it has read this space. JSON allows it before the first event, so the program need not know of it.
	w.input.Write([]byte(" "))

	cfg := &w.pool.cfg
	cmd = exec.CommandContext(context.Background(), cfg.Args[0], cfg.Args[1:]...)
	cmd.Env = w.pool.env
	cmd.Stdin = w.input.File()
	cmd.Stdout = cfg.Stdout
	cmd.Stderr = stderr
	cmd.ExtraFiles = []*os.File{replies}
	cmd.WaitDelay = pipeGrace
	if w.group, err = child.StartGroup(cmd); err != nil {
		w.input.Finish()
	}
	return cmd, err
}

// onRepliesEnd ends a worker that can give no more replies. badReply is the reason, or nil if the pipe has ended.
func (w *worker) onRepliesEnd(badReply error) {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	if badReply != nil {
		w.fail(causeBadReply, badReply)
		w.kill()
		return
	}
	if w.dismissed {
		return
	}
	w.retire(causeCrash)
	w.after(exitAfterClose, func() {
		w.fail(causeCrash, errClosedReplies)
		w.kill()
	})
}

// onExit kills what the worker's first process has left behind, since that would run beside the retry of its messages.
func (w *worker) onExit() {
	w.pool.mu.Lock()
	defer w.pool.mu.Unlock()
	w.kill()
	w.dead = true
	w.retire(causeCrash)
}

// end gives outcomes to the calls of a worker that is dead. exit says how its process has ended.
func (w *worker) end(exit error) {
	w.sending.Lock()
	read := w.input.Finish()
	w.sending.Unlock()

	p := w.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case w.cause == causeCrash && !w.wasReady:
		w.fail(causeFailedStart, fmt.Errorf("the worker ended while it was starting: %w; a worker must go on reading its standard input, and keep file descriptor 3 open; %s", exit, seeWorkerDocs))
	case w.cause == causeCrash || len(w.calls) > 0:
		w.fail(causeCrash, fmt.Errorf("the worker died: %w", exit))
	}
	if w.cause == causeCrash && w.replies == 0 && len(w.calls) > 0 {
		// The program may die soon after each start, with or without a message. If the next
		// workers get none for longer than this one had its first, that shows, and no message is blamed.
		p.probation = min(2*time.Since(w.firstCallAt)+p.patience.minBackoff, maxProbation)
	}
	for _, c := range w.calls {
		c.finish(w.outcomeOfUnanswered(c, c.position < read))
	}
	if w.cause != causeUnwanted {
		p.restarts[string(w.cause)]++
	}
	close(w.ended)
}

// outcomeOfUnanswered returns the outcome of a call whose worker has ended. It needs the pool's lock.
func (w *worker) outcomeOfUnanswered(c *call, wasRead bool) error {
	switch {
	case !wasRead:
		return postpone(fmt.Errorf("the worker never read the message: %w", w.fault), 0)
	case c.blame != nil:
		return c.blame
	case w.cause == causeTimeout || w.cause == causeCancelled:
		return w.bystanderOutcome()
	case w.cause == causeBadReply && !w.pool.replied:
		return postpone(w.fault, 0) // The program does not speak the protocol, which is no fault of a message.
	default:
		return weir.Crashed(w.fault)
	}
}

// bystanderOutcome returns the outcome of a call whose worker was stopped because of another.
func (w *worker) bystanderOutcome() error {
	return postpone(fmt.Errorf("its worker was stopped because of another message: %s", w.cause), 0)
}

// logEnd tells why a worker has ended.
func (w *worker) logEnd() {
	log := w.pool.cfg.Logger.With("pid", w.group.ID(), "cause", string(w.cause), "messages", w.messages, "age", time.Since(w.born).Round(time.Millisecond))
	switch {
	case w.cause == causeTimeout || w.cause == causeCancelled:
		log.Warn("a worker was stopped", "error", w.fault)
	case w.fault != nil:
		log.Error("a worker has failed", "error", w.fault)
	case w.terminated && w.wasReady:
		log.Warn("a worker did not exit at the end of its input, and was stopped")
	case w.cause == causeMaxMemory:
		log.Info("a worker has passed its limit on memory, and is replaced")
	default:
		log.Debug("a worker has ended")
	}
}

// The methods below need the pool's lock.

// retire gives the worker no more calls, and ends its input once it has answered those that it has.
func (w *worker) retire(why cause) {
	if w.cause != "" {
		return
	}
	w.cause = why
	w.pool.ready = slices.DeleteFunc(w.pool.ready, func(other *worker) bool { return other == w })
	close(w.retired)
	w.dismissIfDone()
}

// fail retires a worker that cannot finish its calls. The first fault is kept, and takes the place of a harmless cause.
func (w *worker) fail(why cause, fault error) {
	w.retire(why)
	if w.fault == nil {
		w.cause = why
		w.fault = fault
	}
}

// dismissIfDone ends the input of a retired worker that has no calls, which asks it to exit. Doing so earlier
// would have a worker that runs several messages at once exit in the middle of them.
func (w *worker) dismissIfDone() {
	if w.cause == "" || len(w.calls) > 0 || w.dismissed {
		return
	}
	w.dismissed = true
	if w.hasHadLine || w.dead {
		w.input.Close()
	} else {
		// It would take the space that it has read for a last line, and fail to parse that.
		w.group.Terminate()
		w.after(exitAfterClose, w.input.Close)
	}
	w.after(w.pool.patience.exit, w.terminate)
}

// terminate sends SIGTERM and ends the input, and kills the worker if that does not help.
func (w *worker) terminate() {
	if w.dead || w.terminated {
		return
	}
	w.terminated = true
	w.dismissed = true
	w.group.Terminate()
	w.input.Close()
	w.after(w.pool.patience.exit, w.kill)
}

func (w *worker) kill() {
	if !w.dead {
		w.group.Kill()
	}
}

// after calls act under the pool's lock after a time, unless the worker is dead by then.
func (w *worker) after(d time.Duration, act func()) {
	time.AfterFunc(d, func() {
		w.pool.mu.Lock()
		defer w.pool.mu.Unlock()
		if !w.dead {
			act()
		}
	})
}
