package handler

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/engine/late"
	"github.com/weir/weir/internal/member"
)

const (
	// cancelPatience is how long a cancelled message may still run. A quick one then costs no restart.
	// It is well below the second that a drain waits for cancelled handlers.
	cancelPatience = 250 * time.Millisecond

	// sameMoment is how close two deadlines must be for the order of their timers to mean nothing.
	sameMoment = 100 * time.Millisecond

	notSent = math.MaxInt64
)

// A call is a message or a batch on its way through a worker.
type call struct {
	batchSize int           // zero for a single message
	timeout   time.Duration // zero for none
	outcome   chan error    // gets one value

	// The pool's lock guards the rest. The first three do not change once the call has a worker.
	worker   *worker
	seq      int64
	deadline time.Time
	turn     chan struct{} // is closed when a call in the queue gets a worker
	position int64         // where its line begins in the worker's input, or notSent
	blame    error         // why its worker was stopped, if that was for this call
}

// call has a worker handle the messages, and returns the outcome.
func (p *Workers) call(ctx context.Context, c *call, msgs []*weir.Message) error {
	p.start()
	c.outcome = make(chan error, 1)
	c.position = notSent
	if deadline, ok := ctx.Deadline(); ok {
		c.timeout = max(time.Until(deadline), time.Nanosecond)
	}
	if err := p.reserve(ctx, c); err != nil {
		return err
	}
	p.send(ctx, c, msgs)
	select {
	case err := <-c.outcome:
		return err
	case <-ctx.Done():
		return p.awaitLate(ctx, c)
	}
}

// reserve gives c a worker. If none has room until ctx ends, it returns an error that postpones the call.
func (p *Workers) reserve(ctx context.Context, c *call) error {
	p.mu.Lock()
	p.queue = append(p.queue, c)
	p.dispatch()
	if c.worker != nil {
		p.mu.Unlock()
		return nil
	}
	c.turn = make(chan struct{})
	p.mu.Unlock()

	select {
	case err := <-c.outcome:
		return err
	case <-c.turn:
		if late.MayStart(ctx) {
			return nil
		}
	case <-ctx.Done():
	}
	p.withdraw(c)
	if p.isStarting() {
		return postpone(fmt.Errorf("%w: its workers are still starting", ErrAway), 0)
	}
	return postpone(fmt.Errorf("no worker was free: %w", late.ErrUnstarted), 0)
}

// isStarting reports whether no worker is ready or at work.
func (p *Workers) isStarting() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.ready) == 0 && p.calls == 0
}

// dispatch gives workers to the calls in the queue while any has room, or postpones them all if none will. It needs the lock.
func (p *Workers) dispatch() {
	if len(p.queue) == 0 {
		return
	}
	if err := p.refusal(); err != nil {
		for _, c := range p.queue {
			c.outcome <- postpone(err, 0)
		}
		p.queue = nil
		return
	}
	// Workers that are being replaced still have calls, so the pool has a limit of its own.
	for len(p.queue) > 0 && p.calls < p.cfg.Count*p.cfg.Concurrency {
		w := p.leastBusy()
		if w == nil {
			return
		}
		c := p.queue[0]
		p.queue[0] = nil
		p.queue = p.queue[1:]
		p.assign(c, w)
	}
}

// leastBusy returns the ready worker with the fewest calls, or nil if none has room. Equals take turns. It needs the lock.
func (p *Workers) leastBusy() (best *worker) {
	for _, w := range p.ready {
		switch {
		case len(w.calls) >= p.cfg.Concurrency:
		case best == nil, len(w.calls) < len(best.calls), len(w.calls) == len(best.calls) && w.lastSeq < best.lastSeq:
			best = w
		}
	}
	return best
}

// assign makes c one of w's calls, and starts its timeout. It needs the lock.
func (p *Workers) assign(c *call, w *worker) {
	now := time.Now()
	p.lastSeq++
	p.calls++
	c.worker = w
	c.seq = p.lastSeq
	if c.timeout > 0 {
		c.deadline = now.Add(c.timeout)
	}
	if int64(c.batchSize) > p.largestBatch.Load() {
		p.largestBatch.Store(int64(c.batchSize))
	}
	if c.turn != nil {
		close(c.turn)
	}

	if len(w.calls) == 0 && w.replies > 0 {
		w.stderr.forget() // It is about earlier messages, and would mislead in the error of a crash.
	}
	if p.lastSeq == 1 {
		time.AfterFunc(p.patience.slowStart, p.warnIfSilent)
	}
	if w.messages == 0 {
		w.firstCallAt = now
	}
	w.calls[c.seq] = c
	w.lastSeq = c.seq
	w.messages += max(1, c.batchSize)
	if p.cfg.MaxMessages > 0 && w.messages >= p.cfg.MaxMessages {
		w.retire(causeMaxMessages)
	}
}

