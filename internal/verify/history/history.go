// Package history judges weir's promises from a record of what a handler saw.
// It knows nothing of weir's insides, so it can judge any consumer.
package history

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// A Message is named by its key and its place among that key's, from 0.
type Message struct {
	Key string `json:"key"`
	Seq int    `json:"seq"`
}

func (m Message) String() string { return fmt.Sprintf("%s#%d", m.Key, m.Seq) }

// An Attempt is one call of the handler.
type Attempt struct {
	Message
	Member     string
	Start, End time.Duration
	OK         bool
	Early      bool // the message may step aside, so it has no place in the order
}

// A History is what was published, and what became of it.
type History struct {
	Published   map[string]int // how many messages each key has
	Attempts    []Attempt
	DeadLetters []Message
}

// A Violation is the first evidence against a promise, and how much there is.
type Violation struct {
	First string
	Count int
}

func (v *Violation) Error() string {
	if v.Count == 1 {
		return v.First
	}
	return fmt.Sprintf("%s (and %d more)", v.First, v.Count-1)
}

func (v *Violation) add(evidence string) {
	v.First = cmp.Or(v.First, evidence)
	v.Count++
}

func (v *Violation) err() error {
	if v.Count == 0 {
		return nil
	}
	return v
}

func (h *History) dead() map[Message]bool {
	dead := map[Message]bool{}
	for _, m := range h.DeadLetters {
		dead[m] = true
	}
	return dead
}

// eachKey calls fn with the attempts of each key, in the order they started.
func (h *History) eachKey(fn func([]Attempt)) {
	byKey := map[string][]Attempt{}
	for _, a := range h.Attempts {
		byKey[a.Key] = append(byKey[a.Key], a)
	}
	for _, key := range slices.Sorted(maps.Keys(byKey)) {
		slices.SortStableFunc(byKey[key], func(a, b Attempt) int { return cmp.Compare(a.Start, b.Start) })
		fn(byKey[key])
	}
}

// NoLoss checks that every message succeeded or is a dead letter.
func (h *History) NoLoss() error {
	finished := h.dead()
	for _, a := range h.Attempts {
		finished[a.Message] = finished[a.Message] || a.OK
	}
	var v Violation
	for _, key := range slices.Sorted(maps.Keys(h.Published)) {
		for seq := range h.Published[key] {
			if m := (Message{key, seq}); !finished[m] {
				v.add(fmt.Sprintf("%v neither succeeded nor became a dead letter", m))
			}
		}
	}
	return v.err()
}

// KeyOrder checks that a key moves forward only past a message that has just
// succeeded, or past dead letters. It may go back, as after a crash, and must
// then come forward in order again: 0 1 2 1 2 3 passes, and 0 1 2 1 3 does not.
func (h *History) KeyOrder() error {
	var v Violation
	passable := h.dead()
	for _, a := range h.Attempts {
		passable[a.Message] = passable[a.Message] || a.Early
	}
	h.eachKey(func(attempts []Attempt) {
		next := 0
		for _, a := range attempts {
			if a.Early {
				continue
			}
			for passable[Message{a.Key, next}] {
				next++
			}
			if a.Seq > next {
				v.add(fmt.Sprintf("%v ran at %v, when it was the turn of #%d", a.Message, a.Start, next))
			}
			if next = a.Seq; a.OK {
				next++
			}
		}
	})
	return v.err()
}

// NoOverlap checks that no key ran twice at once.
func (h *History) NoOverlap() error {
	var v Violation
	h.eachKey(func(attempts []Attempt) {
		latest := attempts[0]
		for _, a := range attempts[1:] {
			if a.Start < latest.End {
				v.add(fmt.Sprintf("%v started at %v, while %v ran until %v", a.Message, a.Start, latest.Message, latest.End))
			}
			if a.End > latest.End {
				latest = a
			}
		}
	})
	return v.err()
}

// NoRepeats checks that no message ran again after it had succeeded.
func (h *History) NoRepeats() error {
	var v Violation
	h.eachKey(func(attempts []Attempt) {
		done := map[int]bool{}
		for _, a := range attempts {
			if done[a.Seq] {
				v.add(fmt.Sprintf("%v ran again at %v, after it had succeeded", a.Message, a.Start))
			}
			done[a.Seq] = done[a.Seq] || a.OK
		}
	})
	return v.err()
}

// OneLeader checks tokens, in the order in which a store accepted their writes:
// 1 1 2 2 passes, and 1 2 1 does not.
func OneLeader[Token ~int64](accepted []Token) error {
	var v Violation
	var newest Token
	for i, token := range accepted {
		if newest = max(newest, token); token < newest {
			v.add(fmt.Sprintf("number %d had the token %d, after one with %d", i+1, token, newest))
		}
	}
	return v.err()
}

// A Recorder collects attempts from many goroutines.
type Recorder struct {
	epoch time.Time

	mu       sync.Mutex
	attempts []Attempt
	done     map[Message]bool
}

// NewRecorder starts the clock.
func NewRecorder() *Recorder { return &Recorder{epoch: time.Now(), done: map[Message]bool{}} }

// Now is the time on the Recorder's clock.
func (r *Recorder) Now() time.Duration { return time.Since(r.epoch) }

// Begin records the start of an attempt, and returns the function that ends it.
func (r *Recorder) Begin(m Message, member string) (end func(ok bool)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := len(r.attempts)
	r.attempts = append(r.attempts, Attempt{Message: m, Member: member, Start: r.Now(), End: 1 << 62})
	return func(ok bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.attempts[i].End, r.attempts[i].OK = r.Now(), ok
		if ok {
			r.done[m] = true
		}
	}
}

// Done counts the messages that have succeeded at least once.
func (r *Recorder) Done() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.done)
}

// Succeeded reports whether each of the messages has succeeded at least once.
func (r *Recorder) Succeeded(msgs ...Message) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return !slices.ContainsFunc(msgs, func(m Message) bool { return !r.done[m] })
}

// Attempts returns the record so far.
func (r *Recorder) Attempts() []Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.attempts)
}

// Since returns the attempts that began at or after t.
func (r *Recorder) Since(t time.Duration) []Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, _ := slices.BinarySearchFunc(r.attempts, t, func(a Attempt, t time.Duration) int { return cmp.Compare(a.Start, t) })
	return slices.Clone(r.attempts[i:])
}
