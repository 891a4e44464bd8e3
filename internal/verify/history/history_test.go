package history

import (
	"strconv"
	"strings"
	"testing"
	"time"
)

// parse reads the attempts at one key: "1" succeeds, "1!" fails, and "1+" is
// still running when the next one starts.
func parse(script string, dead ...int) *History {
	h := &History{Published: map[string]int{"k": 3}}
	for i, word := range strings.Fields(script) {
		seq, _ := strconv.Atoi(strings.TrimRight(word, "!+"))
		a := Attempt{Message: Message{"k", seq}, Start: time.Duration(10 * i), End: time.Duration(10*i + 5), OK: !strings.Contains(word, "!")}
		if strings.Contains(word, "+") {
			a.End += 10
		}
		h.Attempts = append(h.Attempts, a)
	}
	for _, seq := range dead {
		h.DeadLetters = append(h.DeadLetters, Message{"k", seq})
	}
	return h
}

func TestCheckers(t *testing.T) {
	for _, c := range []struct {
		name    string
		history *History
		broken  string
	}{
		{"in order", parse("0 1 2"), ""},
		{"a retry", parse("0 1! 1 2"), ""},
		{"a key goes on past a dead letter", parse("0 1! 1! 2", 1), ""},
		{"a dead letter that never ran", parse("1 2", 0), ""},
		{"a crash repeats in order", parse("0 1 0 1 2"), "repeats"},
		{"a repeat that skips ahead", parse("0 1 0 2"), "order repeats"},
		{"a swap", parse("0 2 1"), "order"},
		{"passing a failure", parse("0 1! 2 1"), "order"},
		{"a failure that is dropped", parse("0 1 2!"), "loss"},
		{"a message that is skipped", parse("0 2"), "loss order"},
		{"two at once", parse("0+ 1 2"), "overlap"},
	} {
		h := c.history
		for promise, err := range map[string]error{"loss": h.NoLoss(), "order": h.KeyOrder(), "overlap": h.NoOverlap(), "repeats": h.NoRepeats()} {
			if want := strings.Contains(c.broken, promise); (err != nil) != want {
				t.Errorf("%s: the check of %s gave %v", c.name, promise, err)
			}
		}
	}
}

func TestOneLeader(t *testing.T) {
	if err := OneLeader([]int64{1, 1, 4, 4, 9}); err != nil {
		t.Error(err)
	}
	if OneLeader([]int64{1, 2, 1}) == nil {
		t.Error("a split brain passed")
	}
}

func TestRateLimit(t *testing.T) {
	h := History{Attempts: []Attempt{{Start: 1900}, {Start: 0}, {Start: 900}, {Start: 1000}}}
	if err := h.RateLimit(2, 1000); err != nil {
		t.Error(err)
	}
	h.Attempts[0].Start = 1899
	if h.RateLimit(2, 1000) == nil {
		t.Error("three starts in a window that lies across a whole second have passed")
	}
}
