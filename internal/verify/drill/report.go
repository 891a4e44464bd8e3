package drill

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/weir/weir/internal/verify/history"
)

// A Verdict is what became of a promise.
type Verdict string

// The verdicts.
const (
	Held         Verdict = "held"
	Broken       Verdict = "broken"
	Missed       Verdict = "missed"       // nothing went wrong, but a figure is outside its target
	Inconclusive Verdict = "inconclusive" // the fault that would test it never bit
)

// A Report is the result of a drill.
type Report struct {
	Broker   string    `json:"broker"`
	Lease    string    `json:"lease,omitempty"`
	Topic    string    `json:"topic"`
	Promises []Promise `json:"promises"`
	Faults   []Fault   `json:"faults"`

	// Stopped says why the drill ended early, if it did.
	Stopped string `json:"stopped,omitempty"`

	attempts []history.Attempt
}

// A Promise is the verdict on one, and the evidence.
type Promise struct {
	Name     string  `json:"name"`
	Verdict  Verdict `json:"verdict"`
	Evidence string  `json:"evidence"`
}

// A Fault is one that was staged. Its times count from the start of the drill.
type Fault struct {
	Name     string        `json:"name"`
	Scenario string        `json:"scenario,omitempty"`
	Bit      bool          `json:"bit"` // it met work in progress
	From     time.Duration `json:"from_ns"`
	To       time.Duration `json:"to_ns"`

	// Recovery is how long the work that it met stood still, where that applies.
	Recovery time.Duration `json:"recovery_ns,omitempty"`
}

func (r *Report) expect(promises ...string) {
	for _, name := range promises {
		r.Promises = append(r.Promises, Promise{name, Inconclusive, "its fault was not staged"})
	}
}

// Subject names the kinds of broker and lease store that were drilled.
func (r *Report) Subject() string {
	return strings.Join(strings.Fields(r.Broker+" "+r.Lease), " and ")
}

// Promise returns the promise of this name.
func (r *Report) Promise(name string) *Promise {
	return &r.Promises[slices.IndexFunc(r.Promises, func(p Promise) bool { return p.Name == name })]
}

// AllHeld reports whether every promise held, and the drill ran to its end.
func (r *Report) AllHeld() bool {
	return r.Stopped == "" && !slices.ContainsFunc(r.Promises, func(p Promise) bool { return p.Verdict != Held })
}

func (r *Report) decide(name string, bit bool, violation error, evidence string) {
	switch p := r.Promise(name); {
	case p.Verdict == Broken: // in an earlier round
	case violation != nil:
		p.Verdict, p.Evidence = Broken, violation.Error()
	case bit:
		p.Verdict, p.Evidence = Held, evidence
	default:
		p.Verdict, p.Evidence = Inconclusive, "the faults that would test it did not all bite"
	}
}

// measure decides a promise by its figures.
func (r *Report) measure(name string, f *figures) {
	if r.decide(name, true, nil, strings.Join(f.words, ", ")); f.missed {
		r.Promise(name).Verdict = Missed
	}
}

// judge decides the promises that all the faults together put to the test.
func (d *drill) judge() {
	r := &d.report
	h := history.History{Published: d.counts(), Attempts: d.service.Attempts(), DeadLetters: slices.Collect(maps.Keys(d.deadSoFar()))}
	r.attempts = append(r.attempts, h.Attempts...)
	bit := true
	for _, name := range []string{"kill", "freeze", "cut", RestartFault} {
		bit = bit && (!d.canStage(name) || slices.ContainsFunc(r.Faults, func(f Fault) bool { return f.Name == name && f.Bit }))
	}
	// Messages that are still at the broker when the drill gives up are not lost.
	if r.Stopped != "" {
		bit = false
		for key := range h.Published {
			h.Published[key] = d.service.reached(key)
		}
	}
	evidence := fmt.Sprintf("each of %d messages was handled or is a dead letter", d.total())
	if d.foreign > 0 {
		evidence += fmt.Sprintf(", and %d of them came from the producer", d.foreign)
	}
	r.decide("no-loss", bit, h.NoLoss(), evidence)
	r.decide("key-order", bit, errors.Join(h.KeyOrder(), h.NoOverlap()), fmt.Sprintf("%d attempts ran in order, one at a time for each key", len(h.Attempts)))
}