// warnIfSilent tells a newcomer of a missing reply long before the timeout does.
func (p *Workers) warnIfSilent() {
	p.mu.Lock()
	isSilent := !p.replied && p.calls > 0
	p.mu.Unlock()
	if isSilent {
		p.cfg.Logger.Warn("no worker has replied yet; unless its first job is that long, the program does not write its replies to file descriptor 3, or does not flush them; " + seeWorkerDocs)
	}
}

// withdraw takes back a call that has not been sent.
func (p *Workers) withdraw(c *call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c.worker == nil {
		p.queue = slices.DeleteFunc(p.queue, func(other *call) bool { return other == c })
	} else if c.isRunning() {
		c.finish(nil)
	}
}

// isRunning reports whether a call that has a worker still waits for its outcome. It needs the pool's lock.
func (c *call) isRunning() bool { return c.worker.calls[c.seq] == c }

// finish gives a running call its outcome, and its place to the next. It needs the pool's lock.
func (c *call) finish(outcome error) {
	w := c.worker
	delete(w.calls, c.seq)
	w.pool.calls--
	c.outcome <- outcome
	w.dismissIfDone()
	w.pool.dispatch()
}

var lineBuffers = sync.Pool{New: func() any { return new([]byte) }}

// unicodeBreaks are the characters that JSON allows in a string, and at which some readers of lines split.
var unicodeBreaks = [...]struct{ raw, escaped []byte }{
	{[]byte("\u0085"), []byte(`\u0085`)}, {[]byte("\u2028"), []byte(`\u2028`)}, {[]byte("\u2029"), []byte(`\u2029`)},
}

// send writes the line of a call to its worker.
func (p *Workers) send(ctx context.Context, c *call, msgs []*weir.Message) {
	enc := eventEncoder{defaultType: p.cfg.ContentType, envelope: envelope{Seq: c.seq, Token: tokenOf(ctx)}}
	if c.timeout > 0 {
		enc.envelope.Deadline = timeText(c.deadline)
	}
	buffer := lineBuffers.Get().(*[]byte)
	defer lineBuffers.Put(buffer)
	line := (*buffer)[:0]
	if c.batchSize > 0 {
		line = enc.appendBatch(ctx, line, msgs)
	} else {
		line = enc.appendEvent(ctx, line, msgs[0])
	}
	line = append(line, '\n')
	*buffer = line
	for _, b := range unicodeBreaks {
		if bytes.Contains(line, b.raw) {
			line = bytes.ReplaceAll(line, b.raw, b.escaped)
		}
	}

	// The worker's end waits for sending, so it never finds a line that was read and has no position.
	w := c.worker
	w.sending.Lock()
	defer w.sending.Unlock()
	position := w.input.Write(line)
	p.mu.Lock()
	c.position = position
	w.hasHadLine = true
	p.mu.Unlock()
}

// awaitLate returns the outcome of a call whose context has ended. It stops the worker unless a reply comes first.
func (p *Workers) awaitLate(ctx context.Context, c *call) error {
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		// The call's own deadline is later than that of ctx, by the time that it has waited for a worker.
		rest := time.Until(c.deadline)
		deadline, _ := ctx.Deadline()
		extended, cancel := late.Extend(ctx, time.Since(deadline)+max(rest, 0)+2*p.patience.exit)
		defer cancel()
		timer := time.AfterFunc(rest, func() { p.timeOut(c) })
		defer timer.Stop()
		select {
		case err := <-c.outcome:
			return err
		case <-extended.Done():
			ctx = extended
		}
	}
	timer := time.AfterFunc(cancelPatience, func() { p.cancel(c, ctx.Err()) })
	defer timer.Stop()
	return <-c.outcome
}

// timeOut asks the worker of a call that has passed its deadline to stop, and later kills it.
func (p *Workers) timeOut(c *call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	w := c.worker
	if !c.isRunning() || w.fault != nil {
		return
	}
	// A worker that takes its messages in turn is stuck on the first. Those behind it may be due at the same moment.
	culprit := c
	for _, other := range w.calls {
		if other.timeout > 0 && other.deadline.Sub(c.deadline) < sameMoment && other.position < culprit.position {
			culprit = other
		}
	}
	err := errors.New("the worker did not reply in time")
	culprit.blame = taggedError{err, context.DeadlineExceeded}
	if !p.replied {
		err = fmt.Errorf("%w, and %w; it must write a line to file descriptor 3 for each message, and flush it; %s", err, member.ErrNeverReplied, seeWorkerDocs)
		culprit.blame = postpone(err, 0) // The program may not speak the protocol, which is no fault of a message.
	}
	w.fail(causeTimeout, err)
	w.terminate()
}

// cancel kills the worker of a call that must not go on, since its message may soon run elsewhere.
func (p *Workers) cancel(c *call, cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !c.isRunning() {
		return
	}
	if c.blame == nil {
		c.blame = fmt.Errorf("the worker was killed: %w", cause)
	}
	c.worker.fail(causeCancelled, errors.New("a message of the worker was cancelled, by a skip, a lost claim or the end of a drain"))
	c.worker.kill()
}
