package weirtest

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/weir/weir"
	"github.com/weir/weir/broker/memory"
	"github.com/weir/weir/internal/base/pause"
	"github.com/weir/weir/internal/engine/batches"
)

// A Result is what became of the messages.
type Result struct {
	// Attempts are in the order in which they ended; one for each message of a batch.
	Attempts []Attempt

	// Done and DeadLetters are in the order in which they were finished.
	Done        []weir.Message
	DeadLetters []weir.DeadLetter

	// Filtered are those that Config.Filter has dropped, as it saw them, in the order given.
	Filtered []weir.Message

	// Unfinished are the others: still postponed, held, or behind one that is. They may be parked.
	Unfinished []weir.Message

	// Parked are the keys that are parked at the end, by topic and key.
	Parked []ParkedKey
}

// A ParkedKey is a key whose messages wait in the broker. Its Wait is by the fake clock.
type ParkedKey = memory.ParkedKey

// An Attempt is one call of the handler for one message.
type Attempt struct {
	Index   int // among the messages that Run was given
	Message weir.Message
	Outcome weir.Outcome
	Err     error

	// At is the time since the first attempt, by the fake clock.
	At time.Duration
}

// Outcomes returns the outcomes of the message with this index, in order.
func (r Result) Outcomes(index int) (outcomes []weir.Outcome) {
	for _, a := range r.Attempts {
		if a.Index == index {
			outcomes = append(outcomes, a.Outcome)
		}
	}
	return outcomes
}

// A place names a message at the broker.
type place struct {
	topic  string
	offset int64
}

// A recorder builds a Result while the Consumer runs.
type recorder struct {
	msgs     []weir.Message // as the broker has them
	index    map[place]int
	progress chan struct{}

	mu       sync.Mutex
	result   Result
	began    time.Time
	finished map[int]bool
}

func newRecorder(b *memory.Broker, given []weir.Message) *recorder {
	r := &recorder{index: map[place]int{}, finished: map[int]bool{}, progress: make(chan struct{}, 1)}
	logs := map[string][]weir.Message{}
	for i, m := range given {
		if logs[m.Topic] == nil {
			logs[m.Topic] = b.Messages(m.Topic)
		}
		stored := logs[m.Topic][0]
		logs[m.Topic] = logs[m.Topic][1:]
		r.msgs = append(r.msgs, stored)
		r.index[place{m.Topic, stored.Offset}] = i
	}
	return r
}

// watch wraps cfg's handlers, its Filter and its OnDeadLetter, so that each call is recorded.
func (r *recorder) watch(cfg *weir.Config) {
	eachHandler(cfg, func(next weir.Handler) weir.Handler {
		return func(ctx context.Context, m *weir.Message) error {
			before := m.Clone()
			err := next(ctx, m)
			r.attempted(before, err)
			return err
		}
	}, func(next weir.BatchHandler) weir.BatchHandler {
		return func(ctx context.Context, batch []*weir.Message) error {
			before := make([]weir.Message, len(batch))
			for i, m := range batch {
				before[i] = m.Clone()
			}
			given := slices.Clone(batch)
			sequences := batches.Sequences(ctx, batch)
			err := next(ctx, batch)
			singles, whole := batches.Split[weir.BatchError](ctx, err, given, batch)
			failed := make([]bool, len(batch))
			for i, m := range before {
				if whole != nil {
					r.attempted(m, whole)
				} else if !failed[sequences[i]] { // otherwise it is repeated, and this was no attempt
					r.attempted(m, singles[i])
					failed[sequences[i]] = singles[i] != nil
				}
			}
			return err
		}
	})
	if filter := cfg.Filter; filter != nil {
		cfg.Filter = func(m *weir.Message) (bool, error) {
			keep, err := filter(m)
			if !keep && err == nil {
				r.filtered(m)
			}
			return keep, err
		}
	}
	next := cfg.OnDeadLetter
	cfg.OnDeadLetter = func(ctx context.Context, d weir.DeadLetter) {
		kept := d
		kept.Message = new(d.Message.Clone())
		defer func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.result.DeadLetters = append(r.result.DeadLetters, kept)
			r.finish(kept.Message)
		}()
		if next != nil {
			next(ctx, d)
		}
	}
}

// attempted records one attempt at m.
func (r *recorder) attempted(m weir.Message, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.began.IsZero() {
		r.began = time.Now()
	}
	i := r.index[place{m.Topic, m.Offset}]
	r.result.Attempts = append(r.result.Attempts, Attempt{i, m, weir.OutcomeOf(err), err, time.Since(r.began)})
	if err == nil && !r.finished[i] {
		r.result.Done = append(r.result.Done, m)
		r.finish(&m)
	}
}

// filtered records that the filter has dropped m, which it may see more than once.
func (r *recorder) filtered(m *weir.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.finished[r.index[place{m.Topic, m.Offset}]] {
		r.result.Filtered = append(r.result.Filtered, m.Clone())
		r.finish(m)
	}
}

// finish records that m is done, filtered or a dead letter. It needs the lock.
func (r *recorder) finish(m *weir.Message) {
	r.finished[r.index[place{m.Topic, m.Offset}]] = true
	pause.Nudge(r.progress)
}

// await returns when all messages are finished, or none has been for a time. Before it gives up, it waits once
// for the parked keys whose attempts are due later than that. It returns the keys that are parked in the end.
func (r *recorder) await(patience time.Duration, readParked func() ([]ParkedKey, error)) ([]ParkedKey, error) {
	for waiting := len(r.msgs) > 0; waiting; waiting = !r.isFinished() {
		if r.awaitProgress(patience) {
			continue
		}
		parked, err := readParked()
		var wait time.Duration
		for _, k := range parked {
			wait = max(wait, k.Wait)
		}
		if err != nil || wait == 0 {
			return parked, err
		}
		if !r.awaitProgress(wait + attemptGrace) {
			return readParked()
		}
	}
	return nil, nil
}

// attemptGrace is the time that a parked key's attempt gets after it is due.
const attemptGrace = time.Minute

// awaitProgress waits until a message is finished, and returns false if none is within limit.
func (r *recorder) awaitProgress(limit time.Duration) bool {
	select {
	case <-r.progress:
		// The fake clock moves only once all is at rest, and so after any repeat that a batch has caused.
		time.Sleep(time.Nanosecond)
		return true
	case <-time.After(limit):
		return false
	}
}

func (r *recorder) isFinished() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.finished) == len(r.msgs)
}

// snapshot returns what has become of the messages so far.
func (r *recorder) snapshot() Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	result := Result{Attempts: slices.Clone(r.result.Attempts), Done: slices.Clone(r.result.Done), DeadLetters: slices.Clone(r.result.DeadLetters)}
	result.Filtered = slices.SortedFunc(slices.Values(r.result.Filtered), func(a, b weir.Message) int {
		return r.index[place{a.Topic, a.Offset}] - r.index[place{b.Topic, b.Offset}]
	})
	for i, m := range r.msgs {
		if !r.finished[i] {
			result.Unfinished = append(result.Unfinished, m)
		}
	}
	return result
}
