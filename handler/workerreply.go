package handler

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/weir/weir"
	"github.com/weir/weir/internal/base/suggest"
)

// These are a worker's words for two kinds of postponement.
const (
	outcomeThrottled = "throttled" // what HTTP says with 429
	outcomeScheduled = "scheduled" // see weir.Scheduled
)

var replyOutcomes = append(slices.Clone(outcomeNames), outcomeThrottled, outcomeScheduled)

// readReplies settles the worker's calls as it answers them, until the pipe ends. It returns an error for a bad reply.
func (w *worker) readReplies(pipe io.Reader) error {
	lines := bufio.NewScanner(pipe)
	lines.Buffer(nil, math.MaxInt) // splitReplies has the limit
	lines.Split(w.pool.splitReplies)
	for lines.Scan() {
		line := bytes.TrimSpace(bytes.TrimPrefix(lines.Bytes(), []byte("\uFEFF")))
		if len(line) == 0 {
			continue
		}
		if err := w.takeReply(string(line)); err != nil {
			return badReply(err, line)
		}
	}
	if err := lines.Err(); errors.Is(err, errBadReply) {
		return err
	}
	return nil
}

// splitReplies is a bufio.SplitFunc for lines of a bounded length. It drops a last line with no end, which a crash has cut off.
func (p *Workers) splitReplies(data []byte, _ bool) (advance int, line []byte, err error) {
	line, _, isWhole := bytes.Cut(data, []byte("\n"))
	if limit := maxReply(int(p.largestBatch.Load())); len(line) > limit {
		return 0, nil, badReply(fmt.Errorf("the reply has more than %d bytes", limit), line)
	}
	if !isWhole {
		return 0, nil, nil
	}
	return len(line) + 1, line, nil
}

var errBadReply = errors.New("the worker gave a bad reply")

func badReply(problem error, line []byte) error {
	return fmt.Errorf(`%w, %.200q: %w; write one line such as {"seq":7,"outcome":"done"} for each message; %s`, errBadReply, line, problem, seeWorkerDocs)
}

// takeReply settles the call that a line answers. If anything is wrong with the line, it settles nothing.
func (w *worker) takeReply(line string) error {
	if !gjson.Valid(line) {
		return errNotJSON
	}
	reply := gjson.Parse(line)
	seq, err := strconv.ParseInt(onlyMember(reply, "seq").String(), 10, 64)
	if err != nil {
		return errors.New(`it needs a "seq", which is the event's "weirseq"`)
	}

	p := w.pool
	p.mu.Lock()
	c := w.calls[seq]
	p.mu.Unlock()
	if c == nil {
		return fmt.Errorf("the worker has no running message with the seq %d", seq)
	}
	v, err := parseReply(reply, c.batchSize)
	if err != nil {
		return err
	}
	if load := reply.Get("load"); load.Exists() {
		p.load.add(load.String())
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if c.isRunning() {
		w.accept(c, v.err)
	}
	return nil
}

// accept gives a call the outcome that its worker has answered. It needs the pool's lock.
func (w *worker) accept(c *call, outcome error) {
	p := w.pool
	p.replied = p.replied || w.fault == nil // A reply that comes only with the worker's end was probably not flushed.
	p.probation = 0
	w.replies++
	singles, isItemized := errors.AsType[weir.BatchError](outcome)
	if outcome == nil || isItemized && len(singles) < c.batchSize {
		w.successes++
		p.successes++
	}
	if outcome != nil && w.fault != nil && w.cause != causeCrash && c.blame == nil {
		outcome = w.bystanderOutcome() // The signal that was meant for another message may be why this one has failed.
	}
	c.finish(outcome)
}

// A verdict is what a worker has said of a message or a batch, as a handler's error.
type verdict struct{ err error }

// parseReply reads the reply to a message, or with a batchSize above zero to a batch.
func parseReply(reply gjson.Result, batchSize int) (verdict, error) {
	if reply.Get("failed").Type == gjson.Null {
		return parseVerdict(reply)
	}
	if batchSize == 0 {
		return verdict{}, errors.New(`"failed" is for a batch; give one message an "outcome"`)
	}
	singles, err := parseFailed(reply, batchSize, parseVerdict)
	if err != nil {
		return verdict{}, err
	}
	if reply.Get("outcome").Type != gjson.Null {
		whole, err := parseVerdict(reply)
		if err != nil || whole.err != nil {
			return whole, err
		}
	}
	return verdict{batchErrorOf(singles, func(v verdict) error { return v.err })}, nil
}

// parseVerdict reads "outcome", "error" and "delay" from a reply, or from an entry of its list.
func parseVerdict(object gjson.Result) (verdict, error) {
	name := outcomeName(onlyMember(object, "outcome").Str)
	if name == string(weir.OutcomeDone) {
		return verdict{}, nil
	}
	if !slices.Contains(replyOutcomes, name) {
		return verdict{}, fmt.Errorf(`it needs one "outcome"; %s`, suggest.Hint(name, replyOutcomes, "use "+strings.Join(replyOutcomes, ", ")))
	}
	delay, err := parseDelay(object.Get("delay"))
	if err != nil {
		return verdict{}, err
	}
	text := object.Get("error").String()
	cause := explain("the worker answered "+name, []byte(text))
	switch {
	case name == outcomeScheduled:
		return verdict{weir.Scheduled(delay)}, nil
	case name == outcomeThrottled:
		return verdict{throttle(cause, delay)}, nil
	case name == string(weir.OutcomePostponed) && text == "":
		return verdict{weir.Postpone(delay)}, nil // with no cause, it is logged as no fault
	default:
		return verdict{askFor(weir.Outcome(name), cause, delay)}, nil
	}
}

// parseDelay reads seconds, or a text such as "1m30s". No delay, or one that is past, is zero.
func parseDelay(value gjson.Result) (time.Duration, error) {
	if value.Type == gjson.Null {
		return 0, nil
	}
	text := value.String()
	if _, err := strconv.ParseFloat(text, 64); err == nil || value.Type == gjson.Number {
		return retryAfter(text), nil
	}
	delay, err := time.ParseDuration(text)
	if err != nil {
		return 0, errors.New(`"delay" takes seconds, or a text such as "1m30s"`)
	}
	return max(0, min(delay, weir.MaxDelay)), nil
}
